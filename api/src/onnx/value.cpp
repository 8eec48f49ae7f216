#include "value.hpp"

#include <tenon/compile.hpp>

namespace tenon::onnx {

Tensor Known::on(Device device) const {
    if (device.is_cpu()) return values_;
    const std::scoped_lock lock(mutex_);
    if (!moved_.defined() || moved_.device() != device) internal::run_unrecorded([&] { moved_ = values_.to(device); });
    return moved_;
}

Shape Known::integers() const {
    const std::scoped_lock lock(mutex_);
    if (!integers_) internal::run_unrecorded([&] { integers_ = values_.to_vector<std::int64_t>(); });
    return integers_.value_or(Shape());
}

std::vector<double> Known::reals() const {
    const std::scoped_lock lock(mutex_);
    if (!reals_) internal::run_unrecorded([&] { reals_ = values_.to_vector<double>(); });
    return reals_.value_or(std::vector<double>());
}

Tensor Value::on(Device device) const {
    return known ? known->on(device) : anywhere();
}

const Tensor& Value::anywhere() const {
    if (known) return known->values();
    if (!tensor.defined()) fail("it needs a tensor, but has ", sequence ? "a sequence" : "no value");
    return tensor;
}

}  // namespace tenon::onnx
