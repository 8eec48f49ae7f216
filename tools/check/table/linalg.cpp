// Linear algebra.
#include <tenon/ops/linalg.hpp>
#include <tenon/plugin/element.hpp>

#include <cmath>

#include "../table.hpp"
#include "testing/host_array.hpp"

namespace tenon::check {
namespace {

using namespace linalg;

DType wide_dtype(Sampler& s) {
    return s.floating() == DType::f64 ? DType::f64 : DType::f32;
}

std::int64_t side(Sampler& s) {
    return s.size() == Sampler::Size::small ? s.between(s.chance(0.1) ? 0 : 1, 5) : s.between(6, s.by_size(0, 14, 48));
}

Shape with_sides(Shape batch, std::int64_t rows, std::int64_t columns) {
    batch.append(Shape(rows, columns));
    return batch;
}

Shape batch_shape(Sampler& s) {
    return s.chance(0.05) ? Shape(0) : s.sizes(s.between(0, 2), s.between(1, 6));
}

/// Where the large elements of a matrix lie.
enum class Peaks { diagonal, positive_diagonal, scattered };

/// Noise with one large element in each row and column, all of different sizes. Such a matrix is well conditioned and
/// its singular values are apart, so that the oracle can bound the results.
Array matrices(Sampler& s, const Shape& shape, Peaks peaks, Specials specials = Specials::all) {
    const std::int64_t rows = shape[-2], columns = shape[-1], count = std::min(rows, columns);
    const double gap = count <= 5 ? 4 : 1.5;  // wide, as far as the largest then stays moderate
    Array array = s.tensor(wide_dtype(s), shape, {.low = -0.7, .high = 0.7, .specials = specials, .writable = true});
    const std::vector<std::int64_t> offsets = differential::element_offsets(shape, array.strides());
    for (std::int64_t start = 0; start < array.numel(); start += rows * columns) {
        const Axes sizes = s.permutation(count), places = s.permutation(count);
        for (std::int64_t row = 0; row < count; ++row) {
            const double sign = peaks == Peaks::positive_diagonal ? 1 : s.pick({-1, 1});
            const std::int64_t at = start + row * columns + (peaks == Peaks::scattered ? places[row] : row);
            store_element(array.dtype(), array.own_address(), offsets[at],
                          sign * (2.5 + 0.5 * count + gap * sizes[row]));
        }
    }
    return array;
}

template <Peaks peaks, Specials specials = Specials::all>
void sample_square(Sampler& s) {
    const std::int64_t n = side(s);
    s.input("A", matrices(s, with_sides(batch_shape(s), n, n), peaks, specials));
}

/// Returns the shape.
Shape add_oblong(Sampler& s) {
    const std::int64_t rows = side(s), columns = side(s);
    const Shape shape = with_sides(batch_shape(s), rows, columns);
    s.input("A", matrices(s, shape, Peaks::scattered));
    return shape;
}

/// A square A and a B whose batches broadcast.
void add_system(Sampler& s, const char* a, const char* b, Peaks peaks, bool left, bool may_be_vector) {
    const Shape batch = batch_shape(s), own = s.broadcastable(batch);
    const std::int64_t n = side(s), count = s.between(1, 5);
    s.input(a, matrices(s, with_sides(own, n, n), peaks, Specials::none));
    Shape shape = with_sides(s.broadcastable(batch), left ? n : count, left ? count : n);
    // Matrices of this shape would be taken for vectors.
    if (shape == with_sides(own, n, n).part(0, own.size() + 1)) shape.insert(0, 1);
    s.input(b, wide_dtype(s), may_be_vector && left && s.chance(0.2) ? Shape(n) : shape, {.specials = Specials::none});
}

void sample_solve(Sampler& s) {
    add_system(s, "A", "B", Peaks::scattered, !s.maybe("left", false), true);
}

void sample_solve_triangular(Sampler& s) {
    s.set("upper", s.chance(0.5));
    add_system(s, "A", "B", Peaks::diagonal, !s.maybe("left", false), false);
    if (s.size() == Sampler::Size::small) s.maybe("unitriangular", true);
}

/// The gradient is that of a symmetric matrix, so finite differences have to move both triangles.
Tensor symmetric_input(Arguments& a) {
    const Tensor given = a.tensor("A");
    return given.requires_grad() ? (given + given.transpose(-1, -2)) / 2 : given;
}

char uplo(Arguments& a) {
    return a.choice("UPLO", {"L", "U"}) == 0 ? 'L' : 'U';
}

void sample_cholesky(Sampler& s) {
    sample_square<Peaks::positive_diagonal, Specials::none>(s);
    s.maybe("upper", true);
}

void sample_eigh(Sampler& s) {
    sample_square<Peaks::diagonal>(s);
    s.maybe("UPLO", "U");
}

Outputs both(const ResultAndInfo& outcome) {
    return Tensors{outcome.result, outcome.info};
}

Outputs call_qr(Arguments& a) {
    const auto [q, r] = qr(a.tensor("A"), static_cast<QRMode>(a.choice("mode", {"reduced", "complete", "r"})));
    return Tensors{q, r};
}

/// The vectors that complete a basis are arbitrary, so they are asked for only where there are none.
void sample_qr(Sampler& s) {
    const Shape shape = add_oblong(s);
    s.maybe("mode", shape[-2] <= shape[-1] ? s.pick({"complete", "r"}) : "r");
}

Outputs call_svd(Arguments& a) {
    const auto [u, values, vh] = svd(a.tensor("A"), a.flag("full_matrices", true));
    return Tensors{u, values, vh};
}

void sample_svd(Sampler& s) {
    const Shape shape = add_oblong(s);
    if (shape[-2] != shape[-1]) s.set("full_matrices", false);
}

std::optional<double> optional_real(Arguments& a, const char* name) {
    return a.has(name) ? std::optional(a.real(name)) : std::nullopt;
}

template <Tensor (*Function)(const Tensor&, const RankOptions&)>
Outputs with_tolerances(Arguments& a) {
    return Function(a.tensor("A"), {a.real("atol", 0), optional_real(a, "rtol")});
}

/// Fixtures hold the singular values to PyTorch's. Finite differences would find that they pass on no gradient.
Outputs call_lstsq(Arguments& a) {
    const auto driver = static_cast<LstsqDriver>(a.choice("driver", {"gelsy", "gelsd"}));
    const Lstsq found = lstsq(a.tensor("A"), a.tensor("B"), {optional_real(a, "rcond"), driver});
    Tensors results{found.solution, found.residuals, found.rank};
    if (a.call().differentiated.empty()) results.push_back(found.singular_values);
    return results;
}

void sample_lstsq(Sampler& s) {
    Shape shape = add_oblong(s);
    shape.back() = s.between(1, 4);
    if (s.chance(0.3)) shape.pop_back();
    s.input("B", wide_dtype(s), shape, {.specials = Specials::none});
    s.maybe("driver", "gelsd");
}

Outputs call_matrix_norm(Arguments& a) {
    const Axes dims = a.integers("dim", {-2, -1});
    const Argument& ord = a.raw("ord");
    if (!a.has("ord")) return matrix_norm(a.tensor("A"), "fro", dims, a.flag("keepdim"));
    if (ord.text == "fro" || ord.text == "nuc") return matrix_norm(a.tensor("A"), ord.text, dims, a.flag("keepdim"));
    return matrix_norm(a.tensor("A"), a.real("ord"), dims, a.flag("keepdim"));
}

void sample_matrix_norm(Sampler& s) {
    const Shape shape = add_oblong(s);
    if (shape.numel() > 0) s.maybe("ord", s.pick<Argument>({"nuc", 1, -1, 2, -2, double{INFINITY}, -double{INFINITY}}));
    s.maybe("dim", Axes(-1, -2));
    s.maybe("keepdim", true);
}

void sample_vector_norm(Sampler& s) {
    const Shape shape = s.nonempty_shape(1, 3);
    s.input("x", s.floating(), shape, {.nonzero = true});
    s.maybe("ord", s.pick<double>({0, 1, 3, 2.5, INFINITY, -INFINITY}));
    s.maybe("dim", s.axes(shape));
    s.maybe("keepdim", true);
}

constexpr auto sample_regular = sample_square<Peaks::scattered>;

constexpr Row rows[] = {
    {"linalg.solve",
     [](Arguments& a) -> Outputs { return solve(a.tensor("A"), a.tensor("B"), {a.flag("left", true)}); }, sample_solve,
     heavy},
    {"linalg.solve_ex",
     [](Arguments& a) { return both(solve_ex(a.tensor("A"), a.tensor("B"), {a.flag("left", true)})); }, sample_solve},
    {"linalg.solve_triangular",
     [](Arguments& a) -> Outputs {
         return solve_triangular(a.tensor("A"), a.tensor("B"),
                                 {a.flag("upper"), a.flag("left", true), a.flag("unitriangular")});
     },
     sample_solve_triangular, heavy},
    {"linalg.inv", [](Arguments& a) -> Outputs { return inv(a.tensor("A")); }, sample_regular},
    {"linalg.inv_ex", [](Arguments& a) { return both(inv_ex(a.tensor("A"))); }, sample_regular},
    {"linalg.cholesky", [](Arguments& a) -> Outputs { return cholesky(symmetric_input(a), {a.flag("upper")}); },
     sample_cholesky, heavy},
    {"linalg.cholesky_ex", [](Arguments& a) { return both(cholesky_ex(symmetric_input(a), {a.flag("upper")})); },
     sample_cholesky},
    {"cholesky_solve",
     [](Arguments& a) -> Outputs { return cholesky_solve(a.input(), a.tensor("input2"), {a.flag("upper")}); },
     [](Sampler& s) {
         add_system(s, "input2", "input", Peaks::positive_diagonal, true, false);
         s.maybe("upper", true);
     }},
    {"linalg.det", [](Arguments& a) -> Outputs { return det(a.tensor("A")); }, sample_regular},
    {"linalg.slogdet",
     [](Arguments& a) -> Outputs {
         const auto [sign, logabsdet] = slogdet(a.tensor("A"));
         return Tensors{sign, logabsdet};
     },
     sample_regular, heavy},
    {"linalg.matrix_power", [](Arguments& a) -> Outputs { return matrix_power(a.tensor("A"), a.integer("n")); },
     [](Sampler& s) {
         sample_regular(s);
         s.set("n", s.between(-3, 5));
     }},
    {"linalg.qr", call_qr, sample_qr, heavy},
    {"linalg.eigh",
     [](Arguments& a) -> Outputs {
         const auto [values, vectors] = eigh(symmetric_input(a), uplo(a));
         return Tensors{values, vectors};
     },
     sample_eigh, heavy},
    {"linalg.eigvalsh", [](Arguments& a) -> Outputs { return eigvalsh(symmetric_input(a), uplo(a)); }, sample_eigh},
    {"linalg.svd", call_svd, sample_svd, heavy},
    {"linalg.svdvals", [](Arguments& a) -> Outputs { return svdvals(a.tensor("A")); },
     [](Sampler& s) { add_oblong(s); }},
    {"linalg.pinv", with_tolerances<pinv>, [](Sampler& s) { add_oblong(s); }},
    {"linalg.matrix_rank", with_tolerances<matrix_rank>,
     [](Sampler& s) {
         add_oblong(s);
         s.maybe("atol", s.real(0, 8));
         s.maybe("rtol", s.real(0, 1));
     }},
    {"linalg.lstsq", call_lstsq, sample_lstsq},
    {"linalg.vector_norm",
     [](Arguments& a) -> Outputs {
         return vector_norm(a.tensor("x"), a.real("ord", 2), a.integers("dim", {}), a.flag("keepdim"));
     },
     sample_vector_norm},
    {"linalg.matrix_norm", call_matrix_norm, sample_matrix_norm},
};

}  // namespace

List<Row> linalg_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
