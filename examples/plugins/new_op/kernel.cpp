// A CPU kernel for the new op, which needs no intermediate. A plugin knows the op by its name alone.
#include <tenon/plugin/plugin.hpp>

using namespace tenon::plugin;
using tenon::DType;

namespace {

template <class Real>
class SquaredDistances : public Plan {
public:
    explicit SquaredDistances(const Problem& problem)
        : a_(problem.input(0)), b_(problem.input(1)), result_(problem.output(0)) {}

    void run(const Launch& launch) const override {
        for (std::int64_t row = 0; row < result_.shape[0]; ++row) {
            for (std::int64_t column = 0; column < result_.shape[1]; ++column) {
                launch.output<Real>(0)[row * result_.strides[0] + column * result_.strides[1]] = between(
                    launch.input<Real>(0) + row * a_.strides[0], launch.input<Real>(1) + column * b_.strides[0]);
            }
        }
    }

private:
    Real between(const Real* first, const Real* second) const {
        double total = 0;
        for (std::int64_t at = 0; at < a_.shape[1]; ++at) {
            const double difference = first[at * a_.strides[1]] - second[at * b_.strides[1]];
            total += difference * difference;
        }
        return static_cast<Real>(total);
    }

    TensorInfo a_;
    TensorInfo b_;
    TensorInfo result_;
};

std::unique_ptr<Plan> prepare(const Problem& problem) {
    if (problem.input(0).dtype == DType::f32) return std::make_unique<SquaredDistances<float>>(problem);
    return std::make_unique<SquaredDistances<double>>(problem);
}

}  // namespace

TENON_PLUGIN("distances", "1.0", plugin) {
    plugin.add(
        Kernel{.op = "example.squared_distances", .dtypes = dtype_mask({DType::f32, DType::f64}), .prepare = prepare});
}
