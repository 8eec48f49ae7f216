// Matrix products.
#include <tenon/ops/linalg.hpp>

#include "operators.hpp"

namespace tenon::onnx {
namespace {

Results general_product(const OnnxNode& node) {
    const Tensor a =
        node.integer("transA", 0) != 0 && node.input(0).dim() > 1 ? node.input(0).transpose(-1, -2) : node.input(0);
    const Tensor b = node.integer("transB", 0) != 0 ? node.input(1).t() : node.input(1);
    const double alpha = node.real("alpha", 1), beta = node.real("beta", 1);
    const Tensor c = beta != 0 ? node.optional_input(2) : Tensor();
    if (alpha == 1 && beta == 1 && c.defined() && c.shape() == Shape(b.size(1)) && is_floating(a.dtype()))
        return linear(a, b.t(), c);
    const auto scaled = [](const Tensor& x, double factor) {
        return factor == 1 ? x : (is_floating(x.dtype()) ? x : x.to(DType::f64)) * factor;
    };
    const Tensor product = scaled(matmul(a, b), alpha);
    return typed_as(c.defined() ? product + scaled(c, beta) : product, a);
}

/// Each group multiplies its own rows at once, so it waits for their counts.
Results grouped_products(const OnnxNode& node) {
    const Tensor x = node.input(0), choices = node.input(2).to(DType::i64), flat = choices.reshape(choices.numel());
    const Tensor weights = node.integer("transB", 0) != 0 ? node.input(1) : node.input(1).transpose(1, 2);
    const Shape shape{choices.size(0), choices.size(1), weights.size(1)};
    if (flat.numel() == 0) return empty(shape, like(x));
    const Tensor order = argsort(flat);
    const Tensors rows =
        split(index_select(x, 0, floor_divide(order, shape[1])), Shape(bincount(flat).to_vector<Int>()));
    Tensors parts;
    for (Int group = 0; group < std::ssize(rows); ++group)
        parts.push_back(linear(rows[group], weights.select(0, group),
                               node.has_input(3) ? node.input(3).select(0, group) : Tensor()));
    return index_select(cat(parts), 0, argsort(order)).reshape(shape);
}

Results summed_products(const OnnxNode& node) {
    Tensors operands;
    for (std::size_t index = 0; index < node.input_count(); ++index) operands.push_back(node.input(index));
    return typed_as(einsum(node.text("equation"), operands), node.input(0));
}

constexpr Operator rows[] = {
    {"Det", 11, [](N n) -> Results { return linalg::det(widened(n.input(0))).to(n.input(0).dtype()); }},
    {"Einsum", 12, summed_products},
    {"Gemm", 7, general_product},
    {"GroupedMatMul", 29, grouped_products},
    {"MatMul", 1, [](N n) -> Results { return matmul(n.input(0), n.input(1)); }},
};

}  // namespace

const Family matmul_operators = rows;

}  // namespace tenon::onnx
