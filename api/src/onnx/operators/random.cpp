// Random draws. They all come from the default generator, and a node's own seed is not used.
#include "operators.hpp"

namespace tenon::onnx {
namespace {

/// Like the input if there is one.
template <bool is_normal>
Results drawn(const OnnxNode& node) {
    const Tensor model = node.optional_input(0);
    const Shape shape = model.defined() ? model.shape() : node.integers("shape");
    const RandomOptions options{dtype_in(node, "dtype", model.defined() ? model.dtype() : DType::f32), node.device()};
    return is_normal ? normal(node.real("mean", 0), node.real("scale", 1), shape, options)
                     : uniform(node.real("low", 0), node.real("high", 1), shape, options);
}

Results coins(const OnnxNode& node) {
    const Tensor chances = node.input(0);
    return (rand_like(widened(chances)) < chances).to(dtype_in(node, "dtype", chances.dtype()));
}

Results classes(const OnnxNode& node) {
    const Tensor picks =
        multinomial(softmax(widened(node.input(0)), 1), node.integer("sample_size", 1), {.replacement = true});
    return picks.to(dtype_in(node, "dtype", DType::i32));
}

bool drops_in_file(const OnnxNode& node) {
    return node.has_input(2) && node.is_known(2) && node.integer_of(2) != 0;
}

Results dropped(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const bool is_given = node.has_input(2) && !node.is_known(2);
    const bool drops = is_given ? node.integer_of(2) != 0 : node.is_training(drops_in_file(node));
    const double ratio = drops ? node.real_of(1, node.real("ratio", 0.5)) : 0;
    if (!node.wants(1)) return dropout(x, ratio, ratio != 0);
    const Tensor scales = dropout(ones_like(x), ratio, ratio != 0);
    return {x * scales, (scales != 0).to(node.version() < 10 ? x.dtype() : DType::boolean)};
}

constexpr Operator rows[] = {
    {"Bernoulli", 15, coins, {.varies = true}},
    {"Dropout", 7, dropped, {.settings = {1}, .varies = true, .trains = drops_in_file}},
    {"Multinomial", 7, classes, {.varies = true}},
    {"RandomNormal", 1, drawn<true>, {.varies = true}},
    {"RandomNormalLike", 1, drawn<true>, {.varies = true}},
    {"RandomUniform", 1, drawn<false>, {.varies = true}},
    {"RandomUniformLike", 1, drawn<false>, {.varies = true}},
};

}  // namespace

const Family random_operators = rows;

}  // namespace tenon::onnx
