// Turns a function of single elements into a vectorised TileFunction. Included once per instruction set.
#if defined(TENON_LANEWISE_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_LANEWISE_INL_HPP
#undef TENON_LANEWISE_INL_HPP
#else
#define TENON_LANEWISE_INL_HPP
#endif

#include <hwy/highway.h>

#include <type_traits>
#include <utility>

#include "tile_functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {

/// A bool in memory. Compilers vectorise loops over bytes more readily.
using Flag = std::uint8_t;

template <class Function, class Result, class... Arguments>
HWY_INLINE void apply_to_each(Result* result, std::int64_t count, const Arguments*... arguments) {
    const Function function;
#pragma omp simd
    for (std::int64_t at = 0; at < count; ++at) result[at] = function(arguments[at]...);
}

template <class Function, class Result, class A, class B = void, class C = void, class D = void>
void apply_to_tile(void* result, const void* a, const void* b, const void* c, const void* d, std::int64_t count) {
    auto* to = static_cast<std::conditional_t<std::is_same_v<Result, bool>, Flag, Result>*>(result);
    const auto* first = static_cast<const A*>(a);
    const auto* second = static_cast<const B*>(b);
    const auto* third = static_cast<const C*>(c);
    if constexpr (std::is_void_v<B>) {
        apply_to_each<Function>(to, count, first);
    } else if constexpr (std::is_void_v<C>) {
        apply_to_each<Function>(to, count, first, second);
    } else if constexpr (std::is_void_v<D>) {
        apply_to_each<Function>(to, count, first, second, third);
    } else {
        apply_to_each<Function>(to, count, first, second, third, static_cast<const D*>(d));
    }
}

template <class Function, class Result, class... Arguments>
TileFunction lanewise_with(Result (Function::*)(Arguments...) const) {
    return apply_to_tile<Function, Result, Arguments...>;
}

/// `Function` is a lambda without captures, which must not throw. Its signature gives the element types.
template <class Function>
TileFunction lanewise(Function) {
    return lanewise_with(&Function::operator());
}

}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
