// Traces a function, and runs it, at other sizes of its dynamic axes than those of its examples.
#pragma once

#include <map>

#include "traces.hpp"

namespace tenon::onnx {

/// An axis of one of the examples.
struct NamedAxis {
    std::size_t input;
    std::int64_t axis;
    std::string name;
};

using AxisSizes = std::map<std::string, std::int64_t>;

class Prober {
public:
    /// It keeps references to all three.
    Prober(const std::function<Tensors(const Tensors&)>& function, const Tensors& examples,
           const std::vector<NamedAxis>& axes);

    /// Those of the examples.
    const AxisSizes& given() const { return given_; }

    /// Sizes near those, at which the function can be traced. Throws if an axis has too few.
    std::array<AxisSizes, sample_count> samples() const;

    internal::RecordedOps record(const AxisSizes& sizes) const;

    /// The examples, cut or repeated to these sizes, and with noise on them, since they are often zeros.
    Tensors inputs(const AxisSizes& sizes) const;

private:
    std::vector<std::int64_t> sizes_for(const std::string& name, std::int64_t n) const;

    const std::function<Tensors(const Tensors&)>& function_;
    const Tensors& examples_;
    const std::vector<NamedAxis>& axes_;
    AxisSizes given_;
};

}  // namespace tenon::onnx
