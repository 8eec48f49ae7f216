// One call of an op with its right results, and its form as JSON, which docs/kit/differential-testing.md defines.
#pragma once

#include <tenon/core/attributes.hpp>
#include "comparison.hpp"

namespace tenon::differential {

/// The value of an argument. Tensors are on the CPU, and may share a storage.
struct Argument {
    enum class Kind { none, boolean, integer, real, text, tensor, list };

    Argument();
    Argument(bool value);
    Argument(int value);
    Argument(std::int64_t value);
    Argument(double value);
    Argument(const char* value);
    Argument(std::string value);
    Argument(const Shape& values);
    Argument(std::vector<Argument> values);
    /// An immediate becomes a number, and an undefined array none.
    Argument(const Array& value);

    Argument(const Argument& other);
    Argument& operator=(const Argument& other);
    ~Argument();

    Kind kind = Kind::none;
    /// Also holds a boolean.
    std::int64_t integer = 0;
    double real = 0;
    std::string text;
    Array tensor;
    std::vector<Argument> items;
};

/// An argument with its name.
struct NamedArgument {
    std::string name;
    Argument value;
};

/// A result, labelled with its place in a case file: "outputs/0", "grads/input", "updated/running_mean".
/// Its bounds are empty if the case's `rtol` and `atol` apply instead.
struct Expectation {
    std::string label;
    Estimate estimate;
};

/// The op of a case that applies a registered Op directly is this and the Op's name.
inline constexpr std::string_view internal_prefix = "internal.";

/// One call of an op.
struct Case {
    std::string op;
    std::vector<NamedArgument> args;
    /// The tensors whose gradients are wanted: "input", "tensors/1".
    std::vector<std::string> differentiated;
    /// One for each output; undefined for one that gets none.
    std::vector<Array> output_grads;
    std::vector<Expectation> expected;
    std::optional<double> rtol;
    std::optional<double> atol;
    /// Whether the call must throw.
    bool raises = false;
    bool tf32 = false;
    /// Whether it runs with guard bytes around its memory. Files do not store this.
    bool guarded = true;
    /// For whoever reads the file.
    std::string note;
};

/// The arguments of an internal op's case. `operands` are on the CPU: its inputs, then its destinations.
std::vector<NamedArgument> internal_arguments(const std::vector<Array>& operands, std::size_t input_count,
                                              const Attributes& attributes);

/// Throws an Error that names the field at fault, unless the file is a well-formed case.
Case read_case(const std::string& path);

/// Writes a case file, and creates its folder if need be.
void write_case(const Case& call, const std::string& path);

}  // namespace tenon::differential
