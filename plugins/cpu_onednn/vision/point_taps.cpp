// Many channels that lie side by side move as vectors. Others go four planes at a time, which share each tap's loads.
#include "point_taps.hpp"

#include "indexing/row_sums.hpp"

namespace tenon::onednn {
namespace {

/// Calls `visit<count>(first channel)` until all are done.
template <class Visit>
void in_bundles(Range channels, const Visit& visit) {
    for (; channels.size() >= 4; channels.begin += 4) visit.template operator()<4>(channels.begin);
    if (channels.size() == 3) visit.template operator()<3>(channels.begin);
    if (channels.size() == 2) visit.template operator()<2>(channels.begin);
    if (channels.size() == 1) visit.template operator()<1>(channels.begin);
}

}  // namespace

void PointTaps::read(const float* image, float* points, std::int64_t channels) {
    const std::int64_t count = std::ssize(places_), image_step = image_step_, point_step = point_step_;
    const Tap* const taps = taps_.data();
    const std::int64_t *const starts = starts_.data(), *const places = places_.data();
    if (has_long_runs(channels)) {
        const Blend blend = blend_function();
        for (std::int64_t at = 0; at < count; ++at) blend(image, taps, starts + at, 1, channels, points + places[at]);
        return clear();
    }
    in_bundles({0, channels}, [=]<int width>(std::int64_t first) {
        const float* const planes = image + first * image_step;
        for (std::int64_t at = 0; at < count; ++at) {
            float sums[width] = {};
            for (const Tap *tap = taps + starts[at], *end = taps + starts[at + 1]; tap != end; ++tap) {
#pragma GCC unroll 4
                for (int each = 0; each < width; ++each)
                    sums[each] += planes[tap->offset + each * image_step] * tap->weight;
            }
            float* const point = points + places[at] + first * point_step;
#pragma GCC unroll 4
            for (int each = 0; each < width; ++each) point[each * point_step] = sums[each];
        }
    });
    clear();
}

void PointTaps::spread(const float* points, float* image, Range channels) {
    const std::int64_t count = std::ssize(places_), image_step = image_step_, point_step = point_step_;
    const Tap* const taps = taps_.data();
    const std::int64_t *const starts = starts_.data(), *const places = places_.data();
    if (has_long_runs(channels.size())) {
        std::vector<RowTerm> terms(starts[count]);
        for (std::int64_t at = 0; at < count; ++at) {
            for (std::int64_t tap = starts[at]; tap < starts[at + 1]; ++tap)
                terms[tap] = {image + taps[tap].offset + channels.begin, points + places[at] + channels.begin,
                              taps[tap].weight};
        }
        add_row_terms(terms.data(), std::ssize(terms), channels.size());
        return clear();
    }
    in_bundles(channels, [=]<int width>(std::int64_t first) {
        float* const planes = image + first * image_step;
        for (std::int64_t at = 0; at < count; ++at) {
            float values[width];
#pragma GCC unroll 4
            for (int each = 0; each < width; ++each) values[each] = points[places[at] + (first + each) * point_step];
            for (const Tap *next = taps + starts[at], *end = taps + starts[at + 1]; next != end; ++next) {
                const Tap tap = *next;
#pragma GCC unroll 4
                for (int each = 0; each < width; ++each)
                    planes[tap.offset + each * image_step] += values[each] * tap.weight;
            }
        }
    });
    clear();
}

void PointTaps::clear() {
    starts_.resize(1);
    places_.clear();
}

}  // namespace tenon::onednn
