// Square systems, and what else comes of elimination: inverses, Cholesky factors and determinants.
#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>
#include <tenon/ops/linalg.hpp>

#include "matrices.hpp"
#include "ops/composite.hpp"

namespace tenon::linalg {
namespace {

using internal::output;

LayoutPtr solution_layout(const Signature& signature) {
    const Layout& a = square_input(signature);
    const Layout& b = signature.input(1);
    internal::expect_input(signature, 1, "right-hand side", a.dtype(),
                           batch_of(a.shape(), {a.shape()[-1], b.rank() > 0 ? b.shape()[-1] : 1}));
    return Layout::contiguous(a.dtype(), b.shape());
}

LayoutPtr info_layout(const Signature& signature) {
    return Layout::contiguous(DType::i32, batch_of(signature.input(0).shape()));
}

void report_success(const Call& call) {
    output(call, 1).zero_();
}

const Op& solve_op = define_op({
    .name = "solve",
    .shape_rule = [](const Signature& signature) -> Layouts {
        return {solution_layout(signature), info_layout(signature)};
    },
    .empty_rule = report_success,
});

const Op& solve_triangular_op = define_op({
    .name = "solve_triangular",
    .shape_rule = [](const Signature& signature) -> Layouts { return {solution_layout(signature)}; },
});

const Op& cholesky_op = define_op({
    .name = "cholesky",
    .shape_rule = [](const Signature& signature) -> Layouts {
        const Layout& a = square_input(signature);
        return {Layout::contiguous(a.dtype(), a.shape()), info_layout(signature)};
    },
    .empty_rule = report_success,
});

const Op& determinant_op = define_op({
    .name = "determinant",
    .shape_rule = [](const Signature& signature) -> Layouts {
        const Layout& a = square_input(signature);
        const LayoutPtr each = Layout::contiguous(a.dtype(), batch_of(a.shape()));
        return {each, each, each};
    },
    .empty_rule =
        [](const Call& call) {
            output(call, 0).fill_(1);
            output(call, 1).fill_(1);
            output(call, 2).zero_();
        },
});

/// The op, for operands with equal batch axes.
ResultAndInfo solve_each(const Tensor& a, const Tensor& b) {
    const Arrays results = apply(solve_op, {a, b});
    const Tensor x(results[0]), none;
    return {record(x, {.name = "linalg::solve", .inputs = {a, b}, .saved = {a, a.requires_grad() ? x : none}},
                   [](const Saved& saved, const Tensor& grad) {
                       const Tensor by_b = solve_each(transposed(saved[0]), grad).result;
                       return Grads{saved.needs(0) ? matmul(-by_b, transposed(saved[1])) : Tensor(), by_b};
                   }),
            Tensor(results[1])};
}

Tensor substitute(const Tensor& a, const Tensor& b, bool upper, bool unit) {
    const Tensor x = internal::run(solve_triangular_op, {a, b}, {{"upper", upper}, {"unitriangular", unit}}), none;
    return record(x, {.name = "linalg::solve_triangular", .inputs = {a, b}, .saved = {a, a.requires_grad() ? x : none}},
                  [upper, unit](const Saved& saved, const Tensor& grad) {
                      const Tensor by_b = substitute(transposed(saved[0]), grad, !upper, unit);
                      if (!saved.needs(0)) return Grads{Tensor(), by_b};
                      const Tensor whole = matmul(-by_b, transposed(saved[1]));
                      return Grads{upper ? triu(whole, unit ? 1 : 0) : tril(whole, unit ? -1 : 0), by_b};
                  });
}

/// A system with equal batch axes. The right-hand sides that share a matrix become columns of one, so that the matrix
/// is factorised once, and its gradient is one product.
class System {
public:
    System(const Tensor& given, const RightSide& side) : side_(side) {
        const auto rank = std::ssize(side.batch), n = given.size(-1);
        Shape own;
        for (std::int64_t axis = 0; axis < rank; ++axis) {
            const std::int64_t from_end = axis - rank - 2;
            if (-from_end <= given.dim() && given.size(from_end) == side.batch[axis]) {
                own.push_back(side.batch[axis]);
            } else {
                shared_.push_back(axis);
            }
        }
        for (std::int64_t at = -std::ssize(shared_); at < 0; ++at) last_.push_back(at);
        Shape whole = side.batch;
        whole.append(Shape(n, side.columns.size(-1)));
        b = movedim(side.columns.expand(whole), shared_, last_);
        moved_shape_ = b.shape();
        b = b.flatten(std::ssize(own) + 1);
        own.append(Shape(n, n));
        a = given.reshape(own);
    }

