// Packed layers at sizes that need several threads, blocks and slices, against the kernels that pack nothing.
#include "cpu_onednn_fixture.hpp"

namespace tenon::test {
namespace {

struct Convolution {
    Shape image;
    std::int64_t filters;
    std::int64_t window;
    std::int64_t stride;
    const char* variant;
};

using CpuOnednnPacked = OnCpuOnednn;

TEST_F(CpuOnednnPacked, EachMethodConvolvesAndKeepsWhatIsNotFinite) {
    set_tuning_enabled(true);  // without which Winograd's method is not used
    const Convolution convolutions[] = {
        {{2, 3, 40, 37}, 70, 7, 2, "direct"},     {{1, 70, 6, 5}, 200, 3, 2, "direct"},
        {{1, 128, 7, 7}, 208, 3, 1, "winograd2"}, {{2, 48, 14, 15}, 144, 3, 1, "winograd4"},
        {{2, 32, 31, 28}, 80, 3, 1, "winograd4"},
    };
    for (const auto& [image, filters, window, stride, variant] : convolutions) {
        const Tensor weight = randn({filters, image[1], window, window}) / std::sqrt(image[1] * window * window);
        const Tensor bias = randn(filters), x = randn(image).channels_last();
        const ConvFuncOptions options{.stride = stride, .padding = window / 2};
        const Tensor shortcut = randn_like(conv2d(x, weight, bias, options));
        const auto layer = [&](const Tensor& given) { return relu(conv2d(given, weight, bias, options) + shortcut); };
        const auto compiled = compile(layer);
        EXPECT_CLOSE(compiled(x), layer(x), {.absolute = 5e-5}) << image;
        EXPECT_EQ(compiled.stats().kernels, 1);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, text_of("cpu_onednn/", variant), compiled.plan());

        x.set({0, 1, 2, 3}, 1e9);
        EXPECT_CLOSE(compiled(x), layer(x), {.relative = 1e-2, .absolute = 5e-5}) << image;

        x.set({0, 1, 2, 3}, NAN);
        x.set({-1, 0, -1, 0}, INFINITY);
        EXPECT_CLOSE(compiled(x), layer(x), {.absolute = 5e-5}) << image;
    }
}

}  // namespace
}  // namespace tenon::test
