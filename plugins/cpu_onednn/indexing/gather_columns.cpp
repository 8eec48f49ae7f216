// A `gather` whose rows all have the same indices, as in padding or selecting columns. They are checked once,
// and where they count up or down the elements move as vectors. It is bound by memory.
#include <span>

#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"
#include "simd/block_copy.hpp"

namespace tenon::onednn {
namespace {

constexpr std::int64_t least_rows = 8;

/// Stretches that are shorter than this on average are not worth telling apart.
constexpr std::int64_t least_stretch = 8;

/// Rows are taken in groups of about this many elements, which stay in the cache while the stretches take turns.
constexpr std::int64_t group_elements = 2048;

/// Neighbouring columns of the table, in one direction.
struct Stretch {
    std::int64_t first;
    std::int64_t length;
    bool descends;
};

template <class T>
class ColumnsPlan : public Plan {
public:
    /// `rows` is over the table and the output, which are both dense along the axis.
    ColumnsPlan(const Problem& problem, Loop rows)
        : groups_(std::move(rows)),
          rows_(groups_.shape.back()),
          from_step_(groups_.strides[0].back()),
          to_step_(groups_.strides[1].back()),
          size_(problem.input(0).shape[problem.integer("axis")]),
          count_(problem.input(1).shape[problem.integer("axis")]),
          index_step_(problem.input(1).strides[problem.integer("axis")]),
          wraps_(problem.integer("wrap") != 0),
          threads_(
              threads_for(2.0 * sizeof(T) * static_cast<double>(problem.output(0).numel()), problem.thread_count())) {
        group_rows_ = std::min(divide_up(group_elements, count_), divide_up(rows_, threads_));
        tile_axis(groups_, groups_.rank() - 1, group_rows_);
    }

    std::size_t workspace_size() const override {
        return count_ * sizeof(std::int64_t) + (count_ / least_stretch + 1) * sizeof(Stretch);
    }

    void run(const Launch& launch) const override {
        auto* columns = launch.workspace<std::int64_t>();
        for (std::int64_t at = 0; at < count_; ++at)
            columns[at] = checked_index(launch.input<std::int64_t>(1)[at * index_step_], size_, wraps_);
        const std::span<const Stretch> stretches =
            find_stretches(columns, reinterpret_cast<Stretch*>(columns + count_));
        parallel(threads_, [&](int part) {
            const Range range = share(groups_.count(), part, threads_);
            Cursor<2> cursor(groups_, range.begin);
            for (std::int64_t left = range.size(); left > 0; --left, cursor.advance()) {
                const T* from = launch.input<T>(0) + cursor.offset(0);
                T* to = launch.output<T>(0) + cursor.offset(1);
                const std::int64_t rows = std::min(group_rows_, rows_ - cursor.inner_coordinate(0) * group_rows_);
                stretches.empty() ? pick(from, {columns, columns + count_}, to, rows) : copy(from, stretches, to, rows);
            }
        });
    }

private:
    /// None if there are too many.
    std::span<const Stretch> find_stretches(const std::int64_t* columns, Stretch* stretches) const {
        Stretch* next = stretches;
        for (std::int64_t at = 0; at < count_; at += next++->length) {
            if (next - stretches > count_ / least_stretch) return {};
            *next = {columns[at], 1, at + 1 < count_ && columns[at + 1] < columns[at]};
            const std::int64_t step = next->descends ? -1 : 1;
            while (at + next->length < count_ && columns[at + next->length] == next->first + step * next->length)
                ++next->length;
        }
        return {stretches, next};
    }

    void pick(const T* from, std::span<const std::int64_t> columns, T* to, std::int64_t rows) const {
        for (; rows > 0; --rows, from += from_step_, to += to_step_) {
            T* next = to;
#pragma GCC unroll 4
            for (const std::int64_t column : columns) *next++ = from[column];
        }
    }

    void copy(const T* from, std::span<const Stretch> stretches, T* to, std::int64_t rows) const {
        for (const Stretch& stretch : stretches) {
            const auto [first, length, descends] = stretch;
            if (rows > 1 || (descends && length >= least_stretch)) {
                copy_(to, {to_step_, 1}, from + first, {from_step_, descends ? -1 : 1}, rows, length);
            } else if (descends || length == 1) {
                std::reverse_copy(from + first - (length - 1), from + first + 1, to);
            } else {
                std::copy_n(from + first, length, to);
            }
            to += stretch.length;
        }
    }

    /// A group is `group_rows_` of the `rows_` along the innermost other axis.
    Loop groups_;
    std::int64_t rows_;
    std::int64_t group_rows_;
    std::int64_t from_step_;
    std::int64_t to_step_;
    CopyBlock copy_ = block_copier(sizeof(T));
    std::int64_t size_;
    std::int64_t count_;
    std::int64_t index_step_;
    bool wraps_;
    int threads_;
};

}  // namespace

std::unique_ptr<Plan> prepare_gather_columns(const Problem& problem) {
    const std::int64_t axis = problem.integer("axis");
    const TensorInfo table = problem.input(0), index = problem.input(1), output = problem.output(0);
    const Loop shared = Loop{index.shape, {index.strides}}.without({axis}).coalesced();
    if (shared.strides[0] != Dims{0} || shared.count() < least_rows || index.shape[axis] < 2 ||
        table.strides[axis] != 1 || output.strides[axis] != 1) {
        return nullptr;
    }
    const Loop rows = Loop{index.shape, {table.strides, output.strides}}.without({axis}).ordered_by(1).coalesced();
    switch (size_of(table.dtype)) {
        case 1: return std::make_unique<ColumnsPlan<std::uint8_t>>(problem, rows);
        case 2: return std::make_unique<ColumnsPlan<std::uint16_t>>(problem, rows);
        case 4: return std::make_unique<ColumnsPlan<std::uint32_t>>(problem, rows);
        default: return std::make_unique<ColumnsPlan<std::uint64_t>>(problem, rows);
    }
}

}  // namespace tenon::onednn
