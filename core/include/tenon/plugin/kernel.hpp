// Kernels as C++: a function from a Problem to a Plan.
#pragma once

#include <tenon/plugin/problem.hpp>

#include <initializer_list>
#include <memory>

namespace tenon::plugin {

/// A view of a `tenon_launch`, for device kinds whose buffers are addresses (`cpu`, `cuda`).
class Launch {
public:
    Launch(const tenon_launch& raw, int input_count) : raw_(raw), input_count_(input_count) {}

    const tenon_launch& raw() const { return raw_; }
    void* stream() const { return raw_.stream; }

    /// Operand `index`, counting the inputs and then the outputs. Null if it is left out.
    template <class T = std::byte>
    T* operand(int index) const {
        return address<T>(raw_.buffers[index], raw_.offsets[index]);
    }

    template <class T = std::byte>
    const T* input(int index) const {
        return operand<T>(index);
    }

    template <class T = std::byte>
    T* output(int index) const {
        return operand<T>(input_count_ + index);
    }

    template <class T = std::byte>
    T* workspace() const {
        return address<T>(raw_.workspace, raw_.workspace_offset);
    }

private:
    template <class T>
    static T* address(void* buffer, std::size_t offset) {
        return static_cast<T*>(static_cast<void*>(static_cast<std::byte*>(buffer) + offset));
    }

    const tenon_launch& raw_;
    int input_count_;
};

/// A kernel made ready for one problem. An exception from `run` becomes an error in the user's program.
class Plan {
public:
    virtual ~Plan() = default;

    /// Bytes of scratch memory that each run needs.
    virtual std::size_t workspace_size() const { return 0; }

    /// Bytes of the op's opaque output, if it has one. With 0, that output is left out.
    virtual std::size_t opaque_size() const { return 0; }

    /// Does the slow part of preparing, such as compiling, before the first run. Many plans never run.
    virtual void load() {}

    /// Queues the work, without allocating, compiling or waiting. Several threads may call it at once.
    virtual void run(const Launch& launch) const = 0;
};

/// Returns a plan, or null to decline the problem. An exception means that the kernel has failed.
using Prepare = std::unique_ptr<Plan> (*)(const Problem& problem);

/// The `Prepare` of a plan that takes every problem in its constructor.
template <class ConcretePlan>
std::unique_ptr<Plan> prepare_as(const Problem& problem) {
    return std::make_unique<ConcretePlan>(problem);
}

/// A value for `Kernel::dtypes`.
constexpr std::uint32_t dtype_mask(std::initializer_list<DType> dtypes) {
    std::uint32_t mask = 0;
    for (const DType dtype : dtypes) mask |= 1U << static_cast<int>(dtype);
    return mask;
}

inline constexpr std::uint32_t all_dtypes = (1U << TENON_DTYPE_COUNT) - 1;
inline constexpr std::uint32_t floating_dtypes = [] {
    std::uint32_t mask = 0;
    for (int number = 0; number < TENON_DTYPE_COUNT; ++number)
        mask |= is_floating(static_cast<DType>(number)) ? 1U << number : 0;
    return mask;
}();

/// A kernel's declaration; `tenon_kernel` explains the fields. The strings must live for ever.
struct Kernel {
    const char* op = "";
    const char* variant = "default";
    const char* device_kind = "cpu";
    std::uint32_t dtypes = all_dtypes;
    int priority = 1000;
    bool deterministic = true;
    bool blocking = false;
    Prepare prepare = nullptr;
    /// The minor version of the ABI whose dtypes and opcodes it may be shown.
    int knows_minor = 0;
};

/// The text of a TENON_FAULT code with its two values, so that every backend reports a fault alike.
inline std::string fault_message(std::int64_t code, std::int64_t index = 0, std::int64_t size = 0) {
    if (code == TENON_FAULT_DIVISION_BY_ZERO) return "integer division by zero";
    if (code != TENON_FAULT_INDEX) return "a kernel reported fault " + std::to_string(code);
    return "index " + std::to_string(index) + " is out of range for an axis of size " + std::to_string(size);
}

/// Checks an index on the host and returns it in [0, size). With `wrap`, negative ones count from the end.
inline std::int64_t checked_index(std::int64_t index, std::int64_t size, bool wrap = false) {
    if (index >= size || index < (wrap ? -size : 0)) {
        throw std::out_of_range(fault_message(TENON_FAULT_INDEX, index, size));
    }
    return index < 0 ? index + size : index;
}

}  // namespace tenon::plugin
