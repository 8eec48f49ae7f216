// The exact product of 8-bit matrices less their zero points, which quantised ONNX models apply by its name.
#include <tenon/autocast.hpp>
#include <tenon/ops.hpp>

#include "ops/composite.hpp"

namespace tenon {
namespace {

using namespace internal;

enum Input { a_in, b_in, a_zero_in, b_zero_in };

Layouts integer_layouts(const Signature& signature) {
    const Layout &a = signature.input(a_in), &b = signature.input(b_in);
    const auto is_bytes = [](const Layout& x) { return x.dtype() == DType::u8 || x.dtype() == DType::i8; };
    if (!is_bytes(a) || !is_bytes(b)) fail("the operands must be u8 or i8, but are ", a, " and ", b);
    if (a.rank() < 2 || a.rank() != b.rank()) fail(a, " and ", b, " are not matrices of one batch");
    Shape shape = a.shape(), column = a.shape(), row = b.shape(), right = a.shape();
    shape[-1] = right[-1] = b.shape()[-1];
    right[-2] = a.shape()[-1];
    if (right != b.shape()) fail("shapes ", a.shape(), " and ", b.shape(), " cannot be multiplied");
    column[-1] = row[-2] = 1;
    expect_input(signature, a_zero_in, "first zero point", a.dtype(), column);
    expect_input(signature, b_zero_in, "second zero point", b.dtype(), row);
    return {Layout::contiguous(DType::i32, shape)};
}

/// An accelerator multiplies floats far faster, and up to 256 products of 8-bit numbers add up to a whole f32.
void decompose_integers(const Call& call) {
    constexpr std::int64_t depth = 256;
    const Autocast exact(std::nullopt);
    const DType wide = call.outputs[0]->device().is_cpu() ? DType::i32 : DType::f32;
    const Tensor a = input(call, a_in).to(wide) - input(call, a_zero_in);
    const Tensor b = input(call, b_in).to(wide) - input(call, b_zero_in);
    const auto part = [&](std::int64_t first) {
        return matmul(a.slice(-1, first, first + depth), b.slice(-2, first, first + depth));
    };
    const Tensor total = output(call, 0).copy_(part(0));
    for (std::int64_t first = depth; first < a.size(-1); first += depth) total += part(first).to(DType::i32);
}

[[maybe_unused]] const Op& integer_matmul_op =
    define_op({.name = "integer_matmul", .shape_rule = integer_layouts, .decompose = decompose_integers});

}  // namespace
}  // namespace tenon
