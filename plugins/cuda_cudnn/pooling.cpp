// Average pooling and its gradient through cuDNN's fixed-function calls.
//
// Max pooling is left to other plugins, because cuDNN is wrong for a window of -inf and `prepare` cannot decline by
// value: in every dtype the result is the lowest finite number, and some backward kernels drop the gradient. The graph
// API has only engines that are compiled at run time, and they gave wrong values too.
#include <algorithm>

#include "kernels.hpp"
#include "runtime/image.hpp"
#include "runtime/timing.hpp"

namespace tenon::cudnn {
namespace {

using PoolingDescriptor = Owned<cudnnPoolingDescriptor_t, cudnnDestroyPoolingDescriptor>;

/// The forward pooling that a problem computes or differentiates.
struct Pooling {
    TensorInfo x;
    TensorInfo y;
    Dims window;
    Dims stride;
    Dims padding;

    Pooling(const Problem& problem, const TensorInfo& x_info, const TensorInfo& y_info)
        : x(as_image(x_info)),
          y(as_image(y_info)),
          window(spatial_attribute(problem, "window", 1)),
          stride(spatial_attribute(problem, "stride", 1)),
          padding(spatial_attribute(problem, "padding", 0)) {}

    bool is_padded() const { return std::ranges::max(padding) > 0; }

    /// Whether ceil mode has added a window that reaches beyond the padded image.
    bool overhangs() const {
        for (int axis = 0; axis < x.rank() - 2; ++axis) {
            const std::int64_t end = (y.shape[axis + 2] - 1) * stride[axis] + window[axis];
            if (end > x.shape[axis + 2] + 2 * padding[axis]) return true;
        }
        return false;
    }
};

cudnnPoolingMode_t mode_of(const Problem& problem, const Pooling& pooling) {
    if (problem.integer("count_include_pad") == 0 || !pooling.is_padded()) {
        return CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
    }
    require(!pooling.overhangs(), "cuDNN would count what overhangs the padding as padding");
    return CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
}

class PoolBase : public Plan {
public:
    PoolBase(const Problem& problem, const Pooling& pooling)
        : libraries_(Libraries::of(problem)),
          dtype_(pooling.x.dtype),
          x_(describe(pooling.x)),
          y_(describe(pooling.y)) {
        require_aligned(problem);
        require_fits_grid(std::ranges::max(pooling.x.shape), "samples, channels or pixels along an axis");
        check(cudnnSetPoolingNdDescriptor(pooling_.get(), mode_of(problem, pooling), CUDNN_PROPAGATE_NAN,
                                          pooling.x.rank() - 2, narrowed(pooling.window).data(),
                                          narrowed(pooling.padding).data(), narrowed(pooling.stride).data()),
              "cudnnSetPoolingNdDescriptor");
        libraries_.cudnn();  // makes the handle, which `run` must not
    }

protected:
    Libraries& libraries_;
    DType dtype_;
    TensorDescriptor x_;
    TensorDescriptor y_;
    PoolingDescriptor pooling_ =
        create<PoolingDescriptor>(cudnnCreatePoolingDescriptor, "cudnnCreatePoolingDescriptor");
};

class Pool : public PoolBase {
public:
    using PoolBase::PoolBase;

    void run(const Launch& launch) const override {
        const CudnnLease cudnn = libraries_.cudnn(launch.stream());
        check(cudnnPoolingForward(cudnn.handle, pooling_.get(), one(dtype_), x_.get(), launch.input(0), zero(),
                                  y_.get(), launch.output(0)),
              "cudnnPoolingForward");
    }
};

class PoolBackward : public PoolBase {
public:
    using PoolBase::PoolBase;

    void run(const Launch& launch) const override {
        // An average's gradient depends on neither x nor y, so their gradients stand in for them.
        const std::byte* grad_y = launch.input(0);
        std::byte* grad_x = launch.output(0);
        const CudnnLease cudnn = libraries_.cudnn(launch.stream());
        check(cudnnPoolingBackward(cudnn.handle, pooling_.get(), one(dtype_), y_.get(), grad_y, y_.get(), grad_y,
                                   x_.get(), grad_x, zero(), x_.get(), grad_x),
              "cudnnPoolingBackward");
    }
};

}  // namespace

std::unique_ptr<Plan> prepare_avg_pool(const Problem& problem) {
    const Pooling pooling(problem, problem.input(0), problem.output(0));
    return rehearsed(problem, std::make_unique<Pool>(problem, pooling));
}

std::unique_ptr<Plan> prepare_avg_pool_backward(const Problem& problem) {
    const Pooling pooling(problem, problem.output(0), problem.input(0));
    return rehearsed(problem, std::make_unique<PoolBackward>(problem, pooling));
}

}  // namespace tenon::cudnn
