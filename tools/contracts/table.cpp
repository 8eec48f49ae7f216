// A row for each op: its name, its inputs and outputs, and an example's inputs and attributes.
#include <tenon/core/formula.hpp>

#include "contract.hpp"

namespace tenon::tools {
namespace {

using Rows = std::vector<Contract>;

template <DType dtype>
constexpr auto array_of = [](auto... sizes) { return Layout::contiguous(dtype, Shape(sizes...)); };

constexpr auto f32 = array_of<DType::f32>;
constexpr auto i64 = array_of<DType::i64>;
constexpr auto u8 = array_of<DType::u8>;
constexpr auto bools = array_of<DType::boolean>;
constexpr std::nullptr_t none = nullptr;

LayoutPtr image(std::int64_t batch, std::int64_t channels, std::int64_t side) {
    return Layout::channels_last(DType::f32, {batch, channels, side, side});
}

Attributes operator+(Attributes first, const Attributes& second) {
    for (const Attribute& attribute : second.all()) first = first.with(attribute);
    return first;
}

/// The exponential of one f32 input, and then its sum if `sums`.
Attributes program(bool sums = false) {
    std::vector<std::int64_t> words{TENON_OP_INPUT, TENON_F32, 0, 0, 0, TENON_OP_EXP, TENON_F32, 0, 0, 0};
    if (sums) words.insert(words.end(), {TENON_OP_REDUCE_SUM, TENON_F32, 1, 0, 0});
    return {{"program", Shape(words)}, {"results", sums ? 2 : 1}};
}

// clang-format off
Rows base_and_fused() {
    const Attributes along{{"axis", 0}, {"wrap", 0}}, one_f32{{"dtypes", 0}};
    const Attributes two_steps{{"inputs.0", Shape(0, 1)}, {"outputs.0", 3}, {"inputs.1", 3}, {"outputs.1", 2},
                               {"1.program", program().integers("program")}, {"1.results", 1}, {"output_count", 1},
                               {"layout.2", Shape(0, 2, 4, 4, 1)}, {"layout.3", Shape(0, 2, 4, 4, 1)}};
    return {
        {"map", "x...", "y...", {f32(3)}, program(), one_f32},
        {"reduce", "x", "y", {f32(2, 3)}, {{"axes", 1}, {"kind", "sum"}}},
        {"matmul", "a `[..., m, k]`, b `[..., k, n]`", "y `[..., m, n]`", {f32(2, 3), f32(3, 4)}},
        {"gather", "source, index (i64)", "y", {f32(5), i64(2)}, along},
        {"scatter_add", "base, index (i64), source", "y", {f32(5), i64(2), f32(2)}, along},
        {"map_reduce", "x...", "y...", {f32(2, 3)},
         program(true) + Attributes{{"shape", Shape(2, 3)}, {"axes", 1}, {"reduced", 1}}, {}, {f32(2, 1)}},
        {"region", "x...", "y...", {f32(2, 3), f32(3, 4)},
         {{"ops", "matmul,map"}, {"inputs.K", 0}, {"outputs.K", 0}, {"layout.V", 0}}, two_steps},
        {"map_each", "x... (one map's after another)", "y... (likewise)", {f32(2), f32(3)},
         Attributes{{"count", 2}} + program(), {}, {f32(2), f32(3)}},
    };
}

Rows indexing() {
    const Attributes along{{"axis", 0}, {"wrap", 0}};
    return {
        {"scatter", "base, index (i64), source", "y", {f32(5), i64(2), f32(2)}, along},
        {"scan", "x (floating or i64)", "y", {f32(4)}, {{"axis", 0}}},
        {"sort", "x", "values, positions (i64)", {f32(4)}, {{"axis", 0}, {"descending", 0}}},
        {"gather_add", "base, index (i64), table, picks (i64), factors?", "y", {f32(5), i64(3), f32(4), i64(3), f32(3)},
         along.with({"wrap_picks", 0})},
        {"scatter_extreme", "base, index (i64), source", "y", {f32(5), i64(2), f32(2)}, along.with({"largest", 1})},
        {"nonzero", "x (bool)", "coordinates `[count, rank]` (i64)", {bools(4)}, {{"count", 2}}},
        {"topk", "x", "positions (i64)", {f32(4)}, {{"axis", 0}, {"k", 2}, {"descending", 1}}},
        {"searchsorted", "rows `[..., n]`, values `[..., m]`", "counts `[..., m]` (i64)", {f32(4), f32(2)}, {{"right", 0}}},
        {"running_extreme", "x", "values, positions (i64)", {f32(4)}, {{"axis", 0}, {"largest", 1}}},
        {"running_product", "x", "y", {f32(4)}, {{"axis", 0}}},
        {"carry_back", "terms, factors", "h", {f32(4), f32(4)}, {{"axis", 0}}},
        {"running_logsumexp", "x (f32 or f64)", "y", {f32(4)}, {{"axis", 0}}},
        {"runs", "row `[n]`, starts `[n]` (bool)", "values `[count]`, inverse? `[n]` (i64), lengths? `[count]` (i64)",
         {f32(4), bools(4)}, {{"count", 2}}, {{"inverse", 1}, {"lengths", 1}}},
        {"flip", "x", "y", {f32(2, 3)}, {{"axes", Axes{1}}}},
        {"triangle", "x `[..., m, n]`", "y", {f32(2, 3)}, {{"diagonal", 0}, {"lower", 1}}},
        {"embedding_bag", "table `[rows, w]`, indices `[m]` (i64), offsets (i64), factors? `[m]`", "y `[bags, w]`",
         {f32(5, 2), i64(3), i64(2), f32(3)}, {{"bags", 2}, {"mean", 0}, {"padding_idx", -1}}},
    };
}

Rows matrices() {
    const Attributes thin{{"vectors", "thin"}};
    return {
        {"solve", "a, b `[n, r]`", "x `[n, r]`, info", {f32(2, 2), f32(2, 1)}},
        {"solve_triangular", "a, b `[n, r]`", "x `[n, r]`", {f32(2, 2), f32(2, 1)}, {{"upper", 0}, {"unitriangular", 0}}},
        {"determinant", "a", "determinant, sign, logarithm (of the magnitude)", {f32(2, 2)}},
        {"cholesky", "a", "l `[n, n]`, info", {f32(2, 2)}},
        {"qr", "a", "r `[k, n]`, q? `[m, k]`", {f32(3, 2)}, thin},
        {"eigh", "a", "values `[n]`, v? `[n, n]`", {f32(2, 2)}, thin},
        {"svd", "a", "values `[k]`, u? `[m, k]`, vh? `[k, n]`", {f32(3, 2)}, thin},
        {"fft", "x", "y", {f32(4, 2)}, {{"axis", 0}, {"size", 4}, {"real", 0}, {"inverse", 0}, {"scale", 1.0}}},
        {"complex_product", "a `[..., 2]`, b `[..., 2]`", "y (their broadcast product)", {f32(3, 2), f32(3, 2)},
         {{"conjugate", 0}}},
        {"matmul_bias", "a `[m, k]`, b `[k, n]`, bias `[n]`", "y = `a b + bias`", {f32(2, 3), f32(3, 4), f32(4)}},
        {"integer_matmul", "a `[..., m, k]`, b `[..., k, n]`, a_zero `[..., m, 1]`, b_zero `[..., 1, n]`",
         "y `[..., m, n]` (i32)", {u8(2, 3), u8(3, 4), u8(2, 1), u8(1, 4)}},
        {"quantized_linear", "x `[m, 32 g]`, codes, scales `[n, g]` (bf16)", "y `[m, n]` (of x's floating dtype)",
         {f32(2, 32), u8(3, 16), array_of<DType::bf16>(3, 1)}},
    };
}

Rows collectives() {
    const Attributes call{{"call", "example"}};
    return {
        {"all_reduce", "x", "y (may alias x)", {f32(2)}, Attributes{{"reduction", "sum"}} + call},
        {"broadcast", "x", "y (may alias x)", {f32(2)}, Attributes{{"root", 0}} + call},
        {"all_gather", "x", "y `[world_size, ...]`", {f32(2)}, Attributes{{"world_size", 2}} + call},
        {"barrier", "x... (not read)", "", {}, call},
        {"join_world", "", "places `[4]` (i64)", {}},
        {"communicator_id", "x... (not read)", "id `[16]` (i64)", {}},
        {"connect", "x... (not read)", "", {}, {{"id", 0}, {"rank", 0}, {"world_size", 2}}},
    };
}

Rows losses_and_norms() {
    const Attributes softmax{{"axis", 1}, {"log", 0}}, entropy{{"ignore_index", -100}, {"widens", 0}};
    const Attributes eps{{"eps", 1e-5}}, groups{{"groups", 2}}, centred{{"centred", 1}};
    const Attributes all_gradients = eps + centred + Attributes{{"weight_grad", 1}, {"bias_grad", 1}};
    const LayoutPtr rows = f32(2, 4), x = image(2, 4, 3), channels = f32(4);
    return {
        {"pivots", "x", "pivots", {rows}, {{"axes", 1}}},
        {"softmax", "x", "y", {rows}, softmax},
        {"softmax_backward", "grad, y", "x_grad", {rows, rows}, softmax},
        {"cross_entropy", "logits `[n, c]`, target `[n]` (i64)", "loss, row_max `[n]`, log_sum `[n]`, divisor `[]`",
         {rows, i64(2)}, Attributes{{"reduction", "mean"}} + entropy},
        {"cross_entropy_backward", "logits, target, grad, row_max, log_sum, divisor", "logits_grad (may alias the logits)",
         {rows, i64(2), f32(2), f32(2), f32(2), f32()}, entropy, {{"reduction", "mean"}}},
        {"nll_loss", "scores `[n, c]`, target `[n]` (i64), weight? `[c]`", "loss, divisor `[]`", {rows, i64(2), f32(4)},
         Attributes{{"reduction", "mean"}} + entropy},
        {"layer_norm", "x, weight?, bias?", "y, mean?, rstd", {rows, channels, channels}, eps, centred},
        {"layer_norm_backward", "grad, x, weight?, mean?, rstd", "x_grad, weight_grad?, bias_grad?",
         {rows, rows, channels, f32(2), f32(2)}, {}, all_gradients},
        {"group_norm", "x, weight?, bias?", "y, mean?, rstd", {x, channels, channels}, eps + groups, centred},
        {"group_norm_backward", "grad, x, weight?, mean?, rstd", "x_grad, weight_grad?, bias_grad?",
         {x, x, channels, f32(2, 2), f32(2, 2)}, groups, all_gradients},
        {"batch_norm", "x, weight, bias, running_mean?, running_var?", "y, mean, rstd, running_mean?, running_var?",
         {x, channels, channels, channels, channels}, eps.with({"momentum", 0.1})},
        {"batch_norm_backward", "grad, x, weight, mean, rstd", "x_grad, weight_grad, bias_grad",
         {x, x, channels, channels, channels}},
    };
}

Rows convolutions() {
    const Attributes local{{"stride", Shape(1, 1)}, {"padding", Shape(0, 0)}};
    const Attributes sliding = local + Attributes{{"dilation", Shape(1, 1)}, {"groups", 1}};
    const LayoutPtr x = image(1, 2, 3), weight = image(4, 2, 2), y = image(1, 4, 2), shared = f32(1, 2, 2, 2, 2, 2, 4);
    const auto giving = [](const LayoutPtr& result) { return Attributes{{"shape", result->shape()}}; };
    return {
        {"convolution", "x, weight, bias?", "y", {x, weight, f32(4)}, sliding},
        {"convolution_backward_data", "grad, weight", "x_grad", {y, weight}, sliding, giving(x)},
        {"convolution_backward_weight", "grad, x", "weight_grad", {y, x}, sliding, giving(weight)},
        {"local_share", "x, weight, bias?", "y", {x, shared, f32(4)}, local},
        {"local_share_backward_data", "grad, weight", "x_grad", {y, shared}, local, giving(x)},
        {"local_share_backward_weight", "grad, x", "weight_grad", {y, x}, local, giving(shared)},
        {"pack_weight", "weight", "packed? (opaque)", {weight}, giving(x).with({"winograd", 0}) + sliding},
        {"packed_layer", "x, weight, bias?, addend?, packed? (opaque), scale?", "y", {x, weight, f32(4), y, none, f32(4)},
         Attributes{{"relu", 1}, {"winograd", 0}} + sliding},
    };
}

Rows vision() {
    const LayoutPtr x = f32(1, 2, 3, 3), grid = f32(1, 2, 2, 2), y = f32(1, 2, 2, 2), boxes = f32(1, 5);
    const Attributes sampling{{"mode", "bilinear"}, {"padding", "zeros"}, {"align_corners", 0}};
    const Attributes bins{{"scale", 1.0}, {"ratio", 1}, {"aligned", 0}};
    const Attributes sizes{{"shape", x->shape()}, {"size", Shape(2, 2)}, {"samples", -1}};
    const Attributes windows{{"window", Shape(2, 2)}, {"stride", Shape(1, 1)}, {"padding", Shape(0, 0)},
                             {"dilation", Shape(1, 1)}};
    return {
        {"grid_sample", "x, grid", "y", {x, grid}, sampling},
        {"grid_sample_backward", "x, grid, grad", "x_grad?, grid_grad?", {x, grid, y}, sampling, {{"wanted", Shape(1, 1)}}},
        {"roi_align", "x, boxes `[k, 5]`", "y `[k, c, rows, columns]`", {x, boxes}, bins, sizes},
        {"roi_align_backward", "grad, boxes", "x_grad", {y, boxes}, bins, sizes},
        {"fold", "columns `[n, c * kh * kw, positions]`", "image `[n, c, h, w]`", {f32(1, 8, 4)}, windows, sizes},
    };
}

Rows pooling() {
    const LayoutPtr x = image(1, 32, 4), y = image(1, 32, 2);
    const Attributes windows{{"window", Shape(2, 2)}, {"stride", Shape(2, 2)}, {"padding", Shape(0, 0)}};
    const Attributes maxima = windows + Attributes{{"dilation", Shape(1, 1)}, {"ceil_mode", 0}};
    const Attributes means = windows + Attributes{{"ceil_mode", 0}, {"count_include_pad", 1}};
    const Attributes places{{"mode", "nearest"}, {"start", Shape(0, 0)}, {"step", Shape(2, 2)}, {"divisor", Shape(1, 1)}};
    const Attributes sizes{{"shape", x->shape()}, {"size", Shape(2, 2)}};
    return {
        {"interpolate", "x", "y", {x}, places, sizes},
        {"interpolate_backward", "grad", "x_grad", {y}, places, sizes},
        {"max_pool", "x", "y", {x}, maxima},
        {"max_pool_indices", "x", "y, indices (i64)", {x}, maxima},
        {"max_pool_backward", "grad, x, y", "x_grad", {y, x, y}, maxima},
        {"max_pool_winners", "x", "argmax (u8)", {x}, maxima},
        {"max_unpool", "grad, argmax", "x_grad", {y, u8(1, 32, 2, 2)}, maxima, sizes},
        {"pack_bits", "bools `[n, c, ...]`", "words `[c / 32, n, ...]` (i32)", {bools(1, 32, 2, 2)}},
        {"unpack_bits", "words", "bools", {array_of<DType::i32>(1, 1, 2, 2)}},
        {"avg_pool", "x", "y", {x}, means, sizes},
        {"avg_pool_backward", "grad", "x_grad", {y}, means, sizes},
        {"adaptive_avg_pool", "x", "y", {x}, {}, sizes},
        {"adaptive_avg_pool_backward", "grad", "x_grad", {y}, {}, sizes},
    };
}

Rows sequences() {
    const LayoutPtr heads = f32(1, 2, 3, 4), x = f32(2, 1, 4), y = f32(2, 1, 3), states = f32(1, 1, 3), state = f32(1, 3);
    const LayoutPtr w_ih = f32(12, 4), w_hh = f32(12, 3), bias = f32(12);
    const Attributes attention{{"scale", 0.5}, {"dropout", 0.0}, {"causal", 1}}, lstm{{"cell", "lstm"}};
    return {
        {"attention", "query, key, value, mask?, seed?, kept? (opaque)", "y, logsumexp, correction?", {heads, heads, heads, none, none, none},
         attention},
        {"attention_dropout", "query, key, value, mask?, seed?", "kept? (opaque)", {heads, heads, heads, none, none},
         attention},
        {"attention_backward", "query, key, value, mask?, seed?, y, logsumexp, grad, kept? (opaque)",
         "query_grad, key_grad, value_grad, mask_grad?", {heads, heads, heads, none, none, heads, f32(1, 2, 3), heads, none},
         attention, {{"mask_gradient", 0}}},
        {"recurrent", "x, h0, c0?, lengths?, w_ih, w_hh, b_ih?, b_hh?, w_ih2?, w_hh2?, b_ih2?, b_hh2?",
         "y, hn, cn?, kept? (opaque)", {x, states, states, none, w_ih, w_hh, bias, bias, none, none, none, none},
         lstm.with({"training", 0})},
        {"recurrent_backward",
         "x, h0, c0?, lengths?, w_ih, w_hh, b_ih?, b_hh?, w_ih2?, w_hh2?, b_ih2?, b_hh2?, y, hn, cn?, y_grad, hn_grad, "
         "cn_grad?, kept? (opaque)",
         "grads... (one for each of the first twelve inputs that is floating)",
         {x, states, states, none, w_ih, w_hh, bias, bias, none, none, none, none, y, states, states, y, states, states, none},
         lstm, {{"training", 1}}},
        {"recurrence", "sums, h0, c0?, lengths?, w_hh, b_hh?", "y, hn, cn?, kept?",
         {f32(2, 1, 12), state, state, none, w_hh, bias}, lstm + Attributes{{"reverse", 0}, {"training", 0}}},
        {"recurrence_backward", "kept, lengths?, w_hh, y_grad, hn_grad, cn_grad?",
         "input_derivatives, hidden_derivatives?, h0_grad, c0_grad?", {f32(2, 1, 18), none, w_hh, y, state, state},
         lstm.with({"reverse", 0})},
    };
}
// clang-format on

}  // namespace

std::vector<Contract> contracts() {
    Rows all;
    for (const auto family :
         {base_and_fused, indexing, matrices, collectives, losses_and_norms, convolutions, vision, pooling, sequences})
        std::ranges::move(family(), std::back_inserter(all));
    return all;
}

}  // namespace tenon::tools
