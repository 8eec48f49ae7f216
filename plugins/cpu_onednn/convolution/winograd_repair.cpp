#include "winograd_repair.hpp"

#include "matmul/panel_gemm.hpp"

namespace tenon::onednn {

void TileRepairs::repair(PixelSquare from, PixelSquare to, Range filters, const float* bias) {
    if (--left_ < 0) return;
    constexpr std::int64_t most_pixels = 16, most_filters = 64;
    const int pixels = side_ * side_;
    for (std::int64_t first = 0; first < filters.size(); first += most_filters) {
        const std::int64_t count = std::min(most_filters, filters.size() - first);
        float results[most_pixels * most_filters];
        for (int tap = 0; tap < 9; ++tap) {
            const float* weights = filters_.first + (filters.begin + first) * filters_.filter_step +
                                   tap / 3 * filters_.row_step + tap % 3 * filters_.column_step;
            const auto gather_pixels = [&](float* block, Range rows, Range channels) {
                for (auto pixel = static_cast<int>(rows.begin); pixel < rows.end; ++pixel) {
                    const float* source = from.at((pixel / side_ + tap / 3) * (side_ + 2) + pixel % side_ + tap % 3);
                    block = std::copy_n(source + channels.begin, channels.size(), block);
                }
            };
            const auto gather_weights = [&](float* block, Range channels, Range columns) {
                for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
                    for (std::int64_t filter = columns.begin; filter < columns.end; ++filter)
                        *block++ = weights[channel * filters_.channel_step + filter * filters_.filter_step];
                }
            };
            panel_gemm(
                {.m = pixels, .n = count, .k = filters_.channels, .c = {false, count}, .accumulates = tap > 0}, nullptr,
                nullptr, results,
                {.bias = tap == 0 ? bias + first : nullptr, .gather_a = gather_pixels, .gather_b = gather_weights});
        }
        for (int pixel = 0; pixel < pixels; ++pixel) std::copy_n(results + pixel * count, count, to.at(pixel) + first);
    }
}

}  // namespace tenon::onednn
