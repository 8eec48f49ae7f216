// `attention` and its gradient in 16 bits. Lengths and strides are arguments, so a new one compiles nothing.
#include <cmath>

#include "attention_parameters.hpp"
#include "planning/geometry.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

enum Input { query_in, key_in, value_in, mask_in, seed_in, result_in, logsumexp_in, grad_in };

constexpr i64 largest_head = 256;

/// A block's tiles, in the kernels' names.
struct Tiling {
    i64 stack;
    i64 step;
    i64 resident_blocks;

    i64 rows() const { return i64{attention_warps} * 16 * stack; }
};

HeadStrides strides_of(const TensorInfo& tensor) {
    return {static_cast<u64>(tensor.strides[0]), static_cast<u64>(tensor.strides[1]),
            static_cast<u64>(tensor.strides[2])};
}

/// Whether every row can move in packs of 16 bytes.
bool has_packed_rows(const TensorInfo& tensor) {
    for (int axis = 0; axis < 3; ++axis) {
        if (tensor.shape[axis] > 1 && tensor.strides[axis] % 8 != 0) return false;
    }
    return tensor.strides[3] == 1 && tensor.shape[3] % 8 == 0 && tensor.shape[3] <= largest_head &&
           tensor.alignment >= 16;
}

class AttentionPlanner {
public:
    AttentionPlanner(const Problem& problem, const Gpu& gpu)
        : problem_(problem),
          gpu_(gpu),
          query_(problem.input(query_in)),
          value_(problem.input(value_in)),
          heads_(query_.shape[0] * query_.shape[1]),
          queries_(query_.shape[2]),
          keys_(value_.shape[2]),
          sizes_(query_.shape[3] + value_.shape[3]),
          dropout_(problem.real("dropout")),
          is_causal_(problem.integer("causal") != 0) {}

    /// `packed` are the further operands with rows of a head's size, and `dense` those that must have no gaps.
    bool fits(std::vector<TensorInfo> packed, const std::vector<TensorInfo>& dense) const {
        packed.insert(packed.end(), {query_, problem_.input(key_in), value_});
        const i64 mask_stride = problem_.has_input(mask_in) ? problem_.input(mask_in).strides[3] : 1;
        const bool is_countable = std::max({heads_, queries_, keys_ * std::max<i64>(mask_stride, 1)}) < i64{1} << 30;
        return gpu_.architecture >= 80 && is_countable && std::ranges::all_of(packed, has_packed_rows) &&
               std::ranges::all_of(dense, &TensorInfo::is_contiguous);
    }

    Recipe forward() const {
        const bool is_tall = sizes_ <= 128 && wastes_little(queries_);
        const Tiling tiling{is_tall ? 2 : 1, sizes_ <= 256 ? 64 : 32, is_tall || sizes_ > 128 ? 2 : 3};
        Attention shape = parameters(queries_, tiling);
        shape.result = strides_of(problem_.output(0));
        const i64 blocks = heads_ * static_cast<i64>(shape.tiles.value);
        const i64 wanted_splits = is_causal_ ? 1 : std::clamp<i64>(2 * gpu_.multiprocessors / blocks, 1, 64);
        const i64 chunk = ceil_divide(ceil_divide(keys_, wanted_splits), 64) * 64, splits = ceil_divide(keys_, chunk);
        shape.chunk = static_cast<u32>(chunk);
        shape.splits = make_divisor(splits);

        Recipe recipe;
        std::vector<Binding> buffers = common_buffers(recipe);
        for (int at = 0; at < 3; ++at) buffers.push_back(output(at));
        for (const i64 columns : Dims{value_.shape[3], 2})
            buffers.push_back(splits > 1 ? recipe.reserve(heads_ * splits * queries_ * columns * 4) : Binding{});
        const Source kernels = source("attention.cu", tiling);
        Step& step = recipe.launch(kernels, "attention", blocks * splits, buffers, shape);
        step.threads = attention_threads;
        step.shared_bytes = row_bytes(query_) * tiling.rows() + both_rows_bytes() * 2 * tiling.step;
        if (splits > 1) recipe.launch(kernels, "join_chunks", blocks_for(problem_.output(0).numel()), buffers, shape);
        return recipe;
    }

    Recipe backward() const {
        Recipe recipe;
        std::vector<Binding> buffers = common_buffers(recipe);
        for (const int at : {result_in, logsumexp_in, grad_in}) buffers.push_back(operand(at));
        for (int at = 0; at < 4; ++at) buffers.push_back(output(at));
        buffers.push_back(recipe.reserve(heads_ * queries_ * 2 * sizeof(float)));
        add_gradients(recipe, buffers, false, true, false);
        // The sums for both keys and values of a large head would not fit in registers.
        add_gradients(recipe, buffers, true, true, sizes_ <= 256);
        if (sizes_ > 256) add_gradients(recipe, buffers, true, false, true);
        return recipe;
    }

private:
    void add_gradients(Recipe& recipe, const std::vector<Binding>& buffers, bool has_keys, bool adds_scored,
                       bool adds_weighted) const {
        const i64 rows = has_keys ? keys_ : queries_;
        const bool is_tall = sizes_ <= 128 && wastes_little(rows);
        const Tiling tiling{is_tall ? 2 : 1, sizes_ <= 192 ? 64 : 32, is_tall || sizes_ > 128 ? 2 : 3};
        Attention shape = parameters(rows, tiling);
        shape.result = strides_of(problem_.input(result_in));
        shape.grad = strides_of(problem_.input(grad_in));
        shape.query_grad = strides_of(problem_.output(query_in));
        shape.key_grad = strides_of(problem_.output(key_in));
        shape.value_grad = strides_of(problem_.output(value_in));
        Source kernel = source("attention_backward.cu", tiling).flag("has_keys", has_keys);
        kernel.flag("adds_scored", adds_scored).flag("adds_weighted", adds_weighted);
        kernel.flag("writes_mask_grad", !has_keys && problem_.has_output(mask_in));
        Step& step =
            recipe.launch(kernel, "attention_backward", heads_ * static_cast<i64>(shape.tiles.value), buffers, shape);
        step.threads = attention_threads;
        step.shared_bytes = both_rows_bytes() * (tiling.rows() + 2 * tiling.step) + 4 * sizeof(float) * tiling.step;
    }

