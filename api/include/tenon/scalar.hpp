// Plain numbers, and the link between C++ types and dtypes.
#pragma once

#include <tenon/core/array.hpp>
#include <tenon/plugin/element.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// A C++ type that a tensor's element can be read as.
template <class T>
concept Element = std::is_arithmetic_v<T> || is_half<T>;

/// The smallest dtype that holds a T. Unsigned 64-bit integers are taken as i64, since most of them are sizes.
template <Element T>
constexpr DType dtype_of() {
    if (std::is_same_v<T, bool>) return DType::boolean;
    if (std::is_same_v<T, BFloat16>) return DType::bf16;
    if (std::is_same_v<T, Float16>) return DType::f16;
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
    return integer_type(8 * sizeof(T) - (std::is_signed_v<T> ? 1 : 0), std::is_signed_v<T>);
}

/// An Element whose bytes are those of its dtype.
template <class T>
concept StoredElement = Element<T> && sizeof(T) == size_of(dtype_of<T>());

/// A real number, an integer or a bool.
class Scalar {
public:
    template <Element T>
    Scalar(T value) {
        if constexpr (std::is_integral_v<T>) {
            dtype_ = std::is_same_v<T, bool> ? DType::boolean : DType::i64;
            integer_ = static_cast<std::int64_t>(value);
            is_unsigned_ = std::is_unsigned_v<T>;
        } else {
            real_ = convert<double>(value);
        }
    }

    /// f64, i64 or bool.
    DType dtype() const { return dtype_; }

    /// The dtype of a tensor that is made from it: f32, i64 or bool.
    DType default_dtype() const { return dtype_ == DType::f64 ? DType::f32 : dtype_; }

    template <Element T>
    T as() const {
        if (is_unsigned_) return convert<T>(static_cast<std::uint64_t>(integer_));
        return dtype_ == DType::f64 ? convert<T>(real_) : convert<T>(integer_);
    }

    Array immediate() const { return dtype_ == DType::f64 ? Array::immediate(real_) : Array::immediate(integer_); }

private:
    DType dtype_ = DType::f64;
    bool is_unsigned_ = false;
    double real_ = 0;
    std::int64_t integer_ = 0;
};

std::string to_string(const Scalar& scalar);

/// A bool parameter that takes no number, so that `x.mean(2, 3)` does not compile.
class Flag {
public:
    template <std::convertible_to<bool> T>
        requires(std::same_as<T, bool> || std::is_class_v<T>)
    constexpr Flag(T value) : value_(value) {}

    constexpr operator bool() const { return value_; }

private:
    bool value_;
};

/// An axis parameter that takes no real number and no bool, so that `max(x, 0.0)` and `sort(x, true)` do not compile.
class Axis {
public:
    template <class T>
        requires(WholeNumber<T> || (std::is_enum_v<T> && std::convertible_to<T, std::int64_t>))
    constexpr Axis(T value) : value_(static_cast<std::int64_t>(value)) {}

    constexpr operator std::int64_t() const { return value_; }

private:
    std::int64_t value_;
};

/// The dtype in which PyTorch combines tensors of dtypes `a` and `b`. Integers meet in the smallest dtype that holds
/// both, so u64 and a signed one are an error.
DType promote_types(DType a, DType b);

}  // namespace tenon
#pragma GCC visibility pop
