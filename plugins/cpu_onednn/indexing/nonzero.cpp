// `nonzero`. The columns of each stretch of a row are collected without a branch, which a random mask would mispredict.
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

class NonzeroPlan : public Plan {
public:
    explicit NonzeroPlan(const Problem& problem)
        : shape_(problem.input(0).shape), flags_(problem.input(0).numel()), rows_(problem.output(0).shape[0]) {}

    void run(const Launch& launch) const override {
        constexpr std::int64_t stretch = 1024;
        const std::int64_t rank = std::ssize(shape_), width = shape_.back();
        const bool* const flags = launch.input<bool>(0);
        std::int64_t* next = launch.output<std::int64_t>(0);
        std::int64_t rows_left = rows_;
        Dims row(rank - 1);
        for (const bool* line = flags; line != flags + flags_; line += width) {
            for (std::int64_t start = 0; start < width; start += stretch) {
                std::int64_t columns[stretch], found = 0;
                for (std::int64_t at = start; at < std::min(start + stretch, width); ++at) {
                    columns[found] = at;
                    found += line[at] ? 1 : 0;
                }
                found = std::min(found, rows_left);
                for (std::int64_t axis = 0; axis < rank - 1; ++axis) {
                    for (std::int64_t at = 0; at < found; ++at) next[at * rank + axis] = row[axis];
                }
                for (std::int64_t at = 0; at < found; ++at) next[at * rank + rank - 1] = columns[at];
                next += found * rank;
                rows_left -= found;
            }
            for (std::size_t axis = row.size(); axis-- > 0 && ++row[axis] == shape_[axis];) row[axis] = 0;
        }
    }

private:
    Dims shape_;
    std::int64_t flags_;
    std::int64_t rows_;
};

}  // namespace

std::unique_ptr<Plan> prepare_nonzero(const Problem& problem) {
    if (!problem.input(0).is_contiguous() || !problem.output(0).is_contiguous()) return nullptr;
    return std::make_unique<NonzeroPlan>(problem);
}

}  // namespace tenon::onednn
