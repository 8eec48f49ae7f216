// Recurrent layers and attention. Beyond PyTorch's arguments, the layers take "lengths", and dropout takes "seed".
#include <cmath>
#include <tenon/ops/attention.hpp>
#include <tenon/ops/recurrent.hpp>
#include <tenon/plugin/element.hpp>
#include "testing/host_array.hpp"

#include "internal.hpp"
#include "with_seed.hpp"

namespace tenon::check {
namespace {

void add_dropout(Sampler& s, const char* name) {
    s.set(name, s.pick({0.2, 0.5, 0.5, 1.0}));
    s.set("seed", static_cast<std::int64_t>(s.bits()));
}

/// Small enough that errors do not grow so much from step to step that nothing could be said of the results.
Fill weights_for(std::int64_t fan_in) {
    const double bound = 1 / std::sqrt(static_cast<double>(fan_in + 1));
    return {.low = -bound, .high = bound, .specials = Specials::none};
}

constexpr Fill unit{.low = -1, .high = 1, .specials = Specials::none};

RecurrentFuncOptions recurrent_options(Arguments& a) {
    return {.has_biases = a.flag("has_biases", true),
            .num_layers = a.integer("num_layers", 1),
            .dropout = a.real("dropout", 0),
            .train = a.flag("train", true),
            .bidirectional = a.flag("bidirectional"),
            .batch_first = a.flag("batch_first"),
            .lengths = a.optional_tensor("lengths")};
}

LSTMState lstm_state(Arguments& a) {
    if (!a.has("hx")) return {};
    const Tensors parts = a.tensors("hx");
    if (parts.size() != 2) Arguments::reject("hx", "a list of two tensors");
    return {parts[0], parts[1]};
}

template <decltype(gru) Function>
Outputs call_layers(Arguments& a) {
    const auto [output, state] =
        Function(a.input(), a.optional_tensor("hx"), a.tensors("params"), recurrent_options(a));
    return Tensors{output, state};
}

Outputs call_lstm(Arguments& a) {
    const auto [output, state] = lstm(a.input(), lstm_state(a), a.tensors("params"), recurrent_options(a));
    return Tensors{output, state.h, state.c};
}

template <decltype(gru_cell) Function>
Outputs call_cell(Arguments& a) {
    return Function(a.input(), a.optional_tensor("hx"), a.tensor("w_ih"), a.tensor("w_hh"), a.optional_tensor("b_ih"),
                    a.optional_tensor("b_hh"));
}

Outputs call_lstm_cell(Arguments& a) {
    const auto [h, c] = lstm_cell(a.input(), lstm_state(a), a.tensor("w_ih"), a.tensor("w_hh"),
                                  a.optional_tensor("b_ih"), a.optional_tensor("b_hh"));
    return Tensors{h, c};
}

void add_state(Sampler& s, std::int64_t gates, const Shape& shape) {
    if (s.chance(0.25)) return;
    const Argument h = s.tensor(s.floating(), shape, unit);
    s.input("hx", gates == 4 ? Argument(std::vector<Argument>{h, s.tensor(s.floating(), shape, unit)}) : h);
}

template <std::int64_t Gates>
void sample_layers(Sampler& s) {
    const std::int64_t steps = s.between(1, 5);
    const std::int64_t batch = s.between(s.by_size(s.chance(0.05) ? 0 : 1, 3, 14), s.by_size(3, 9, 20));
    const std::int64_t hidden = s.between(s.by_size(1, 7, 40), s.by_size(5, 33, 70));
    const std::int64_t features = s.chance(0.3) ? hidden : s.between(1, s.by_size(5, 20, 40));
    const std::int64_t layers = s.size() == Sampler::Size::large ? 1 : s.pick({1, 1, 2, 3});
    const std::int64_t directions = s.maybe("bidirectional", true) ? 2 : 1;
    const bool has_biases = s.chance(0.8);
    const bool is_batch_first = s.maybe("batch_first", true);
    const bool is_batched = s.chance(0.9);

    const Shape shape = is_batch_first ? Shape(batch, steps, features) : Shape(steps, batch, features);
    s.input("input", s.floating(), is_batched ? shape : Shape(steps, features), {.specials = Specials::nan});
    add_state(s, Gates, is_batched ? Shape(layers * directions, batch, hidden) : Shape(layers * directions, hidden));
    std::vector<Argument> params;
    for (std::int64_t at = 0; at < layers * directions; ++at) {
        for (const std::int64_t fan_in : {at < directions ? features : directions * hidden, hidden})
            params.emplace_back(s.tensor(s.floating(), {Gates * hidden, fan_in}, weights_for(fan_in)));
        for (int bias = 0; bias < (has_biases ? 2 : 0); ++bias)
            params.emplace_back(s.tensor(s.floating(), Gates * hidden, unit));
    }
    s.input("params", params);
    s.set("has_biases", has_biases);
    s.set("num_layers", layers);
    if (layers > 1 && s.chance(0.4)) add_dropout(s, "dropout");
    if (is_batched && s.chance(0.3)) s.set("lengths", s.positions(batch, steps + 1));
}

/// The steps of a layer alone, in sizes that the layers' samples cannot afford: enough hidden units for any cluster of
/// blocks, or enough sequences to fill a GPU several times.
template <bool IsBackward>
void sample_recurrence(Sampler& s) {
    s.keep_tidy();
    const std::string cell = s.pick({"tanh", "relu", "gru", "lstm", "lstm"});
    const std::int64_t gates = cell == "lstm" ? 4 : cell == "gru" ? 3 : 1;
    const std::int64_t kept = gates == 1 ? 1 : gates + 2;
    const bool is_wide = s.size() == Sampler::Size::large && s.chance(0.7);
    const std::int64_t hidden = is_wide ? s.pick({s.between(65, 512), 8 * s.between(9, 64), std::int64_t{512}})
                                        : s.between(1, s.by_size(9, 70, 20));
    const std::int64_t batch = s.between(1, is_wide ? 110 : s.by_size(4, 60, 900));
    const std::int64_t steps = s.between(1, is_wide ? 3 : 6);
    const DType dtype = s.chance(0.7) ? s.pick({DType::bf16, DType::f16}) : s.floating();

    const auto state = [&](bool is_given) { return is_given ? s.tensor(dtype, {batch, hidden}, unit) : Array(); };
    const Array lengths = s.chance(0.3) ? s.positions(batch, steps + 1, false, false) : Array();
    const Array w_hh = s.tensor(dtype, {gates * hidden, hidden}, weights_for(gates * hidden));
    const Attributes attributes{{"cell", cell.c_str()}, {"reverse", s.chance(0.5)}};
    if (IsBackward) {
        set_call(s,
                 {s.tensor(dtype, {steps, batch, kept * hidden}, unit), lengths, w_hh,
                  s.tensor(dtype, {steps, batch, hidden}, {.specials = Specials::nan}), state(true), state(gates == 4)},
                 {}, attributes);
    } else {
        set_call(s,
                 {s.tensor(dtype, {steps, batch, gates * hidden}, {.specials = Specials::nan}), state(true),
                  state(gates == 4), lengths, w_hh, s.chance(0.8) ? s.tensor(dtype, gates * hidden, unit) : Array()},
                 {}, attributes.with({"training", s.chance(0.7)}));
    }
}

template <std::int64_t Gates>
void sample_cell(Sampler& s) {
    const Shape sizes = s.sizes(3, s.between(2, s.by_size(60, 4000, 4000)));
    const std::int64_t features = sizes[1], hidden = std::min<std::int64_t>(sizes[2], 50);
    const bool is_batched = s.chance(0.85);
    s.input("input", s.floating(), is_batched ? Shape(sizes[0], features) : Shape(features));
    add_state(s, Gates, is_batched ? Shape(sizes[0], hidden) : Shape(hidden));
    s.input("w_ih", s.floating(), {Gates * hidden, features}, weights_for(features));
    s.input("w_hh", s.floating(), {Gates * hidden, hidden}, weights_for(hidden));
    for (const char* name : {"b_ih", "b_hh"}) {
        if (s.chance(0.8)) s.input(name, s.floating(), Gates * hidden, unit);
    }
}

Outputs call_attention(Arguments& a) {
    return scaled_dot_product_attention(a.tensor("query"), a.tensor("key"), a.tensor("value"),
                                        {.attn_mask = a.optional_tensor("attn_mask"),
                                         .dropout_p = a.real("dropout_p", 0),
                                         .is_causal = a.flag("is_causal"),
                                         .scale = a.has("scale") ? std::optional(a.real("scale")) : std::nullopt,
                                         .enable_gqa = a.flag("enable_gqa"),
                                         .key_lengths = a.optional_tensor("key_lengths"),
                                         .query_positions = a.optional_tensor("query_positions"),
                                         .window = a.optional_integer("window")});
}

Outputs call_rotary(Arguments& a) {
    return rotary_embedding(a.input(), a.optional_tensor("positions"),
                            {.base = a.real("base", 10000),
                             .interleaved = a.flag("interleaved"),
                             .frequencies = a.optional_tensor("frequencies")});
}

void sample_rotary(Sampler& s) {
    Shape shape = s.shape(2, 4);
    shape.back() *= 2;
    s.input("input", s.floating(), shape);
    const std::int64_t length = shape[shape.size() - 2];
    const Shape positions = shape.size() > 2 && s.chance(0.5) ? Shape(shape[0], length) : Shape(length);
    s.maybe("positions", s.tensor(DType::i64, positions, {.low = 0, .high = 40}));
    s.maybe("interleaved", true);
    if (!s.maybe("base", s.real(10, 1e5)))
        s.maybe("frequencies", s.tensor(compute_type(s.floating()), s.between(0, shape.back() / 2),
                                        {.low = 0, .high = 1, .specials = Specials::none}));
}

/// `[batch..., rows, columns]`, often with the rows of all heads side by side, as a projection leaves them.
Array head_matrices(Sampler& s, Shape shape, std::int64_t rows, std::int64_t columns, const Fill& fill) {
    shape.append(Shape(rows, columns));
    if (shape.size() < 3 || s.chance(0.5)) return s.tensor(s.floating(), shape, fill);
    const std::size_t heads = shape.size() - 3;
    std::swap(shape[heads], shape[heads + 1]);
    const Array stored = s.tensor(s.floating(), shape, fill);
    Strides strides = stored.strides();
    std::swap(shape[heads], shape[heads + 1]);
    std::swap(strides[heads], strides[heads + 1]);
    return stored.view(shape, strides);
}

/// Random, and often with a run of keys hidden at each end, as padding and caches have them.
Array attention_mask(Sampler& s, const Shape& shape) {
    const bool is_bool = s.chance(0.6);
    Array mask = is_bool ? s.tensor(DType::boolean, shape, {.writable = true})
                         : s.tensor(s.floating(), shape, {.specials = Specials::none, .writable = true});
    if (shape.empty() || s.chance(0.4)) return mask;
    const std::int64_t keys = shape.back();
    const std::int64_t first = s.between(0, keys / 2), end = s.between(keys / 2, keys);
    const std::vector<std::int64_t> offsets = differential::element_offsets(shape, mask.strides());
    for (std::int64_t at = 0; at < mask.numel(); ++at) {
        if (at % keys < first || at % keys >= end)
            store_element(mask.dtype(), mask.own_address(), offsets[at], is_bool ? 0 : -INFINITY);
    }
    return mask;
}

/// As a transformer has it, and fused kernels want it: heads of a round size, and no mask but the causal one.
void sample_plain_attention(Sampler& s) {
    s.keep_tidy();
    const Shape batch = s.sizes(2, s.between(1, 4));
    const std::int64_t queries = s.between(16, s.size() == Sampler::Size::medium ? 70 : 140);
    const std::int64_t keys = s.chance(0.7) ? queries : s.between(16, 90);
    const std::int64_t width = s.pick({8, 16, 32, 64});
    s.maybe("is_causal", true);
    for (const auto& [name, rows] : {std::pair("query", queries), {"key", keys}, {"value", keys}})
        s.input(name, head_matrices(s, batch, rows, width, {.specials = Specials::none}));
}

/// Heads of every size that 16-bit kernels take, long enough for a ring of tiles to come round, with any mask.
void sample_long_attention(Sampler& s) {
    s.keep_tidy();
    const Shape batch{1, s.between(1, 2)};
    const std::int64_t few = s.between(17, 40), many = s.between(270, 420);
    const auto [queries, keys] = s.chance(0.5) ? std::pair(few, many) : std::pair(many, few);
    const std::int64_t width = s.pick({40, 64, 64, 128, 256});
    const Fill fill{.low = -1, .high = 1, .specials = Specials::none};
    s.input("query", head_matrices(s, batch, queries, width, fill));
    s.input("key", head_matrices(s, batch, keys, width, fill));
    s.input("value", head_matrices(s, batch, keys, s.chance(0.8) ? width : 72, fill));
    s.maybe("is_causal", true);
    if (s.chance(0.6)) s.set("attn_mask", attention_mask(s, {s.pick({queries, std::int64_t{1}}), keys}));
    if (s.chance(0.4)) add_dropout(s, "dropout_p");
}

/// Fewer key heads than query heads, and the options that a padded batch or a cache needs.
void sample_grouped_attention(Sampler& s) {
    const std::int64_t sequences = s.between(1, 3), key_heads = s.between(1, 2), heads = key_heads * s.between(1, 3);
    const std::int64_t queries = s.between(1, s.by_size(4, 20, 70)), keys = s.between(1, s.by_size(6, 50, 150));
    const std::int64_t width = s.by_size(3, 16, 32);
    const Fill fill{.low = -1, .high = 1, .specials = Specials::none};
    s.input("query", head_matrices(s, {sequences, heads}, queries, width, fill));
    for (const char* name : {"key", "value"})
        s.input(name, head_matrices(s, {sequences, key_heads}, keys, width, fill));
    s.set("enable_gqa", true);
    s.maybe("is_causal", true);
    for (const char* name : {"key_lengths", "query_positions"})
        s.maybe(name, s.tensor(DType::i64, sequences, {.low = 0, .high = static_cast<double>(keys)}));
    if (s.chance(0.3)) s.set("window", s.between(1, keys));
    if (s.chance(0.3)) s.input("attn_mask", attention_mask(s, s.broadcastable({sequences, heads, queries, keys})));
}

void sample_attention(Sampler& s) {
    if (s.size() == Sampler::Size::large && size_of(s.floating()) == 2 && s.chance(0.8))
        return sample_long_attention(s);
    if (s.chance(0.2)) return sample_grouped_attention(s);
    if (s.size() != Sampler::Size::small && s.chance(0.3)) return sample_plain_attention(s);
    const Shape batch = s.sizes(s.pick({0, 1, 2, 2, 2, 3}), s.between(1, s.by_size(6, 4, 2)));
    const std::int64_t least = s.by_size(s.chance(0.08) ? 0 : 1, 1, 60);
    const std::int64_t queries = s.between(least, s.by_size(6, 80, 150));
    const std::int64_t keys = s.chance(0.4) ? queries : s.between(least, s.by_size(7, 50, 300));
    const std::int64_t width = s.chance(0.5) ? s.between(1, 20) : s.by_size(4, 16, 32);
    const bool is_causal = s.maybe("is_causal", true);
    const bool has_mask = s.chance(0.45);

    // A kernel may or may not read what is masked, so only unmasked samples hold a NaN.
    const Fill fill{.specials = is_causal || has_mask ? Specials::none : Specials::nan};
    // Among few keys, large scores give one all the weight, and gradients that say nothing. Larger samples keep them.
    const Fill scored = s.size() == Sampler::Size::small ? Fill{.low = -1, .high = 1, .specials = fill.specials} : fill;
    const Shape shared = s.chance(0.8) ? batch : s.broadcastable(batch);
    s.input("query", head_matrices(s, batch, queries, width, scored));
    s.input("key", head_matrices(s, shared, keys, width, scored));
    s.input("value", head_matrices(s, shared, keys, s.chance(0.7) ? width : s.between(1, 20), fill));
    if (has_mask) {
        Shape scores = batch;
        scores.append(Shape(queries, keys));
        const Array mask = attention_mask(s, s.broadcastable(scores));
        s.chance(0.4) ? s.input("attn_mask", mask) : s.set("attn_mask", mask);
    }
    if (s.chance(0.15)) add_dropout(s, "dropout_p");
    if (s.chance(0.3)) s.set("scale", s.real(-0.5, 1));
}

Outputs call_multihead(Arguments& a) {
    const Tensor query = a.tensor("query");
    const auto [output, weights] = multi_head_attention_forward(
        query, a.has("key") ? a.tensor("key") : query, a.has("value") ? a.tensor("value") : query,
        {.num_heads = a.integer("num_heads"),
         .in_proj_weight = a.optional_tensor("in_proj_weight"),
         .q_proj_weight = a.optional_tensor("q_proj_weight"),
         .k_proj_weight = a.optional_tensor("k_proj_weight"),
         .v_proj_weight = a.optional_tensor("v_proj_weight"),
         .in_proj_bias = a.optional_tensor("in_proj_bias"),
         .out_proj_weight = a.tensor("out_proj_weight"),
         .out_proj_bias = a.optional_tensor("out_proj_bias"),
         .dropout_p = a.real("dropout_p", 0),
         .batch_first = a.flag("batch_first")},
        {.key_padding_mask = a.optional_tensor("key_padding_mask"),
         .need_weights = a.flag("need_weights", true),
         .attn_mask = a.optional_tensor("attn_mask"),
         .average_attn_weights = a.flag("average_attn_weights", true),
         .is_causal = a.flag("is_causal")});
    return weights.defined() ? Tensors{output, weights} : Tensors{output};
}

void sample_multihead(Sampler& s) {
    const std::int64_t heads = s.between(1, 3), width = heads * s.between(1, s.by_size(3, 12, 12));
    const std::int64_t batch = s.between(1, 3), queries = s.between(1, s.by_size(4, 20, 20));
    const bool is_self = s.chance(0.5), is_packed = is_self || s.chance(0.5);
    const std::int64_t keys = is_self ? queries : s.between(1, s.by_size(4, 20, 20));
    const bool is_batch_first = s.maybe("batch_first", true);
    const auto add_operand = [&](const char* name, const char* weight, std::int64_t length, std::int64_t features) {
        s.input(name, s.floating(), is_batch_first ? Shape(batch, length, features) : Shape(length, batch, features),
                unit);
        if (!is_packed) s.input(weight, s.floating(), {width, features}, weights_for(features));
    };
    add_operand("query", "q_proj_weight", queries, width);
    if (!is_self) add_operand("key", "k_proj_weight", keys, is_packed ? width : s.between(1, 9));
    if (!is_self) add_operand("value", "v_proj_weight", keys, is_packed ? width : s.between(1, 9));
    if (is_packed) s.input("in_proj_weight", s.floating(), {3 * width, width}, weights_for(width));
    if (s.chance(0.7)) s.input("in_proj_bias", s.floating(), 3 * width, unit);
    s.input("out_proj_weight", s.floating(), {width, width}, weights_for(width));
    if (s.chance(0.7)) s.input("out_proj_bias", s.floating(), width, unit);
    s.set("num_heads", heads);
    s.maybe("need_weights", false);
    s.maybe("average_attn_weights", false);
    s.maybe("is_causal", true);
    s.maybe("key_padding_mask", s.tensor(s.chance(0.5) ? DType::boolean : s.floating(), {batch, keys}, unit));
    if (s.chance(0.4))
        s.input("attn_mask", s.floating(), s.pick({Shape(queries, keys), Shape(batch * heads, queries, keys)}), unit);
    if (s.chance(0.2)) add_dropout(s, "dropout_p");
}

constexpr Row rows[] = {
    {"rnn_tanh", with_seed<call_layers<rnn_tanh>>, sample_layers<1>, heavy | once_differentiable},
    {"rnn_relu", with_seed<call_layers<rnn_relu>>, sample_layers<1>, heavy | once_differentiable},
    {"gru", with_seed<call_layers<gru>>, sample_layers<3>, heavy | once_differentiable},
    {"lstm", with_seed<call_lstm>, sample_layers<4>, heavy | once_differentiable},
    {"internal.recurrence", apply_internal, sample_recurrence<false>, heavy},
    {"internal.recurrence_backward", apply_internal, sample_recurrence<true>, heavy},
    {"rnn_tanh_cell", call_cell<rnn_tanh_cell>, sample_cell<1>},
    {"rnn_relu_cell", call_cell<rnn_relu_cell>, sample_cell<1>},
    {"gru_cell", call_cell<gru_cell>, sample_cell<3>},
    {"lstm_cell", call_lstm_cell, sample_cell<4>},
    {"scaled_dot_product_attention", with_seed<call_attention>, sample_attention, layer},
    {"rotary_embedding", call_rotary, sample_rotary},
    {"multi_head_attention_forward", with_seed<call_multihead>, sample_multihead},
};

}  // namespace

List<Row> sequence_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
