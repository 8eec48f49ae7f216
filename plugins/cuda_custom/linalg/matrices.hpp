// The ops on matrices, as a library's routines on batches of column-major ones without gaps.
#pragma once

#include "planning/recipe.hpp"

namespace tenon::cuda_custom {

/// A batch in the workspace.
struct Staged {
    i64 count = 0;
    i64 rows = 0;
    i64 columns = 0;
    Binding elements;
    /// Where each matrix begins.
    Binding addresses;

    i64 pitch() const { return rows * columns; }
};

/// Adds routines to a recipe. `infos` has an i32 for each matrix. The iterations fail if they do not converge.
class Solver {
public:
    virtual ~Solver() = default;

    /// Elimination, with the row `swaps` counted from 1.
    virtual void factorise(const Staged& a, Binding swaps, Binding infos) = 0;
    virtual void solve_factorised(const Staged& a, Binding swaps, const Staged& b) = 0;
    virtual void solve_triangular(const Staged& a, const Staged& b, bool is_upper, bool is_unit) = 0;
    virtual void cholesky(const Staged& a, Binding infos) = 0;
    /// Leaves R and the reflections, of the first `columns`.
    virtual void reflect(const Staged& a, i64 columns, Binding factors) = 0;
    /// Turns `reflections` of them into the first `columns` of Q.
    virtual void multiply_reflections(const Staged& a, i64 columns, i64 reflections, Binding factors) = 0;
    virtual void eigenvalues(const Staged& a, Binding values, bool has_vectors) = 0;
    /// `u` and `v` are square, or else both have as many columns as there are values.
    virtual void singular_values(const Staged& a, Binding values, const Staged& u, const Staged& v,
                                 bool has_vectors) = 0;
};

/// Up to this size, the Jacobi iterations take a whole batch at once. They then want square `u` and `v`.
constexpr i64 largest_batched_jacobi = 32;

inline constexpr const char* matrix_ops[] = {"solve", "solve_triangular", "determinant", "cholesky", "qr", "eigh",
                                             "svd"};

/// Gives a solver that computes in `dtype` and adds to `recipe`, or null if there is none.
using MakeSolver = std::unique_ptr<Solver>(Recipe& recipe, DType dtype);

std::optional<Recipe> plan_matrices(const Problem& problem, MakeSolver* make_solver);

}  // namespace tenon::cuda_custom