    /// Whether tiles of 128 rows fill the GPU, and leave few warps without any.
    bool wastes_little(i64 rows) const {
        const i64 tiles = ceil_divide(rows, 128);
        return heads_ * tiles >= gpu_.multiprocessors && 4 * rows >= 3 * tiles * 128;
    }

    static std::size_t row_bytes(const TensorInfo& tensor) {
        return 2 * (ceil_divide(tensor.shape[3], 16) * 16 + head_padding);
    }

    std::size_t both_rows_bytes() const { return row_bytes(query_) + row_bytes(value_); }

    /// Rows of bits are as long as the tiles that read them.
    i64 kept_words() const { return ceil_divide(keys_, 128) * 4; }

    Binding output(int at) const { return problem_.has_output(at) ? operand(problem_.input_count() + at) : Binding{}; }

    /// The query, key, value and mask, and dropout's bits, whose launch this adds.
    std::vector<Binding> common_buffers(Recipe& recipe) const {
        std::vector<Binding> buffers = first_operands(3);
        buffers.push_back(problem_.has_input(mask_in) ? operand(mask_in) : Binding{});
        const i64 words = heads_ * queries_ * kept_words();
        buffers.push_back(dropout_ != 0 ? recipe.reserve(words * sizeof(u32)) : Binding{});
        if (dropout_ == 0) return buffers;
        const KeptBits bits{.words = make_divisor(kept_words()),
                            .queries = make_divisor(queries_),
                            .count = static_cast<u64>(words),
                            .keys = static_cast<u64>(keys_),
                            .threshold = static_cast<u32>(std::ceil(static_cast<float>(dropout_) * 0x1p24)),
                            .is_causal = is_causal_};
        recipe.launch(Addressing(true).source("kept_bits.cu"), "kept_bits", blocks_for(words),
                      {operand(seed_in), buffers.back()}, bits);
        return buffers;
    }

    Attention parameters(i64 rows, const Tiling& tiling) const {
        Attention shape{.heads = make_divisor(query_.shape[1]),
                        .tiles = make_divisor(ceil_divide(rows, tiling.rows())),
                        .splits = make_divisor(1),
                        .head_count = static_cast<u64>(heads_),
                        .queries = static_cast<u32>(queries_),
                        .keys = static_cast<u32>(keys_),
                        .kept_words = static_cast<u32>(kept_words()),
                        .scale = static_cast<float>(problem_.real("scale")),
                        .dropout_factor = dropout_ < 1 ? static_cast<float>(1 / (1 - dropout_)) : 0,
                        .query = strides_of(query_),
                        .key = strides_of(problem_.input(key_in)),
                        .value = strides_of(value_)};
        if (problem_.has_input(mask_in)) {
            shape.mask = strides_of(problem_.input(mask_in));
            shape.mask_key_stride = problem_.input(mask_in).strides[3];
        }
        return shape;
    }

    Source source(const char* file, const Tiling& tiling) const {
        const bool has_mask = problem_.has_input(mask_in);
        Source source = Addressing(false).source(file).type("Element", query_.dtype);
        source.type("Mask", has_mask ? problem_.input(mask_in).dtype : DType::boolean).flag("has_mask", has_mask);
        source.flag("mask_has_rows", has_mask && problem_.input(mask_in).strides[2] != 0);
        source.flag("is_causal", is_causal_).flag("has_dropout", dropout_ != 0);
        source.constant("key_size", query_.shape[3]).constant("value_size", value_.shape[3]);
        source.constant("stack", tiling.stack).constant("step", tiling.step);
        return source.constant("resident_blocks", tiling.resident_blocks);
    }

    const Problem& problem_;
    const Gpu& gpu_;
    TensorInfo query_;
    TensorInfo value_;
    i64 heads_;
    i64 queries_;
    i64 keys_;
    /// Of a key and a value together.
    i64 sizes_;
    double dropout_;
    bool is_causal_;
};

}  // namespace

std::optional<Recipe> plan_attention(const Problem& problem, const Gpu& gpu) {
    const AttentionPlanner planner(problem, gpu);
    std::vector<TensorInfo> dense{problem.output(1)};
    if (problem.has_output(2)) dense.push_back(problem.output(2));
    if (!planner.fits({problem.output(0)}, dense)) return std::nullopt;
    return planner.forward();
}

std::optional<Recipe> plan_attention_backward(const Problem& problem, const Gpu& gpu) {
    const AttentionPlanner planner(problem, gpu);
    std::vector<TensorInfo> dense{problem.input(logsumexp_in)};
    if (problem.has_output(mask_in)) dense.push_back(problem.output(mask_in));
    const std::vector packed{problem.input(result_in), problem.input(grad_in), problem.output(query_in),
                             problem.output(key_in), problem.output(value_in)};
    if (!planner.fits(packed, dense)) return std::nullopt;
    return planner.backward();
}

}  // namespace tenon::cuda_custom