    Tensor restored(const Tensor& x) const {
        return side_.restored(movedim(x.reshape(moved_shape_), last_, shared_).contiguous());
    }

    Tensor a;
    Tensor b;

private:
    RightSide side_;
    Axes shared_;
    Axes last_;
    Shape moved_shape_;
};

/// Reads `info`, and throws for the first matrix that has failed.
Tensor checked(const ResultAndInfo& outcome, const Shape& shape, const char* fault) {
    const std::vector<std::int32_t> steps = outcome.info.to_vector<std::int32_t>();
    for (std::size_t at = 0; at < steps.size(); ++at) {
        if (steps[at] == 0) continue;
        const std::string which = shape.size() > 2 ? text_of("matrix ", at, " of the batch ") : "the matrix ";
        throw LinAlgError(text_of(which, shape, fault, steps[at]));
    }
    return outcome.result;
}

constexpr const char* is_singular = " is singular: elimination found no pivot in step ";

/// As in PyTorch, it is that of a symmetric matrix, although one triangle is read.
Grads cholesky_gradient(const Saved& saved, const Tensor& grad) {
    const Tensor upper = transposed(saved[0]);
    const Tensor half = tril(matmul(upper, tril(grad))) * 0.5;
    const Tensor inner = substitute(upper, half + transposed(tril(half, -1)), true, false);
    return {substitute(upper, transposed(inner), true, false)};
}

Tensor per_matrix(const Tensor& numbers) {
    return numbers.unsqueeze(-1).unsqueeze(-1);
}

/// The determinant's derivative where there is no inverse.
Tensor cofactors_by_svd(const Tensor& a) {
    const auto [u, s, vh] = svd(a);
    const Tensor others = prod(where(identity_like(a) != 0, 1, s.unsqueeze(-2)), -1);
    return per_matrix(slogdet(u).sign * slogdet(vh).sign) * matmul(u * others.unsqueeze(-2), vh);
}

/// The inverse comes of the same elimination as the determinant, so that a tiny pivot cancels in their product.
Grads det_gradient(const Saved& saved, const Tensor& grad) {
    const auto [inverse, info] = inv_ex(saved[0]);
    const bool is_regular = !any(info).item<bool>();
    return {per_matrix(grad) * (is_regular ? per_matrix(saved[1]) * transposed(inverse) : cofactors_by_svd(saved[0]))};
}

}  // namespace

LinAlgError::~LinAlgError() = default;

ResultAndInfo solve_ex(const Tensor& a, const Tensor& b, const SolveOptions& options) {
    return named("linalg::solve_ex", [&]() -> ResultAndInfo {
        const Tensor matrices = as_square_matrices(a);
        const System system(options.left ? matrices : transposed(matrices), RightSide(matrices, b, true, options.left));
        const auto [x, info] = solve_each(system.a, system.b);
        return {system.restored(x), info.reshape(batch_of(a.shape()))};
    });
}

Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options) {
    return named("linalg::solve", [&] { return checked(solve_ex(a, b, options), a.shape(), is_singular); });
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveTriangularOptions& options) {
    return named("linalg::solve_triangular", [&] {
        const Tensor matrices = as_square_matrices(a);
        const System system(options.left ? matrices : transposed(matrices),
                            RightSide(matrices, b, false, options.left));
        return system.restored(
            substitute(system.a, system.b, bool{options.upper} == options.left, options.unitriangular));
    });
}

