// Bound by the FMA units. A tile has six filter elements by two vectors of channels, and each pixel is a step in depth.
#include "outer_products.hpp"

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "convolution/outer_products.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "matmul/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

constexpr std::int64_t panel_width = 2 * tile_lanes;

/// The first tile also packs the panel and asks for the next chunk's, so that neither holds up the arithmetic.
template <bool packs>
HWY_INLINE void add_tile(const PatchChunk& chunk, const std::int64_t* filter_offsets, const float* grad,
                         std::int64_t grad_step, float* panel, float* sums) {
    const FloatTerms::Tag d;
    const float* elements[tile_elements];
#pragma GCC unroll 6
    for (int row = 0; row < tile_elements; ++row) elements[row] = chunk.image + filter_offsets[row];
    Tile<tile_elements, 2> tile;
    const std::int64_t* const offsets = chunk.pixel_offsets;
    const std::int64_t count = chunk.pixel_count;
#pragma GCC unroll 2
    for (std::int64_t pixel = 0; pixel < count; ++pixel) {
        const float* from = grad + pixel * grad_step;
        tile.add([&](int row) { return elements[row][offsets[pixel]]; },
                 [&](int vector) { return from + vector * tile_lanes; });
        if constexpr (packs) {
            for (std::int64_t line = 0; line < panel_width; line += 16) hwy::Prefetch(from + count * grad_step + line);
            const auto low = hn::LoadU(d, from), high = hn::LoadU(d, from + tile_lanes);
            hn::StoreU(low, d, panel + pixel * panel_width);
            hn::StoreU(high, d, panel + pixel * panel_width + tile_lanes);
        }
    }
    store_tile(tile, {sums, panel_width, panel_width, true, {}});
}

HWY_FLATTEN void add_outer_products(const PatchChunk& chunk, const float* grad, std::int64_t grad_step, float* panel,
                                    float* sums) {
    add_tile<true>(chunk, chunk.filter_offsets, grad, grad_step, panel, sums);
    for (std::int64_t element = tile_elements; element < chunk.filter_size; element += tile_elements) {
        add_tile<false>(chunk, chunk.filter_offsets + element, panel, panel_width, nullptr,
                        sums + element * panel_width);
    }
}

OuterProducts find_outer_products() {
    return {panel_width, add_outer_products};
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_outer_products);

OuterProducts outer_products() {
    return HWY_DYNAMIC_DISPATCH(find_outer_products)();
}

}  // namespace tenon::onednn
#endif
