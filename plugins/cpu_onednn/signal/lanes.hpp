// A vector that KissFFT takes for a number, so that one call transforms as many signals as it has lanes.
#pragma once

#include <cmath>
#include <cstddef>
#include <type_traits>

namespace tenon::onednn {

/// 16 bytes, which every instruction set has.
template <class T>
struct Lanes {
    using Vector [[gnu::vector_size(16)]] = T;
    static constexpr int count = 16 / sizeof(T);

    Lanes() = default;
    Lanes(Vector vector) : vector(vector) {}

    template <class Number>
        requires std::is_arithmetic_v<Number>
    Lanes(Number number) : vector(Vector{} + static_cast<T>(number)) {}

    friend Lanes operator+(Lanes a, Lanes b) { return a.vector + b.vector; }
    friend Lanes operator-(Lanes a, Lanes b) { return a.vector - b.vector; }
    friend Lanes operator*(Lanes a, Lanes b) { return a.vector * b.vector; }
    Lanes operator-() const { return -vector; }
    Lanes& operator+=(Lanes other) { return *this = *this + other; }
    Lanes& operator-=(Lanes other) { return *this = *this - other; }
    Lanes& operator*=(Lanes other) { return *this = *this * other; }

    // What KissFFT needs to work out its twiddle factors, which are the same in all lanes.

    operator double() const { return vector[0]; }
    friend double operator*(std::size_t count, Lanes angle) { return static_cast<double>(count) * angle.vector[0]; }
    friend Lanes exp(Lanes x) { return std::exp(x.vector[0]); }
    friend Lanes sin(Lanes x) { return std::sin(x.vector[0]); }
    friend Lanes cos(Lanes x) { return std::cos(x.vector[0]); }

    Vector vector;
};

}  // namespace tenon::onednn
