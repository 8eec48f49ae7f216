// The U-Net of a diffusion model, which predicts the noise in an image from the image and a time.
#include "self_attention.hpp"

namespace tenon::tools {
namespace {

constexpr Int time_width = 128, norm_groups = 8, levels = 3;

nn::Conv2d convolution(Int inputs, Int outputs, Int stride = 1) {
    return {inputs, outputs, 3, {.stride = stride, .padding = 1}};
}

struct ResidualBlock : nn::Module {
    nn::Sequential first, second;
    nn::Linear shift;
    std::optional<nn::Conv2d> shortcut;
    TENON_MEMBERS(first, second, shift, shortcut)

    ResidualBlock(Int inputs, Int outputs)
        : first(nn::GroupNorm(norm_groups, inputs), nn::SiLU(), convolution(inputs, outputs)),
          second(nn::GroupNorm(norm_groups, outputs), nn::SiLU(), convolution(outputs, outputs)),
          shift(time_width, outputs) {
        if (inputs != outputs) shortcut.emplace(inputs, outputs, 1);
    }

    Tensor operator()(const Tensor& x, const Tensor& time) const {
        return second(first(x) + shift(time)[{ellipsis, new_axis, new_axis}]) + (shortcut ? (*shortcut)(x) : x);
    }
};

struct Level : nn::Module {
    ResidualBlock before, after;
    nn::Conv2d down, up;
    TENON_MEMBERS(before, after, down, up)

    explicit Level(Int width)
        : before(width, width),
          after(2 * width, width),
          down(convolution(width, 2 * width, 2)),
          up(convolution(2 * width, width)) {}
};

struct UNet : nn::Module {
    nn::Conv2d stem, head;
    std::vector<Level> ladder;
    nn::GroupNorm norm;
    SelfAttention attention;
    nn::Buffer time;
    TENON_MEMBERS(stem, head, ladder, norm, attention, time)

    UNet(Int width, Int batch)
        : stem(convolution(3, width)),
          head(convolution(width, 3)),
          norm(norm_groups, width << levels),
          attention(width << levels),
          time(randn({batch, time_width})) {
        for (Int level = 0; level < levels; ++level) ladder.emplace_back(width << level);
    }

    Tensor operator()(const Tensor& images) const { return head(from_level(0, stem(images))); }

    Tensor from_level(Int depth, const Tensor& x) const {
        if (depth == levels)
            return x + attention(norm(x).flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape());
        const Level& level = ladder[depth];
        const Tensor skip = level.before(x, time);
        const Tensor lower = interpolate(from_level(depth + 1, level.down(skip)), {.size = skip.shape().part(2, 4)});
        return level.after(cat({skip, level.up(lower).to(skip.dtype())}, 1), time);
    }
};

}  // namespace

Task unet_task(Scale scale) {
    return {UNet(scale.pick(8, 32, 64), scale.batch), Update::adamw, random_images(scale), random_images(scale),
            [](const Tensor& predicted, const Tensor& noise) { return mse_loss(predicted, noise); }};
}

}  // namespace tenon::tools
