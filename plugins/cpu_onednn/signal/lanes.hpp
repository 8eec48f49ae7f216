// A vector that KissFFT takes for a number, so that one call transforms as many signals as it has lanes.
#pragma once

#include <cmath>
#include <cstddef>
#include <type_traits>

namespace tenon::onednn {

/// Some vectors of 16 bytes, which every instruction set has.
template <class T, int vectors = 1>
struct Lanes {
    using Vector [[gnu::vector_size(16)]] = T;
    static constexpr int count = vectors * 16 / sizeof(T);

    Lanes() = default;
    Lanes(Vector vector) {
        *this = each([&](int) { return vector; });
    }

    template <class Number>
        requires std::is_arithmetic_v<Number>
    Lanes(Number number) : Lanes(Vector{} + static_cast<T>(number)) {}

    template <class Function>
    [[gnu::always_inline]] static Lanes each(Function function) {
        Lanes result;
#pragma GCC unroll 4
        for (int at = 0; at < vectors; ++at) result.parts[at] = function(at);
        return result;
    }

    friend Lanes operator+(Lanes a, Lanes b) {
        return each([&](int at) { return a.parts[at] + b.parts[at]; });
    }
    friend Lanes operator-(Lanes a, Lanes b) {
        return each([&](int at) { return a.parts[at] - b.parts[at]; });
    }
    friend Lanes operator*(Lanes a, Lanes b) {
        return each([&](int at) { return a.parts[at] * b.parts[at]; });
    }
    Lanes operator-() const {
        return each([&](int at) { return -parts[at]; });
    }
    Lanes& operator+=(Lanes other) { return *this = *this + other; }
    Lanes& operator-=(Lanes other) { return *this = *this - other; }
    Lanes& operator*=(Lanes other) { return *this = *this * other; }

    // What KissFFT needs to work out its twiddle factors, which are the same in all lanes.

    operator double() const { return parts[0][0]; }
    friend double operator*(std::size_t count, Lanes angle) { return static_cast<double>(count) * angle.parts[0][0]; }
    friend Lanes exp(Lanes x) { return std::exp(x.parts[0][0]); }
    friend Lanes sin(Lanes x) { return std::sin(x.parts[0][0]); }
    friend Lanes cos(Lanes x) { return std::cos(x.parts[0][0]); }

    Vector parts[vectors];
};

}  // namespace tenon::onednn
