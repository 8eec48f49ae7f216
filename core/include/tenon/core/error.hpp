// Tenon's exceptions.
#pragma once

#include <tenon/plugin/dtype.hpp>

#include <exception>
#include <string>
#include <string_view>
#include <type_traits>

#pragma GCC visibility push(default)
namespace tenon {

/// The base of everything that Tenon throws. The message reads "op: what went wrong", or within a model "layer: op:
/// ...".
class Error : public std::exception {
public:
    explicit Error(std::string message) : message_(std::move(message)) {}
    ~Error() override;

    const char* what() const noexcept override { return message_.c_str(); }

    /// Puts `op` at the front of the message, in place of an op that was named before.
    void attribute_to(std::string_view op);

    /// Puts the name of a layer before that. The first one to be given, which is the innermost, stays.
    void locate_in(std::string_view layer);
    bool is_located() const { return place_size_ > 0; }

private:
    std::string message_;
    std::size_t place_size_ = 0;
    std::size_t prefix_size_ = 0;
};

/// A device's memory is exhausted, even with the cache released.
class OutOfMemory : public Error {
public:
    using Error::Error;
    ~OutOfMemory() override;
};

/// The shortest text that reads back as `value`.
std::string format_number(double value);

}  // namespace tenon
#pragma GCC visibility pop

namespace tenon {

/// "f32".
inline std::string to_string(DType dtype) {
    return std::string(name_of(dtype));
}

/// Joins text, numbers, and anything that has a `to_string`, into one string.
template <class... Parts>
std::string text_of(const Parts&... parts) {
    std::string text;
    [[maybe_unused]] const auto append = [&]<class Part>(const Part& part) {
        if constexpr (std::is_convertible_v<Part, std::string_view>) {
            text += part;
        } else if constexpr (std::is_integral_v<Part>) {
            text += std::to_string(part);
        } else if constexpr (std::is_floating_point_v<Part>) {
            text += format_number(part);
        } else {
            text += to_string(part);
        }
    };
    (append(parts), ...);
    return text;
}

/// Throws an Error whose message is the concatenation of `parts`.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
    throw Error(text_of(parts...));
}

/// Calls `body`, and names `op` in any Error that leaves it, so that users see the function they called.
template <class Body>
decltype(auto) named(std::string_view op, Body&& body) {
    try {
        return body();
    } catch (Error& error) {
        error.attribute_to(op);
        throw;
    }
}

}  // namespace tenon
