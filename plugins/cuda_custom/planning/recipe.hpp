// What a kernel will do for one problem, as plain data. Making it needs no driver and no GPU.
#pragma once

#include <tenon/plugin/kernel.hpp>

#include <functional>
#include <optional>

#include "parameters.hpp"

namespace tenon::cuda_custom {

using namespace plugin;

/// What planning needs to know of a device.
struct Gpu {
    i64 multiprocessors = 1;
    i64 threads_per_multiprocessor = block_size;
    /// The compute capability as a number, such as 90.
    int architecture = 0;
    /// The most shared memory that one block can have, static and dynamic together.
    std::size_t shared_bytes = 48 << 10;
    /// The CUDA release of the compiler as a number, such as 12010 for 12.1.
    int compiler_version = 12000;

    /// The threads that fill it.
    i64 threads() const { return multiprocessors * threads_per_multiprocessor; }

    /// The most bytes in a kernel's parameters.
    i64 parameter_bytes() const { return compiler_version >= 12010 ? 32'764 : 4096; }

    /// A cluster lies within one of at most 8 groups of multiprocessors. Only on a large Hopper is one sure to have 16.
    i64 largest_cluster() const {
        return architecture < 90 ? 1 : architecture == 90 && multiprocessors >= 114 ? 16 : 8;
    }
};

/// The largest grid.
constexpr i64 most_blocks = 0x7fffffff;

/// Where a run gets one 8-byte word of a kernel's first parameter.
struct Binding {
    enum class Kind { null, operand, immediate, workspace, errors };

    Kind kind = Kind::null;
    /// An operand's number, counting the inputs and then the outputs, or an offset into the workspace.
    std::size_t value = 0;
};

constexpr Binding error_record{Binding::Kind::errors};

/// The address of an operand.
constexpr Binding operand(std::size_t number) {
    return {Binding::Kind::operand, number};
}

/// Null for an operand that is left out.
inline Binding input_or_null(const Problem& problem, int at) {
    return problem.has_input(at) ? operand(at) : Binding{};
}

inline Binding output_or_null(const Problem& problem, int at) {
    return problem.has_output(at) ? operand(problem.input_count() + at) : Binding{};
}

/// The addresses of operands 0 to `count` - 1.
inline std::vector<Binding> first_operands(std::size_t count) {
    std::vector<Binding> bindings;
    while (bindings.size() < count) bindings.push_back(operand(bindings.size()));
    return bindings;
}

/// The bytes of a kernel parameter.
using Words = std::vector<u64>;

template <class Parameter>
Words words_of(const Parameter& parameter) {
    if constexpr (std::is_same_v<Parameter, Words>) {
        return parameter;
    } else {
        static_assert(std::is_trivially_copyable_v<Parameter> && sizeof(Parameter) % sizeof(u64) == 0);
        Words words(sizeof parameter / sizeof(u64));
        std::memcpy(words.data(), &parameter, sizeof parameter);
        return words;
    }
}

/// Numbers as source text, in braces.
inline std::string initializer_of(std::initializer_list<i64> numbers) {
    std::string text = "{";
    for (const i64 number : numbers) text.append(std::to_string(number)).append(", ");
    return text + "}";
}

/// One kernel file, after the definitions that specialise it.
class Source {
public:
    explicit Source(const char* file) : file_(file) {}

    Source& type(const std::string& name, const std::string& value) {
        return add("using " + name + " = " + value + ";");
    }
    Source& type(const std::string& name, DType dtype) { return type(name, name_of(dtype)); }
    Source& constant(const std::string& name, const std::string& value) {
        return add("constexpr auto " + name + " = " + value + ";");
    }
    Source& constant(const std::string& name, i64 value) { return constant(name, std::to_string(value)); }
    Source& flag(const std::string& name, bool value) { return constant(name, value ? "true" : "false"); }
    Source& macro(const std::string& name, const std::string& value) { return add("#define " + name + " " + value); }
    Source& function(const std::string& head, const std::string& body) {
        return add("inline " + head + " { " + body + " }");
    }

    std::string text() const { return "#include \"elements.cuh\"\n" + definitions_ + "#include \"" + file_ + "\"\n"; }

private:
    Source& add(const std::string& line) {
        definitions_.append(line).append("\n");
        return *this;
    }

    const char* file_;
    std::string definitions_;
};

/// A tensor as Hopper's copy engine (TMA) sees it: in boxes, with zeros beyond its ends. The innermost axis comes
/// first.
struct TensorView {
    /// Aligned to 16 bytes.
    Binding address;
    DType dtype = DType::f32;
    Dims shape;
    /// In elements. The first is 1, and the others are multiples of 16 bytes.
    Dims strides;
    /// At most 256 along each axis.
    Dims box;
    /// 32, 64 or 128 if the box's lines are that long and are swizzled in shared memory, else 0.
    int swizzle_bytes = 0;
    /// Whether f32 is rounded to TF32 on its way to shared memory.
    bool rounds_to_tf32 = false;
    /// If given, how far apart the elements of a box lie along each axis: at most 8, and 256 over the whole box.
    Dims steps;
};

/// A library's routine, given the addresses of its buffers and a stream.
using Routine = std::function<void(const u64* addresses, void* stream)>;

/// One launch.
struct Step {
    std::string source;
    std::string entry;
    i64 blocks = 0;
    /// The kernel's first parameter, which changes from run to run.
    std::vector<Binding> buffers;
    /// Its other parameters.
    std::vector<Words> parameters;
    /// The size of its `extern __shared__` array.
    std::size_t shared_bytes = 0;
    /// No less than its other `__shared__` variables take. Without that array, the compiler sees to it that they fit.
    std::size_t static_shared_bytes = 0;
    /// In each block.
    i64 threads = block_size;
    /// The neighbouring blocks that form a cluster, from Hopper on. It divides `blocks`.
    i64 cluster_size = 1;
    /// Whether all blocks must be resident at once, so that they can wait for each other.
    bool is_cooperative = false;
    /// If there are any, the kernel's last parameter is a `TensorMaps` with one map for each.
    std::vector<TensorView> tensor_maps;
    /// If given, it is called with `buffers`, and there is no kernel.
    Routine routine;
};

struct Recipe {
    std::vector<Step> steps;
    std::size_t workspace_size = 0;
    /// Of the op's opaque output, if it has one.
    std::size_t opaque_size = 0;

    /// The result, through which the step's other fields can be set, is valid until the next call.
    template <class... Parameters>
    Step& launch(const Source& source, const std::string& entry, i64 blocks, std::vector<Binding> buffers,
                 const Parameters&... parameters) {
        steps.push_back({source.text(), entry, blocks, std::move(buffers), {words_of(parameters)...}});
        return steps.back();
    }

    void call(std::vector<Binding> buffers, Routine routine) {
        steps.push_back({.buffers = std::move(buffers), .routine = std::move(routine)});
    }

    /// Sets aside a part of the workspace, aligned to 256 bytes.
    Binding reserve(std::size_t bytes) {
        const Binding part{Binding::Kind::workspace, workspace_size};
        workspace_size += (bytes + 255) / 256 * 256;
        return part;
    }
};

}  // namespace tenon::cuda_custom
