// The normalising layers. Weights start as ones and biases as zeros.
#pragma once

#include <tenon/nn/hooks.hpp>
#include <tenon/nn/init_scope.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// What BatchNorm and InstanceNorm hold: one number for each channel. What their options switch off is undefined.
class ChannelNorm : public Hookable {
public:
    Parameter weight;
    Parameter bias;
    Buffer running_mean;
    Buffer running_var;
    /// It stays 0 in an InstanceNorm, as in PyTorch, whose files hold it.
    Buffer num_batches_tracked;
    TENON_MEMBERS(weight, bias, running_mean, running_var, num_batches_tracked)

protected:
    ChannelNorm(const char* name, std::int64_t num_features, bool affine, bool track_running_stats,
                const InitOptions& init);
};

/// Options of BatchNorm.
struct BatchNormOptions {
    double eps = 1e-5;
    /// With `std::nullopt`, the running statistics are the mean of all batches'. Each step then waits for the device.
    std::optional<double> momentum = 0.1;
    /// Whether there are a weight and a bias.
    bool affine = true;
    /// Without running statistics, evaluation uses the batch's too.
    bool track_running_stats = true;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// Normalises each channel of `[N, C]` and `Rank` spatial axes, which BatchNorm1d may lack: by the batch's statistics
/// in training, else by the running ones.
template <int Rank>
class BatchNorm : public ChannelNorm {
public:
    explicit BatchNorm(std::int64_t num_features, const BatchNormOptions& options = {});
    Tensor operator()(const Tensor& input) const;

private:
    std::int64_t num_features_;
    BatchNormOptions options_;
};

using BatchNorm1d = BatchNorm<1>;
using BatchNorm2d = BatchNorm<2>;
using BatchNorm3d = BatchNorm<3>;

/// Options of InstanceNorm: those of BatchNorm, with other defaults.
struct InstanceNormOptions {
    double eps = 1e-5;
    double momentum = 0.1;
    bool affine = false;
    bool track_running_stats = false;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// Normalises each channel of each sample over its `Rank` spatial axes. The batch axis may be left out.
template <int Rank>
class InstanceNorm : public ChannelNorm {
public:
    explicit InstanceNorm(std::int64_t num_features, const InstanceNormOptions& options = {});
    Tensor operator()(const Tensor& input) const;

private:
    std::int64_t num_features_;
    InstanceNormOptions options_;
};

using InstanceNorm1d = InstanceNorm<1>;
using InstanceNorm2d = InstanceNorm<2>;
using InstanceNorm3d = InstanceNorm<3>;

/// Options of GroupNorm.
struct GroupNormOptions {
    double eps = 1e-5;
    /// Whether there are a weight and a bias.
    bool affine = true;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// `group_norm` as a layer.
class GroupNorm : public Hookable {
public:
    GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options = {});
    Tensor operator()(const Tensor& input) const;

    Parameter weight;
    Parameter bias;
    TENON_MEMBERS(weight, bias)

private:
    std::int64_t num_groups_;
    std::int64_t num_channels_;
    double eps_;
};

/// Options of LayerNorm.
struct LayerNormOptions {
    double eps = 1e-5;
    /// Whether there is a weight, and whether a bias goes with it.
    bool elementwise_affine = true;
    bool bias = true;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// `layer_norm` as a layer.
class LayerNorm : public Hookable {
public:
    explicit LayerNorm(Shape normalized_shape, const LayerNormOptions& options = {});

    /// For `LayerNorm({width})`, which could otherwise be a move too.
    template <WholeNumber Size>
    explicit LayerNorm(const Size (&size)[1]) : LayerNorm(size[0]) {}

    Tensor operator()(const Tensor& input) const;

    Parameter weight;
    Parameter bias;
    TENON_MEMBERS(weight, bias)

private:
    Shape normalized_shape_;
    double eps_;
};

/// Options of RMSNorm.
struct RMSNormOptions {
    /// If left out, the machine epsilon of f32, or of f64 for such an input.
    std::optional<double> eps = {};
    /// Whether there is a weight.
    bool elementwise_affine = true;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// `rms_norm` as a layer.
class RMSNorm : public Hookable {
public:
    explicit RMSNorm(Shape normalized_shape, const RMSNormOptions& options = {});

    /// For `RMSNorm({width})`, which could otherwise be a move too.
    template <WholeNumber Size>
    explicit RMSNorm(const Size (&size)[1]) : RMSNorm(size[0]) {}

    Tensor operator()(const Tensor& input) const;

    Parameter weight;
    TENON_MEMBERS(weight)

private:
    Shape normalized_shape_;
    std::optional<double> eps_;
};

}  // namespace tenon::nn
#pragma GCC visibility pop
