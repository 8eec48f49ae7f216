// MobileNetV2, most of whose convolutions are depthwise or 1 x 1.
#include "task.hpp"

namespace tenon::tools {
namespace {

struct NormedConvolution : nn::Module {
    nn::Conv2d convolution;
    nn::BatchNorm2d norm;
    TENON_MEMBERS(convolution, norm)

    NormedConvolution(Int inputs, Int outputs, Int window, Int stride = 1, Int groups = 1)
        : convolution(inputs, outputs, window,
                      {.stride = stride, .padding = window / 2, .groups = groups, .bias = false}),
          norm(outputs) {}

    Tensor operator()(const Tensor& x) const { return norm(convolution(x)); }
};

struct InvertedResidual : nn::Module {
    NormedConvolution expand, depthwise, project;
    TENON_MEMBERS(expand, depthwise, project)

    InvertedResidual(Int inputs, Int inner, Int outputs, Int stride)
        : expand(inputs, inner, 1), depthwise(inner, inner, 3, stride, inner), project(inner, outputs, 1) {}

    Tensor operator()(const Tensor& x) const {
        const Tensor y = project(relu6(depthwise(relu6(expand(x)))));
        return y.shape() == x.shape() ? x + y : y;
    }
};

struct Stage {
    Int expansion;
    Int channels;
    Int blocks;
    Int stride;
};

constexpr Stage all_stages[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                                {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};

struct MobileNet : nn::Module {
    NormedConvolution stem{3, 32, 3, 2};
    nn::Sequential body;
    NormedConvolution neck;
    nn::Linear head;
    TENON_MEMBERS(stem, body, neck, head)

    MobileNet(std::span<const Stage> stages, Int features)
        : neck(stages.back().channels, features, 1), head(features, 1000) {
        Int channels = 32;
        for (const Stage& stage : stages) {
            for (Int block = 0; block < stage.blocks; ++block, channels = stage.channels)
                body.push_back(InvertedResidual(channels, channels * stage.expansion, stage.channels,
                                                block == 0 ? stage.stride : 1));
        }
    }

    Tensor operator()(const Tensor& images) const { return head(relu6(neck(body(relu6(stem(images))))).mean({2, 3})); }
};

}  // namespace

Task mobilenet_task(Scale scale) {
    return {scale.is_small ? MobileNet(std::span(all_stages).first(2), 32) : MobileNet(all_stages, 1280), Update::adamw,
            random_images(scale), randint(0, 1000, scale.batch)};
}

}  // namespace tenon::tools
