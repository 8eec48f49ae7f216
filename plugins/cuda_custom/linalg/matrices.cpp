#include "matrices.hpp"

#include "matrix_parameters.hpp"
#include "planning/geometry.hpp"

namespace tenon::cuda_custom {
namespace {

/// Jacobi's many rotations would lose more digits in f32 than LAPACK's methods do.
DType working_type(const Problem& problem) {
    const TensorInfo a = problem.input(0);
    const bool rotates = problem.op() == "svd" || (problem.op() == "eigh" && a.shape.back() <= largest_batched_jacobi);
    return rotates ? DType::f64 : a.dtype;
}

class MatrixPlanner {
public:
    MatrixPlanner(const Problem& problem, Recipe& recipe, Solver& solver)
        : problem_(problem),
          recipe_(recipe),
          solver_(solver),
          input_(problem.input(0)),
          addressing_(true, input_.rank()),
          source_(addressing_.source("matrices.cu").type("Element", input_.dtype).type("Work", working_type(problem))),
          rows_(input_.shape[input_.rank() - 2]),
          columns_(input_.shape.back()),
          least_(std::min(rows_, columns_)),
          count_(input_.numel() / (rows_ * columns_)) {}

    void solve() {
        measure(Part::whole);
        const Staged a = stage(0, {}), b = stage(1, {});
        const Binding swaps = recipe_.reserve(count_ * rows_ * sizeof(i32));
        infos_ = output(1);
        solver_.factorise(a, swaps, infos_);
        solver_.solve_factorised(a, swaps, b);
        unstage(0, b, {});
    }

    void solve_triangular() {
        const bool is_upper = problem_.integer("upper") != 0;
        const Staged a = stage(0, {.part = is_upper ? Part::upper : Part::lower}), b = stage(1, {});
        solver_.solve_triangular(a, b, is_upper, problem_.integer("unitriangular") != 0);
        unstage(0, b, {});
    }

    void determinant() {
        measure(Part::whole);
        const Staged a = stage(0, {});
        const Binding swaps = recipe_.reserve(count_ * rows_ * sizeof(i32));
        solver_.factorise(a, swaps, recipe_.reserve(count_ * sizeof(i32)));
        recipe_.launch(source_, "determinant", blocks_for(count_),
                       {a.elements, swaps, magnitudes_, output(0), output(1), output(2)}, move_of(a, {}));
    }

    void cholesky() {
        const Staged a = stage(0, {.part = Part::lower});
        infos_ = output(1);
        solver_.cholesky(a, infos_);
        recipe_.launch(source_, "check_pivots", blocks_for(count_), buffers({}, a), move_of(a, {}));
        unstage(0, a, {.part = Part::lower});
    }

    void qr() {
        const i64 inner = problem_.output(0).shape[input_.rank() - 2];
        measure(Part::whole);
        const Staged a = stage(0, {.scales = 1}, inner);
        const Binding factors = reserve(least_, 1).elements;
        solver_.reflect(a, columns_, factors);
        find_signs("diagonal_signs", a);
        unstage(0, a, {.part = Part::upper, .signed_by = SignedBy::row, .scales = 1});
        if (!has_vectors()) return;
        solver_.multiply_reflections(a, inner, least_, factors);
        unstage(1, a, {.signed_by = SignedBy::column});
    }

    void eigh() {
        measure(Part::lower);
        const Staged a = stage(0, {.part = Part::lower, .scales = 1}), values = reserve(1, rows_);
        solver_.eigenvalues(a, values.elements, has_vectors());
        unstage(0, values, {.scales = 1});
        if (!has_vectors()) return;
        find_signs("vector_signs", a);
        unstage(1, a, {.signed_by = SignedBy::column});
    }

    void svd() {
        measure(Part::whole);
        const bool is_square =
            problem_.text("vectors") == "full" || std::max(rows_, columns_) <= largest_batched_jacobi;
        const Staged a = stage(0, {.scales = 1}), values = reserve(1, least_);
        const Staged u = reserve(rows_, is_square ? rows_ : least_),
                     v = reserve(columns_, is_square ? columns_ : least_);
        solver_.singular_values(a, values.elements, u, v, has_vectors());
        unstage(0, values, {.scales = 1});
        if (!has_vectors()) return;
        find_signs("vector_signs", v);
        unstage(1, u, {.signed_by = SignedBy::column});
        unstage(2, v, {.source = {static_cast<u64>(columns_), 1}, .signed_by = SignedBy::row});
    }

private:
    bool has_vectors() const { return problem_.text("vectors") != "none"; }
    Binding output(int at) const { return operand(problem_.input_count() + at); }

