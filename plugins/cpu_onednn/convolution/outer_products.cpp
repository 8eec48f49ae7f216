// Bound by the FMA units. Twelve registers hold a tile of six rows of sums; each pixel costs two loads, six broadcasts
// and twelve multiply-adds.
#include "outer_products.hpp"

#include "matmul/panel_products.hpp"
#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "convolution/outer_products.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, widest_panel / 2>;
constexpr std::int64_t panel_width = 2 * hn::MaxLanes(Tag());

/// The first tile also packs the panel and asks for the next chunk's, so that neither holds up the arithmetic.
template <bool packs>
HWY_INLINE void add_tile(const PatchChunk& chunk, const std::int64_t* filter_offsets, const float* grad,
                         std::int64_t grad_step, float* panel, float* sums) {
    const Tag d;
    const float* elements[tile_elements];
    hn::Vec<Tag> low[tile_elements], high[tile_elements];
#pragma GCC unroll 6
    for (int row = 0; row < tile_elements; ++row) {
        elements[row] = chunk.image + filter_offsets[row];
        low[row] = high[row] = hn::Zero(d);
    }
    const std::int64_t* const offsets = chunk.pixel_offsets;
    const std::int64_t count = chunk.pixel_count;
#pragma GCC unroll 2
    for (std::int64_t pixel = 0; pixel < count; ++pixel) {
        const float* from = grad + pixel * grad_step;
        const auto low_grad = hn::LoadU(d, from), high_grad = hn::LoadU(d, from + panel_width / 2);
        const std::int64_t offset = offsets[pixel];
        if constexpr (packs) {
            for (std::int64_t line = 0; line < panel_width; line += 16) hwy::Prefetch(from + count * grad_step + line);
            hn::StoreU(low_grad, d, panel + pixel * panel_width);
            hn::StoreU(high_grad, d, panel + pixel * panel_width + panel_width / 2);
        }
#pragma GCC unroll 6
        for (int row = 0; row < tile_elements; ++row) {
            const auto element = hn::Set(d, elements[row][offset]);
            low[row] = hn::MulAdd(element, low_grad, low[row]);
            high[row] = hn::MulAdd(element, high_grad, high[row]);
        }
    }
#pragma GCC unroll 6
    for (int row = 0; row < tile_elements; ++row, sums += panel_width) {
        hn::StoreU(low[row] + hn::LoadU(d, sums), d, sums);
        hn::StoreU(high[row] + hn::LoadU(d, sums + panel_width / 2), d, sums + panel_width / 2);
    }
}

void add_outer_products(const PatchChunk& chunk, const float* grad, std::int64_t grad_step, float* panel, float* sums) {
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
