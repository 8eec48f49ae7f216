// Walks a row of f32 a vector at a time, with one body for the whole vectors and for the part of one that ends it.
// Included once per instruction set.
#if defined(TENON_ROW_VECTORS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_ROW_VECTORS_INL_HPP
#undef TENON_ROW_VECTORS_INL_HPP
#else
#define TENON_ROW_VECTORS_INL_HPP
#endif

#include "vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {

struct AllLanes {
    HWY_INLINE Floats load(const float* from) const { return HWY_NAMESPACE::load(from); }
    HWY_INLINE void store(float* to, Floats value) const { HWY_NAMESPACE::store(to, value); }
};

struct FirstLanes {
    HWY_INLINE Floats load(const float* from) const { return load_first(from, count); }
    HWY_INLINE void store(float* to, Floats value) const { store_first(to, count, value); }

    std::int64_t count;
};

/// Calls `visit(at, lanes)` for each vector of a row, where `lanes` loads and stores as much of it as there is.
template <class Visit>
HWY_INLINE void for_each_vector(std::int64_t count, const Visit& visit) {
    std::int64_t at = 0;
    for (; at + float_lanes <= count; at += float_lanes) visit(at, AllLanes());
    if (at < count) visit(at, FirstLanes{count - at});
}

/// Calls `visit.operator()<count>()` for a count in [1, most], or for `most` if it is larger.
template <int most, class Visit>
HWY_INLINE void with_constant(std::int64_t count, const Visit& visit) {
    if constexpr (most > 1) {
        if (count < most) return with_constant<most - 1>(count, visit);
    }
    visit.template operator()<most>();
}

}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
