// Local-share convolution against an ordinary one of the same size, the gradient of bilinear resizing, and layer norm.
// scripts/time_bilinear.py prints PyTorch's times for the same resizing.
#include <tenon/core/settings.hpp>
#include <tenon/ops/interpolate.hpp>
#include <tenon/tenon.hpp>

#include <array>
#include <cstdio>
#include <optional>

#include "timing.hpp"

using namespace tenon;

namespace {

double microseconds(const std::function<void()>& body) {
    return 1e6 * median_seconds(current_device().is_cpu() ? 1 : 20, body, [] { synchronize(); });
}

/// Of the gradient of `result` with respect to `leaf` alone.
double gradient_microseconds(const Tensor& result, const Tensor& leaf, const Tensor& incoming) {
    return microseconds([&] { grad(result, leaf, {.grad_outputs = {incoming}, .retain_graph = true}); });
}

Tensor leaf_of(const Tensor& tensor) {
    return tensor.detach().requires_grad_();
}

/// Forward, the input's gradient and the weight's.
std::array<double, 3> time_passes(const Tensor& x, const Tensor& weight,
                                  const std::function<Tensor(const Tensor&, const Tensor&)>& convolve) {
    const Tensor incoming = randn(x.shape()).to(x.dtype()).channels_last();
    const Tensor x_leaf = leaf_of(x);
    const Tensor weight_leaf = leaf_of(weight);
    return {microseconds([&] { convolve(x, weight); }),
            gradient_microseconds(convolve(x_leaf, weight), x_leaf, incoming),
            gradient_microseconds(convolve(x, weight_leaf), weight_leaf, incoming)};
}

void compare_convolutions(const char* precision, DType dtype, bool allows_tf32) {
    constexpr std::int64_t channels = 64;
    set_tf32_allowed(allows_tf32);
    const Tensor x = randn({64, channels, 32, 32}).to(dtype).channels_last();
    std::optional<BackendScope> library;
    if (!current_device().is_cpu()) library.emplace("cuda_cudnn");  // not cuda_custom's, which may be faster
    const auto ordinary =
        time_passes(x, randn({channels, channels, 3, 3}).to(dtype).channels_last(),
                    [](const Tensor& a, const Tensor& b) { return conv2d(a, b, {}, {.padding = 1}); });
    library.reset();
    const auto local =
        time_passes(x, randn({4, 4, channels, 3, 3, channels}).to(dtype),
                    [](const Tensor& a, const Tensor& b) { return local_share_conv2d(a, b, {}, {.padding = 1}); });
    constexpr const char* passes[] = {"forward", "backward data", "backward weight"};
    for (std::size_t at = 0; at < std::size(passes); ++at) {
        std::printf("%-4s %-16s local-share %8.1f us, ordinary %8.1f us, ratio %.2f\n", precision, passes[at],
                    local[at], ordinary[at], local[at] / ordinary[at]);
    }
}

void time_bilinear(const Shape& shape, std::int64_t size) {
    for (const bool is_channels_last : {false, true}) {
        const auto in_order = [&](const Tensor& image) { return is_channels_last ? image.channels_last() : image; };
        const Tensor x = leaf_of(in_order(randn(shape)));
        const Tensor y = interpolate(x, {.size = size, .mode = InterpolationMode::bilinear});
        std::printf("bilinear backward %s to %d, %s: %.1f us\n", to_string(shape).c_str(), static_cast<int>(size),
                    is_channels_last ? "channels-last" : "contiguous",
                    gradient_microseconds(y, x, in_order(randn(y.shape()))));
    }
}

void time_layer_norm(std::int64_t rows, std::int64_t length) {
    const nn::LayerNorm norm(length);
    const Tensor x = randn({rows, length}, {.requires_grad = true});
    const Tensor incoming = randn(x.shape());
    const Tensor y = norm(x);
    const double forward = microseconds([&] { norm(x); });
    const double backward = microseconds(
        [&] { grad({y}, {x, norm.weight, norm.bias}, {.grad_outputs = {incoming}, .retain_graph = true}); });
    const double kilobytes = 4e-3 * static_cast<double>(x.numel());
    std::printf("layer_norm %s: forward %.1f us, %.0f GB/s; backward %.1f us, %.0f GB/s\n",
                to_string(x.shape()).c_str(), forward, 2 * kilobytes / forward, backward, 3 * kilobytes / backward);
}

}  // namespace

int main() try {
    std::printf("on %s: convolution of [64, 64, 32, 32] by 3 x 3, with a 4 x 4 grid\n",
                to_string(current_device()).c_str());
    compare_convolutions("f32", DType::f32, false);
    if (!current_device().is_cpu()) compare_convolutions("TF32", DType::f32, true);
    time_bilinear({16, 64, 64, 64}, 128);
    time_bilinear({8, 21, 32, 32}, 256);
    time_bilinear({16, 64, 128, 128}, 48);
    time_layer_norm(16384, 768);
} catch (const std::exception& error) {
    std::fprintf(stderr, "layers: %s\n", error.what());
    return 1;
}
