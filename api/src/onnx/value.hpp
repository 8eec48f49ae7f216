// What passes between the nodes of a model.
#pragma once

#include <tenon/tensor.hpp>

#include <mutex>

namespace tenon::onnx {

/// A tensor that follows from constants and shapes alone. It is computed on the CPU, at once and outside any recording,
/// so sizes and axes can be read from it while a function is compiled or traced. It never changes.
class Known {
public:
    explicit Known(Tensor values) : values_(std::move(values)) {}

    const Tensor& values() const { return values_; }

    /// Each of these is worked out once.
    Tensor on(Device device) const;
    Shape integers() const;
    std::vector<double> reals() const;

private:
    Tensor values_;
    mutable std::mutex mutex_;
    mutable Tensor moved_;
    mutable std::optional<Shape> integers_;
    mutable std::optional<std::vector<double>> reals_;
};

/// One of the three, or none for an optional value that is not there.
struct Value {
    Tensor tensor = {};
    std::shared_ptr<const Known> known = {};
    std::shared_ptr<const Tensors> sequence = {};

    static Value known_as(const Tensor& values) { return {.known = std::make_shared<Known>(values)}; }

    bool is_present() const { return tensor.defined() || known || sequence; }

    /// Throws unless it is a tensor.
    Tensor on(Device device) const;

    /// The tensor wherever it is, for its dtype and shape.
    const Tensor& anywhere() const;
};

using Values = std::vector<Value>;

}  // namespace tenon::onnx