    std::vector<Binding> buffers(Binding tensor, const Staged& staged) const {
        return {tensor, staged.elements, magnitudes_, infos_, signs_, staged.addresses};
    }

    Staged reserve(i64 rows, i64 columns) {
        return {count_, rows, columns, recipe_.reserve(count_ * rows * columns * size_of(working_type(problem_))),
                recipe_.reserve(count_ * sizeof(u64))};
    }

    /// `move` with the sizes of `staged`.
    MatrixMove move_of(const Staged& staged, MatrixMove move) const {
        move.count = count_;
        move.rows = make_divisor(staged.rows);
        move.columns = make_divisor(staged.columns);
        move.pitch = staged.pitch();
        move.signs = static_cast<u32>(least_);
        return move;
    }

    void read(const char* entry, i64 blocks, int input, const Staged& staged, MatrixMove move) {
        const TensorInfo tensor = problem_.input(input);
        const int rank = tensor.rank();
        move = move_of(staged, move);
        move.columns = make_divisor(tensor.shape.back());
        move.source = {static_cast<u64>(tensor.strides[rank - 2]), static_cast<u64>(tensor.strides[rank - 1])};
        const Loop batch = Loop{tensor.shape, {tensor.strides}}.without({rank - 2, rank - 1}).coalesced();
        recipe_.launch(source_, entry, blocks, buffers(operand(input), staged), move, addressing_.nest(batch));
    }

    void measure(Part part) {
        magnitudes_ = recipe_.reserve(count_ * sizeof(double));
        read("measure", count_, 0, {count_, rows_, columns_}, {.part = part});
    }

    /// With room for at least `columns`.
    Staged stage(int input, const MatrixMove& move, i64 columns = 0) {
        const TensorInfo tensor = problem_.input(input);
        const Staged staged = reserve(rows_, std::max<i64>(tensor.shape.back(), columns));
        read("stage", blocks_for(tensor.numel()), input, staged, move);
        return staged;
    }

    /// Fills an output from the first rows and columns of `staged`, unless `move` has other strides.
    void unstage(int at, const Staged& staged, MatrixMove move) {
        const TensorInfo tensor = problem_.output(at);
        move = move_of(staged, move);
        move.columns = make_divisor(tensor.shape.back());
        move.rows = make_divisor(tensor.numel() / count_ / tensor.shape.back());
        if (move.source.row == 0) move.source = {1, static_cast<u64>(staged.rows)};
        recipe_.launch(source_, "unstage", blocks_for(tensor.numel()), buffers(output(at), staged), move);
    }

    void find_signs(const char* entry, const Staged& staged) {
        signs_ = reserve(least_, 1).elements;
        recipe_.launch(source_, entry, blocks_for(count_ * least_), buffers({}, staged), move_of(staged, {}));
    }

    const Problem& problem_;
    Recipe& recipe_;
    Solver& solver_;
    TensorInfo input_;
    Addressing addressing_;
    Source source_;
    i64 rows_;
    i64 columns_;
    i64 least_;
    i64 count_;
    /// What the kernels from here on heed.
    Binding magnitudes_;
    Binding infos_;
    Binding signs_;
};

}  // namespace

std::optional<Recipe> plan_matrices(const Problem& problem, MakeSolver* make_solver) {
    for (int at = 0; at < problem.output_count(); ++at) {
        if (problem.has_output(at) && (!problem.output(at).is_contiguous() || problem.output(at).numel() > INT32_MAX))
            return std::nullopt;
    }
    Recipe recipe;
    const std::unique_ptr<Solver> solver = make_solver(recipe, working_type(problem));
    if (!solver || problem.input(0).numel() > INT32_MAX) return std::nullopt;
    MatrixPlanner planner(problem, recipe, *solver);
    const std::string_view op = problem.op();
    if (op == "solve") planner.solve();
    if (op == "solve_triangular") planner.solve_triangular();
    if (op == "determinant") planner.determinant();
    if (op == "cholesky") planner.cholesky();
    if (op == "qr") planner.qr();
    if (op == "eigh") planner.eigh();
    if (op == "svd") planner.svd();
    return recipe;
}

}  // namespace tenon::cuda_custom
