#include "matrix_plan.hpp"

#include <limits>

#include "runtime/neighbours.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

constexpr int most_operands = 4;

/// What a call costs besides its arithmetic, in operations.
constexpr double call_cost = 2000;

/// OpenBLAS's threads spin for each other at every step. Where other work wants the cores too, that makes a matrix of
/// half this side a hundred times slower than one thread does.
constexpr lapack::Int least_shared_side = 1024;

}  // namespace

MatrixPlan::MatrixPlan(const Problem& problem, double passes) : is_repeatable_(problem.requires_determinism()) {
    const std::vector<TensorInfo> operands = problem.operands();
    const int batch_rank = operands[0].rank() - 2;
    batch_.shape.assign(operands[0].shape.begin(), operands[0].shape.end() - 2);
    std::int64_t widest = 0;
    for (const TensorInfo& each : operands) {
        Part part{nullptr, 1, 1, {0, 1}, block_copier(size_of(each.dtype))};
        if (each.rank() > batch_rank) {
            part.columns = each.shape.back();
            part.steps.column = each.strides.back();
        }
        if (each.rank() > batch_rank + 1) {
            part.rows = each.shape[batch_rank];
            part.steps.row = each.strides[batch_rank];
        }
        operands_.push_back(part);
        widest = std::max(widest, part.rows * part.columns);
        Dims& strides = batch_.strides.emplace_back(each.strides.begin(), each.strides.begin() + batch_rank);
        for (std::int64_t& stride : strides) stride *= static_cast<std::int64_t>(size_of(each.dtype));
    }
    batch_ = batch_.coalesced();
    rows_ = operands_[0].rows;
    columns_ = operands_[0].columns;

    const double cost = call_cost + passes * static_cast<double>(widest) * std::min(rows_, columns_);
    const int threads = threads_for(cost * static_cast<double>(batch_.count()), problem.thread_count());
    if (std::min(rows_, columns_) >= least_shared_side && 2 * batch_.count() <= threads) {
        library_threads_ = threads;
    } else if (batch_.count() > 1) {
        parts_ = threads;
    }
}

void MatrixPlan::run(const Launch& launch) const {
    if (library_threads_ > 1) yield_if_crowded();
    const bool works_alone = library_threads_ == 1 || (!is_repeatable_ && is_crowded());
    parallel(parts_, [&](int part) {
        const LibraryThreads threads(works_alone ? 1 : library_threads_);
        const Range range = share(batch_.count(), part, parts_);
        Part operands[most_operands];
        std::copy(operands_.begin(), operands_.end(), operands);
        Cursor<most_operands> cursor(batch_, range.begin);
        for (std::int64_t left = range.size(); left > 0; --left, cursor.advance()) {
            for (int at = 0; at < std::ssize(operands_); ++at)
                operands[at].data = launch.operand(at) + cursor.offset(at);
            run_matrix(operands, launch.workspace() + part * scratch_bytes_);
        }
    });
}

bool fits_lapack(const Problem& problem) {
    const TensorInfo a = problem.input(0);
    const std::int64_t rows = a.shape[a.rank() - 2], columns = a.shape.back(), count = a.numel() / (rows * columns);
    const std::int64_t side = std::min(rows, columns);
    std::int64_t most = problem.op() == "svd" || problem.op() == "eigh" ? 5 * side * side : 0;
    for (const TensorInfo& operand : problem.operands()) most = std::max(most, operand.numel() / count);
    if (problem.op() == "solve_triangular") most = std::max({most, a.strides[a.rank() - 2], a.strides.back()});
    return most <= std::numeric_limits<lapack::Int>::max();
}

}  // namespace tenon::onednn
