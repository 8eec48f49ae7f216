// `matmul` of [..., rows, depth] and [..., depth, columns] with any strides, as one dot product after another.
#include <tenon/plugin/loop.hpp>

#include <utility>

#include "kernels.hpp"

using namespace tenon::plugin;

namespace {

class PlainProduct : public Plan {
public:
    /// The problem lives only during this call, so the plan copies what it needs.
    explicit PlainProduct(const Problem& problem) {
        TensorInfo left = problem.input(0), right = problem.input(1);
        const TensorInfo result = problem.output(0);
        const int last = result.rank() - 1;
        depth_ = left.shape[last];
        // Along a row of the result, the left factor stays where it is. Along a column, the right one does.
        left_step_ = std::exchange(left.strides[last], 0);
        right_step_ = std::exchange(right.strides[last - 1], 0);
        elements_ = Loop{result.shape, {left.strides, right.strides, result.strides}};
    }

    /// Several threads may call it at once, so it changes nothing but the output.
    void run(const Launch& launch) const override {
        float* result = launch.output<float>(0);
        for (std::int64_t element = 0, count = elements_.count(); element < count; ++element) {
            const float* left = launch.input<float>(0) + elements_.offset(0, element);
            const float* right = launch.input<float>(1) + elements_.offset(1, element);
            float sum = 0;
            for (std::int64_t term = 0; term < depth_; ++term)
                sum += left[term * left_step_] * right[term * right_step_];
            result[elements_.offset(2, element)] = sum;
        }
    }

private:
    Loop elements_;
    std::int64_t depth_ = 0;
    std::int64_t left_step_ = 0;
    std::int64_t right_step_ = 0;
};

}  // namespace

std::unique_ptr<Plan> prepare_plain(const Problem& problem) {
    return std::make_unique<PlainProduct>(problem);
}
