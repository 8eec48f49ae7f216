// Loads of f32, bf16 or f16 as a vector of f32. Included once per instruction set.
#if defined(TENON_WIDENING_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_WIDENING_INL_HPP
#undef TENON_WIDENING_INL_HPP
#else
#define TENON_WIDENING_INL_HPP
#endif

#include <hwy/highway.h>
#include <tenon/plugin/element.hpp>

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {

/// Only x86's instructions are used, because Highway's portable conversion of f16 does not keep NaN.
template <class Tag, class T>
HWY_INLINE auto load_widened(Tag d, const T* from) {
    namespace hn = hwy::HWY_NAMESPACE;
    if constexpr (std::is_same_v<T, float>) {
        return hn::LoadU(d, from);
    } else if constexpr (HWY_TARGET <= HWY_AVX2) {
        using Half = std::conditional_t<std::is_same_v<T, Float16>, hwy::float16_t, hwy::bfloat16_t>;
        return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Half, Tag>(), reinterpret_cast<const Half*>(from)));
    } else {
        float wide[hn::MaxLanes(Tag())];
        for (float& lane : wide) lane = static_cast<float>(*from++);
        return hn::LoadU(d, wide);
    }
}

/// Calls `visit(T())` for the type of one of those three dtypes.
template <class Visit>
HWY_INLINE void visit_f32_or_half(DType dtype, const Visit& visit) {
    dtype == DType::bf16 ? visit(BFloat16()) : dtype == DType::f16 ? visit(Float16()) : visit(0.0F);
}

}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