ResultAndInfo inv_ex(const Tensor& a) {
    return named("linalg::inv_ex", [&]() -> ResultAndInfo {
        const Tensor matrices = as_square_matrices(a);
        const Arrays results = apply(solve_op, {matrices, identity_like(matrices).expand(a.shape())});
        const Tensor inverse(results[0]);
        return {record(inverse, {.name = "linalg::inv", .inputs = {matrices}, .saved = {inverse}},
                       [](const Saved& saved, const Tensor& grad) {
                           const Tensor turned = transposed(saved[0]);
                           return Grads{matmul(turned, matmul(-grad, turned))};
                       }),
                Tensor(results[1])};
    });
}

Tensor inv(const Tensor& a) {
    return named("linalg::inv", [&] { return checked(inv_ex(a), a.shape(), is_singular); });
}

ResultAndInfo cholesky_ex(const Tensor& a, const CholeskyOptions& options) {
    return named("linalg::cholesky_ex", [&]() -> ResultAndInfo {
        const Tensor matrices = options.upper ? transposed(as_square_matrices(a)) : as_square_matrices(a);
        const Arrays results = apply(cholesky_op, {matrices});
        Tensor lower(results[0]);
        lower = record(lower, {.name = "linalg::cholesky", .inputs = {matrices}, .saved = {lower}}, cholesky_gradient);
        return {options.upper ? transposed(lower) : lower, Tensor(results[1])};
    });
}

Tensor cholesky(const Tensor& a, const CholeskyOptions& options) {
    return named("linalg::cholesky", [&] {
        return checked(cholesky_ex(a, options), a.shape(), " is not positive definite in its leading minor of order ");
    });
}

Tensor det(const Tensor& a) {
    return named("linalg::det", [&] {
        const Tensor matrices = as_square_matrices(a), value = internal::run(determinant_op, {matrices});
        return record(value, {.name = "linalg::det", .inputs = {matrices}, .saved = {matrices, value}}, det_gradient);
    });
}

Slogdet slogdet(const Tensor& a) {
    return named("linalg::slogdet", [&]() -> Slogdet {
        const Tensor matrices = as_square_matrices(a);
        const Arrays results = apply(determinant_op, {matrices});
        return {Tensor(results[1]),
                record(Tensor(results[2]), {.name = "linalg::slogdet", .inputs = {matrices}, .saved = {matrices}},
                       [](const Saved& saved, const Tensor& grad) {
                           return Grads{per_matrix(grad) * transposed(inv_ex(saved[0]).result)};
                       })};
    });
}

Tensor matrix_power(const Tensor& a, std::int64_t n) {
    return named("linalg::matrix_power", [&] {
        if (a.dim() < 2 || a.size(-1) != a.size(-2)) fail("shape ", a.shape(), " does not end in square matrices");
        if (n == 0) return where(zeros_like(a, {.dtype = DType::boolean}), a, identity_like(a));
        if (n == 1) return a.clone();
        Tensor square = n < 0 ? inv(a) : a, result;
        for (; n != 0; n /= 2) {
            if (n % 2 != 0) result = result.defined() ? matmul(result, square) : square;
            if (n / 2 != 0) square = matmul(square, square);
        }
        return result;
    });
}

}  // namespace tenon::linalg

tenon::Tensor tenon::cholesky_solve(const Tensor& b, const Tensor& factor, const linalg::CholeskyOptions& options) {
    using namespace linalg;
    return named("cholesky_solve", [&] {
        const Tensor lower = options.upper ? transposed(as_square_matrices(factor)) : as_square_matrices(factor);
        return solve_triangular(transposed(lower), solve_triangular(lower, b, {.upper = false}), {.upper = true});
    });
}
