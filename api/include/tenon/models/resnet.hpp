// Residual networks (He et al., 2015), with torchvision's parameter names and initialisation.
#pragma once

#include <tenon/nn/convolution.hpp>
#include <tenon/nn/linear.hpp>
#include <tenon/nn/normalization.hpp>
#include <tenon/nn/sequential.hpp>

#include <array>

#pragma GCC visibility push(default)
namespace tenon::models {

/// How a ResNet begins.
enum class Stem {
    /// A 7 x 7 convolution and a max pool, each of stride 2, for images of about 224 x 224.
    imagenet,
    /// A 3 x 3 convolution of stride 1, for images of about 32 x 32.
    cifar,
};

/// Options of ResNet.
struct ResNetOptions {
    std::int64_t num_classes = 1000;
    Stem stem = Stem::imagenet;
    std::int64_t in_channels = 3;
    /// The channels of the stem and of the first stage. Each later stage doubles them.
    std::int64_t width = 64;
};

/// Two 3 x 3 convolutions, or a 3 x 3 one between two 1 x 1 ones that give four times its width.
enum class BlockKind { basic, bottleneck };

/// Convolutions with a shortcut around them.
class ResidualBlock : public nn::Module {
public:
    ResidualBlock(BlockKind kind, std::int64_t in_channels, std::int64_t width, std::int64_t stride);
    Tensor operator()(const Tensor& input) const;

    nn::Conv2d conv1;
    nn::BatchNorm2d bn1;
    nn::Conv2d conv2;
    nn::BatchNorm2d bn2;
    std::optional<nn::Conv2d> conv3;
    std::optional<nn::BatchNorm2d> bn3;
    /// Empty unless the block changes the shape.
    nn::Sequential downsample;
    TENON_MEMBERS(conv1, bn1, conv2, bn2, conv3, bn3, downsample)
};

/// Maps images, `[N, in_channels, H, W]`, to logits, `[N, num_classes]`.
class ResNet : public nn::Module {
public:
    /// `depths` is the number of blocks in each of the four stages.
    ResNet(BlockKind kind, const std::array<std::int64_t, 4>& depths, const ResNetOptions& options = {});
    Tensor operator()(const Tensor& images) const;

    /// What `fc` is given: `[N, 8 * width]`, or four times that after bottlenecks.
    Tensor features(const Tensor& images) const;

    nn::Conv2d conv1;
    nn::BatchNorm2d bn1;
    nn::Sequential layer1;
    nn::Sequential layer2;
    nn::Sequential layer3;
    nn::Sequential layer4;
    nn::Linear fc;
    TENON_MEMBERS(conv1, bn1, layer1, layer2, layer3, layer4, fc)

private:
    Stem stem_;
};

/// The standard depths.
ResNet resnet18(const ResNetOptions& options = {});
ResNet resnet50(const ResNetOptions& options = {});

}  // namespace tenon::models
#pragma GCC visibility pop
