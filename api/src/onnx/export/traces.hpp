// The traces of a function at several sizes, seen as one.
#pragma once

#include <tenon/trace.hpp>

#include "size.hpp"

namespace tenon::onnx {

/// An operand in all traces. Strides and the offset are in elements.
struct View {
    enum class Kind { absent, immediate, stored };

    Kind kind = Kind::absent;
    DType dtype = DType::f32;
    Sizes shape = {};
    Sizes strides = {};
    Size offset = {};
    std::size_t buffer = 0;
    /// How many elements the whole buffer has.
    Size room = {};
    /// Those of an immediate.
    Size bits = {};

    explicit operator bool() const { return kind != Kind::absent; }
    std::int64_t rank() const { return std::ssize(shape); }
};

struct TracedOp {
    std::string_view name;
    std::array<Attributes, trace_count> attributes;
    std::vector<View> inputs;
    std::vector<View> outputs;

    /// An attribute that has to be the same at all sizes.
    const Shape& fixed(std::string_view attribute) const;
    std::int64_t integer(std::string_view attribute) const { return fixed(attribute)[0]; }
    double fixed_real(std::string_view attribute) const;

    /// One that need not be.
    Size size(std::string_view attribute, std::size_t position = 0) const;
    /// The bits of a real one.
    Size real(std::string_view attribute) const;

    const View& input(std::size_t index) const;
};

/// What an error calls an op.
std::string_view in_words(std::string_view op);

struct Traces {
    std::vector<View> arguments;
    /// Those on which the results depend.
    std::vector<TracedOp> ops;
    std::vector<View> results;
    /// By the buffers' numbers.
    std::vector<std::shared_ptr<Storage>> captured;
};

using Recordings = std::array<internal::RecordedOps, trace_count>;

/// Throws if the ops differ between them.
Traces join_traces(const Recordings& all);

}  // namespace tenon::onnx
