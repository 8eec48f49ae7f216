#include "initial_values.hpp"

#include <tenon/ops/create.hpp>
#include <tenon/ops/random.hpp>

#include <cmath>

namespace tenon {
namespace {

const nn::InitOptions defaults;
thread_local const nn::InitOptions* current = &defaults;

Tensor skipped(const Shape& shape) {
    const TensorOptions options{.dtype = current->dtype, .device = current->device};
    return current->shapes_only ? full({}, NAN, options).expand(shape) : full(shape, NAN, options);
}

}  // namespace

nn::InitScope::InitScope(const InitOptions& options)
    : options_{options.dtype ? options.dtype : current->dtype, options.device ? options.device : current->device,
               options.skip || options.shapes_only || current->skip, options.shapes_only || current->shapes_only},
      outer_(current) {
    if (options.dtype && !is_floating(*options.dtype))
        fail("parameters must be floating, and cannot be ", *options.dtype);
    current = &options_;
}

nn::InitScope::~InitScope() {
    current = outer_;
}

namespace internal {

bool skips_init() {
    return current->skip;
}

Tensor placed(const Tensor& tensor) {
    const Tensor converted = current->dtype && is_floating(tensor.dtype()) ? tensor.to(*current->dtype) : tensor;
    return current->device ? converted.to(*current->device) : converted;
}

Tensor initial_normal(const Shape& shape) {
    return skips_init() ? skipped(shape) : randn(shape, {.device = current->device});
}

Tensor initial_uniform(const Shape& shape, double bound) {
    return skips_init() ? skipped(shape) : uniform(-bound, bound, shape, {.device = current->device});
}

Tensor initial_values(const Shape& shape, std::int64_t fan_in) {
    return initial_uniform(shape, fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0);
}

}  // namespace internal
}  // namespace tenon
