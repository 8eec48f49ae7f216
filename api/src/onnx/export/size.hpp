// A function is exported from several traces at once, so each of its numbers is a list with an entry for each.
#pragma once

#include <tenon/core/layout.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

namespace tenon::onnx {

/// Seven to learn from, and one with which a further size is checked.
inline constexpr std::size_t sample_count = 7, trace_count = sample_count + 1;

/// An integer in each trace. A test holds only if it does in all of them, so no coincidence of one shapes the model.
struct Size {
    Size(std::int64_t value = 0) { each.fill(value); }

    /// From `value(trace)`.
    template <class Function>
    static Size of(const Function& value) {
        Size size;
        for (std::size_t trace = 0; trace < trace_count; ++trace) size.each[trace] = value(trace);
        return size;
    }

    std::int64_t operator[](std::size_t trace) const { return each[trace]; }
    bool is_fixed() const { return *this == each[0]; }
    /// Those that are learned from.
    Shape samples() const { return Shape(std::vector(each.begin(), each.begin() + sample_count)); }
    bool operator==(const Size& other) const = default;

    std::array<std::int64_t, trace_count> each;
};

template <class Operation>
Size combined(const Size& a, const Size& b, Operation operation) {
    return Size::of([&](std::size_t trace) { return operation(a[trace], b[trace]); });
}

// clang-format off
inline Size operator+(const Size& a, const Size& b) { return combined(a, b, std::plus()); }
inline Size operator-(const Size& a, const Size& b) { return combined(a, b, std::minus()); }
inline Size operator*(const Size& a, const Size& b) { return combined(a, b, std::multiplies<std::uint64_t>()); }  // wraps
inline Size operator/(const Size& a, const Size& b) { return combined(a, b, std::divides()); }
inline bool is_at_most(const Size& a, const Size& b) { return combined(a, b, std::less_equal()) == 1; }
inline bool divides(const Size& a, const Size& b) { return is_at_most(1, a) && combined(b, a, std::modulus()) == 0; }
// clang-format on

using Sizes = std::vector<Size>;

inline Size product_of(const Sizes& sizes) {
    return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies());
}

}  // namespace tenon::onnx
