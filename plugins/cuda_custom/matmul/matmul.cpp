#include <utility>

#include "planning/geometry.hpp"
#include "planning/limits.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

/// Threads along each side of a tile.
constexpr i64 side = 16;

/// The sums that each thread holds, and the depth that a tile multiplies between two barriers.
struct Tiling {
    int rows = 1;
    int columns = 1;
    int depth = 64;
};

class MatmulPlanner {
public:
    MatmulPlanner(const Problem& problem, const Gpu& gpu) : gpu_(gpu), dtype_(problem.input(0).dtype) {
        const TensorInfo left = problem.input(0);
        const TensorInfo right = problem.input(1);
        const TensorInfo output = problem.output(0);
        const int row = output.rank() - 2;
        const int column = output.rank() - 1;
        rows_ = output.shape[row];
        columns_ = output.shape[column];
        depth_ = left.shape[column];
        batches_ = Loop{output.shape, {left.strides, right.strides, output.strides}}.without({row, column}).coalesced();
        product_.left = factor_strides(left, row, column);
        product_.right = factor_strides(right, column, row);
        product_.output = {static_cast<u64>(output.strides[row]), static_cast<u64>(output.strides[column])};
        buffers_ = {operand(0), operand(1), Binding{}, operand(problem.input_count()), Binding{}};
        if (problem.has_input(2)) {
            buffers_[2] = operand(2);
            product_.bias_stride = problem.input(2).strides[0];
        } else if (rows_ > 1 && columns_ > 1 && product_.output.row < product_.output.column) {
            transpose();
        }
    }

    Recipe recipe() {
        const Tiling tiling = choose_tiling();
        const i64 chunk = choose_chunk(tiling);
        const i64 splits = ceil_divide(depth_, chunk);
        const i64 output_count = batches_.count() * rows_ * columns_;
        product_.rows = make_divisor(rows_);
        product_.columns = make_divisor(columns_);
        product_.depth = depth_;
        product_.chunk = chunk;
        product_.output_count = output_count;
        product_.row_tiles = make_divisor(ceil_divide(rows_, side * tiling.rows));
        product_.column_tiles = make_divisor(ceil_divide(columns_, side * tiling.columns));
        product_.splits = make_divisor(splits);

        const Addressing addressing(true, batches_.rank());
        Source source = addressing.source("matmul.cu").type("Element", dtype_).type("Sum", sum_type());
        source.constant("thread_rows", tiling.rows).constant("thread_columns", tiling.columns);
        source.constant("slice_depth", tiling.depth).macro("IS_SPLIT", splits > 1 ? "1" : "0");
        source.flag("left_runs_along_depth", product_.left.depth <= product_.left.outer);
        source.flag("right_runs_along_depth", product_.right.depth <= product_.right.outer);

        Recipe recipe;
        if (splits > 1) buffers_[4] = recipe.reserve(splits * output_count * sum_size());
        const Words batches = addressing.nest(batches_);
        for (i64 first = 0, count = tile_count(tiling) * splits; first < count; first += most_blocks) {
            recipe.launch(source, "matmul", std::min(count - first, most_blocks), buffers_, product_, first, batches);
        }
        if (splits == 1) return recipe;
        const Lines lines = share_lines({.count = output_count, .length = splits, .runs_along = false}, gpu_);
        recipe.launch(source, "matmul_join", blocks_for(lines), buffers_, product_, lines, batches);
        return recipe;
    }

private:
    /// Threads read along the smaller stride, and along the depth on a tie, so an axis of size 1 must not look smaller.
    static FactorStrides factor_strides(const TensorInfo& factor, int outer, int depth) {
        return {static_cast<u64>(factor.strides[factor.shape[outer] > 1 ? outer : depth]),
                static_cast<u64>(factor.strides[depth])};
    }

    /// Solves the transposed product instead, so that neighbouring threads write neighbouring elements.
    void transpose() {
        std::swap(rows_, columns_);
        std::swap(buffers_[0], buffers_[1]);
        std::swap(batches_.strides[0], batches_.strides[1]);
        std::swap(product_.left, product_.right);
        std::swap(product_.output.row, product_.output.column);
    }

    i64 sum_size() const { return size_of(dtype_) == 8 ? 8 : 4; }

    /// Unsigned for integers, which wrap.
    const char* sum_type() const {
        if (is_floating(dtype_)) return name_of(compute_type(dtype_));
        return sum_size() == 8 ? "u64" : "u32";
    }

    i64 tile_count(const Tiling& tiling) const {
        return batches_.count() * ceil_divide(rows_, side * tiling.rows) * ceil_divide(columns_, side * tiling.columns);
    }

    /// The largest tile that is not mostly padding and that leaves work for all multiprocessors.
    Tiling choose_tiling() const {
        const Tiling large{8, 8, 8};
        if (sum_size() == 4 && std::min(rows_, columns_) > 96 && tile_count(large) >= gpu_.multiprocessors * 3 / 2)
            return large;
        Tiling medium{rows_ > 2 * side ? 4 : 1, columns_ > 2 * side ? 4 : 1, 32};
        if (medium.rows == 4 && medium.columns == 4) medium.depth = 16;
        const bool has_work = tile_count(medium) * std::max<i64>(depth_ / 256, 1) >= gpu_.multiprocessors / 3;
        return has_work && medium.rows * medium.columns > 1 ? medium : Tiling{};
    }

    /// The depth that one block sums: all of it, unless there are too few tiles and enough slices to share out.
    i64 choose_chunk(const Tiling& tiling) const {
        const i64 slices = ceil_divide(depth_, tiling.depth);
        const i64 splits = std::min(4 * gpu_.multiprocessors / tile_count(tiling), slices / 8);
        return slices > 16 && splits > 1 ? ceil_divide(slices, splits) * tiling.depth : depth_;
    }

    Gpu gpu_;
    DType dtype_;
    i64 rows_;
    i64 columns_;
    i64 depth_;
    Loop batches_;
    Product product_{};
    /// The factors, the bias, the output and the partial sums.
    std::vector<Binding> buffers_;
};

}  // namespace

std::optional<Recipe> plan_matmul(const Problem& problem, const Gpu& gpu) {
    if (std::optional<Recipe> recipe = if_within_limits(plan_product(problem, gpu), gpu)) return recipe;
    return MatmulPlanner(problem, gpu).recipe();
}

}  // namespace tenon::cuda_custom
