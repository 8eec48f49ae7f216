// Modules whose calls Tenon sees, so that they can have hooks and are named in errors.
#pragma once

#include <tenon/nn/module.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// The base of Tenon's layers.
class Hookable : public Module {
protected:
    /// `body(input)`, between the hooks. Of a result that is a struct, they get the member `output` or `h`.
    template <class Body>
    auto call(const Tensor& input, const Body& body) const {
        using Result = decltype(body(input));
        if constexpr (std::is_convertible_v<Result, Tensor>) {
            return run(input, &body, [](const void* self, const Tensor& x) -> Tensor {
                return (*static_cast<const Body*>(self))(x);
            });
        } else {
            std::optional<Result> result;
            Tensor output = call(input, [&](const Tensor& x) { return main_part(result.emplace(body(x))); });
            main_part(*result) = std::move(output);
            return std::move(*result);
        }
    }

private:
    template <class Result>
    static Tensor& main_part(Result& result) {
        if constexpr (requires { result.h; }) {
            return result.h;
        } else {
            return result.output;
        }
    }

    Tensor run(const Tensor& input, const void* body, Tensor (*invoke)(const void*, const Tensor&)) const;
};

/// A base for a module of your own that defines `forward` in place of `operator()`:
///
///     struct Block : nn::WithHooks<Block> {
///         Tensor forward(const Tensor& x) const;
///     };
template <class Self>
class WithHooks : public Hookable {
public:
    template <class... Rest>
    auto operator()(const Tensor& input, Rest&&... rest) const {
        return call(input, [&](const Tensor& x) {
            return static_cast<const Self&>(*this).forward(x, std::forward<Rest>(rest)...);
        });
    }

    template <class... Rest>
    auto operator()(const Tensor& input, Rest&&... rest) {
        return call(input,
                    [&](const Tensor& x) { return static_cast<Self&>(*this).forward(x, std::forward<Rest>(rest)...); });
    }
};

}  // namespace tenon::nn
#pragma GCC visibility pop
