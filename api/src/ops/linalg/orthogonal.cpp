// The factorisations with orthogonal factors: `qr`, `eigh` and `svd`.
#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>
#include <tenon/ops/linalg.hpp>

#include "matrices.hpp"
#include "ops/composite.hpp"

namespace tenon::linalg {
namespace {

/// Which vectors an op gives, and the layouts of its results.
struct Factors {
    Factors(const Signature& signature, const Layout& input)
        : a(input), rows(a.shape()[-2]), columns(a.shape()[-1]), count(std::min(rows, columns)) {
        const std::string& vectors = signature.attributes.text("vectors");
        has_vectors = vectors != "none";
        is_full = vectors == "full";
        if (has_vectors && !is_full && vectors != "thin") fail("vectors must be none, thin or full, but is ", vectors);
    }

    LayoutPtr layout(const Shape& last) const { return Layout::contiguous(a.dtype(), batch_of(a.shape(), last)); }

    const Layout& a;
    std::int64_t rows;
    std::int64_t columns;
    std::int64_t count;
    bool has_vectors;
    bool is_full;
};

/// Of an empty matrix's factors, only a full set of vectors has elements.
void fill_with_identities(const Call& call) {
    for (std::size_t at = 1; at < call.outputs.size(); ++at) {
        const Tensor vectors = internal::output(call, at);
        if (vectors.numel() > 0) vectors.copy_(identity_like(vectors));
    }
}

const Op& qr_op = define_op({
    .name = "qr",
    .shape_rule = [](const Signature& signature) -> Layouts {
        const Factors f(signature, matrices_input(signature));
        const std::int64_t inner = f.is_full ? f.rows : f.count;
        if (!f.has_vectors) return {f.layout({inner, f.columns})};
        return {f.layout({inner, f.columns}), f.layout({f.rows, inner})};
    },
    .empty_rule = fill_with_identities,
});

const Op& eigh_op = define_op({
    .name = "eigh",
    .shape_rule = [](const Signature& signature) -> Layouts {
        const Factors f(signature, square_input(signature));
        if (!f.has_vectors) return {f.layout(f.count)};
        return {f.layout(f.count), f.layout({f.count, f.count})};
    },
});

const Op& svd_op = define_op({
    .name = "svd",
    .shape_rule = [](const Signature& signature) -> Layouts {
        const Factors f(signature, matrices_input(signature));
        if (!f.has_vectors) return {f.layout(f.count)};
        return {f.layout(f.count), f.layout({f.rows, f.is_full ? f.rows : f.count}),
                f.layout({f.is_full ? f.columns : f.count, f.columns})};
    },
    .empty_rule = fill_with_identities,
});

Tensors factorise(const Op& op, const Tensor& a, const char* vectors) {
    const Arrays results = apply(op, {a}, {{"vectors", vectors}});
    return {results.begin(), results.end()};
}

/// Gives 0 for 0 / 0, so that repeated or vanishing values do no harm where their vectors have no gradient.
Tensor quotient(const Tensor& numerator, const Tensor& divisor) {
    return numerator / where((divisor == 0) & (numerator == 0), 1, divisor);
}

/// `values[j] - values[i]` in row i and column j, but ones on the diagonal.
Tensor gaps(const Tensor& values) {
    return values.unsqueeze(-2) - values.unsqueeze(-1) + identity_like(values);
}

/// A matrix with `values` on its diagonal and `others` elsewhere.
Tensor with_diagonal(const Tensor& others, const Tensor& values) {
    return where(identity_like(values) != 0, values.unsqueeze(-2), others);
}

Tensor skew(const Tensor& a) {
    return a - transposed(a);
}

/// For a square R.
Tensor tall_qr_gradient(const Tensor& q, const Tensor& r, const Tensor& by_q, const Tensor& by_r) {
    const Tensor inner = tril(matmul(r, transposed(by_r)) - matmul(transposed(by_q), q));
    return solve_triangular(transposed(r), by_q + matmul(q, inner + transposed(tril(inner, -1))),
                            {.upper = false, .left = false});
}

/// A wide matrix is a square one, which alone decides Q, and further columns.
Grads qr_gradient(const Saved& saved, List<Tensor> grads) {
    const Tensor r = saved[0], q = saved[1];
    const std::int64_t side = r.size(-2);
    if (side > r.size(-1)) fail("the complete Q of a tall matrix has no gradient; use QRMode::reduced");
    if (side == r.size(-1)) return {tall_qr_gradient(q, r, grads[1], grads[0])};
    const Tensor by_rest = grads[0].slice(-1, side);
    const Tensor by_q = grads[1] + matmul(q, matmul(r.slice(-1, side), transposed(by_rest)));
    return {
        cat({tall_qr_gradient(q, r.slice(-1, 0, side), by_q, grads[0].slice(-1, 0, side)), matmul(q, by_rest)}, -1)};
}

/// As in PyTorch, it is that of a symmetric matrix, although one triangle is read.
Grads eigh_gradient(const Saved& saved, List<Tensor> grads) {
    const Tensor vectors = saved[1];
    const Tensor turns = quotient(skew(matmul(transposed(vectors), grads[1])), 2 * gaps(saved[0]));
    return {matmul(vectors, matmul(with_diagonal(turns, grads[0]), transposed(vectors)))};
}

/// The share of the gradient of tall `vectors` that leads out of their span, over their singular values.
Tensor outward(const Tensor& vectors, const Tensor& grad, const Tensor& inward, const Tensor& values) {
    return quotient(grad - matmul(vectors, inward), values.unsqueeze(-2));
}

/// As in PyTorch, the vectors that merely complete a basis pass on no gradient.
Grads svd_gradient(const Saved& saved, List<Tensor> grads) {
    const Tensor s = saved[0];
    const auto thin = [&](const Tensor& vectors) { return vectors.slice(-1, 0, s.size(-1)); };
    const Tensor u = thin(saved[1]), v = thin(transposed(saved[2]));
    const Tensor by_u = thin(grads[1]), by_v = thin(transposed(grads[2]));
    const Tensor within_u = matmul(transposed(u), by_u), within_v = matmul(transposed(v), by_v);
    const Tensor across = s.unsqueeze(-2), down = s.unsqueeze(-1);
    const Tensor turns = quotient(skew(within_u) * across + down * skew(within_v), gaps(s * s));
    const Tensor core = with_diagonal(turns, grads[0]);
    if (v.size(-2) > s.size(-1))
        return {matmul(u, matmul(core, transposed(v)) + transposed(outward(v, by_v, within_v, s)))};
    const Tensor left = matmul(u, core);
    return {matmul(u.size(-2) > s.size(-1) ? left + outward(u, by_u, within_u, s) : left, transposed(v))};
}

/// With the triangle that `uplo` names as the lower one.
Tensor lower_of(const Tensor& a, char uplo) {
    if (uplo != 'L' && uplo != 'U') fail("uplo must be 'L' or 'U', but is '", std::string(1, uplo), "'");
    return uplo == 'U' ? transposed(as_square_matrices(a)) : as_square_matrices(a);
}

}  // namespace

QR qr(const Tensor& a, QRMode mode) {
    return named("linalg::qr", [&]() -> QR {
        const Tensor matrices = as_matrices(a);
        const bool needs_q = mode != QRMode::r || needs_recording({matrices});
        Tensors f = factorise(qr_op, matrices, mode == QRMode::complete ? "full" : needs_q ? "thin" : "none");
        if (needs_q) f = record(f, {.name = "linalg::qr", .inputs = {matrices}, .saved = {f[0], f[1]}}, qr_gradient);
        return {mode == QRMode::r ? empty(0, {.dtype = matrices.dtype(), .device = a.device()}) : f[1], f[0]};
    });
}

Eigh eigh(const Tensor& a, char uplo) {
    return named("linalg::eigh", [&]() -> Eigh {
        const Tensor matrices = lower_of(a, uplo);
        Tensors f = factorise(eigh_op, matrices, "thin");
        f = record(f, {.name = "linalg::eigh", .inputs = {matrices}, .saved = {f[0], f[1]}}, eigh_gradient);
        return {f[0], f[1]};
    });
}

Tensor eigvalsh(const Tensor& a, char uplo) {
    return named("linalg::eigvalsh", [&] {
        return needs_recording({a}) ? eigh(a, uplo).eigenvalues : factorise(eigh_op, lower_of(a, uplo), "none")[0];
    });
}

SVD svd(const Tensor& a, Flag full_matrices) {
    return named("linalg::svd", [&]() -> SVD {
        const Tensor matrices = as_matrices(a);
        Tensors f = factorise(svd_op, matrices, full_matrices ? "full" : "thin");
        f = record(f, {.name = "linalg::svd", .inputs = {matrices}, .saved = {f[0], f[1], f[2]}}, svd_gradient);
        return {f[1], f[0], f[2]};
    });
}

Tensor svdvals(const Tensor& a) {
    return named("linalg::svdvals",
                 [&] { return needs_recording({a}) ? svd(a, false).S : factorise(svd_op, as_matrices(a), "none")[0]; });
}

}  // namespace tenon::linalg
