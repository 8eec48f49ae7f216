// A `gather` of whole dense rows, as in an embedding or in a graph's messages. The addresses of many are found first,
// so that their cache misses overlap. Very long rows are left to the general kernel, whose threads can share one.
#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"
#include "simd/block_copy.hpp"

namespace tenon::onednn {
namespace {

enum { table_operand, index_operand, list_operand };

constexpr std::int64_t shortest_row_bytes = 16;
constexpr std::int64_t longest_row_bytes = 16 << 10;
constexpr std::int64_t most_group_rows = 256;

class RowsPlan : public Plan {
public:
    /// `rows` has one iteration for each row.
    RowsPlan(const Problem& problem, Loop rows, std::int64_t row_bytes)
        : groups_(std::move(rows)),
          rows_(groups_.shape.back()),
          row_bytes_(row_bytes),
          element_size_(static_cast<std::int64_t>(size_of(problem.output(0).dtype))),
          size_(problem.input(0).shape[problem.integer("axis")]),
          stride_(problem.input(0).strides[problem.integer("axis")]),
          wraps_(problem.integer("wrap") != 0),
          threads_(threads_for(static_cast<double>(groups_.count() * (2 * row_bytes + 64)), problem.thread_count())),
          group_rows_(std::min(most_group_rows, divide_up(rows_, threads_))) {
        for (int operand = 0; operand < 3; ++operand) steps_[operand] = groups_.strides[operand].back();
        tile_axis(groups_, groups_.rank() - 1, group_rows_);
    }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            const Range range = share(groups_.count(), part, threads_);
            Cursor<3> cursor(groups_, range.begin);
            for (std::int64_t left = range.size(); left > 0; --left, cursor.advance()) gather_group(launch, cursor);
        });
    }

private:
    void gather_group(const Launch& launch, const Cursor<3>& cursor) const {
        const std::int64_t count = std::min(group_rows_, rows_ - cursor.inner_coordinate(0) * group_rows_);
        const std::byte* table = launch.input<std::byte>(0) + cursor.offset(table_operand) * element_size_;
        const std::int64_t* index = launch.input<std::int64_t>(1) + cursor.offset(index_operand);
        const void* rows[most_group_rows];
        for (std::int64_t at = 0; at < count; ++at) {
            const std::int64_t row = checked_index(index[at * steps_[index_operand]], size_, wraps_);
            rows[at] = table + (at * steps_[table_operand] + row * stride_) * element_size_;
        }
        collect_rows(launch.output<std::byte>(0) + cursor.offset(list_operand) * element_size_,
                     steps_[list_operand] * element_size_, {rows, rows + count}, row_bytes_);
    }

    /// A group is `group_rows_` of the `rows_` along the innermost axis, which has these `steps_`.
    Loop groups_;
    std::int64_t rows_;
    std::int64_t steps_[3];
    std::int64_t row_bytes_;
    std::int64_t element_size_;
    /// Of the indexed axis.
    std::int64_t size_;
    std::int64_t stride_;
    bool wraps_;
    int threads_;
    std::int64_t group_rows_;
};

}  // namespace

std::unique_ptr<Plan> prepare_gather_rows(const Problem& problem) {
    const TensorInfo table = problem.input(0), index = problem.input(1), output = problem.output(0);
    Loop loop{index.shape, {table.strides, index.strides, output.strides}};
    loop.strides[table_operand][problem.integer("axis")] = 0;
    loop = loop.ordered_by(list_operand).coalesced();
    const auto row_bytes = static_cast<std::int64_t>(loop.shape.back() * size_of(output.dtype));
    if (loop.rank() < 2 || loop.strides[table_operand].back() != 1 || loop.strides[index_operand].back() != 0 ||
        loop.strides[list_operand].back() != 1 || row_bytes < shortest_row_bytes || row_bytes > longest_row_bytes)
        return nullptr;
    return std::make_unique<RowsPlan>(problem, loop.without({loop.rank() - 1}), row_bytes);
}

}  // namespace tenon::onednn
