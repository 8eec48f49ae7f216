#include <tenon/nn/normalization.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/normalization.hpp>
#include <tenon/pointwise.hpp>

#include "autograd/recomputation.hpp"
#include "ops/window.hpp"

namespace tenon::nn {
namespace {

/// The functions would miss this in a layer that has no vectors.
void check_input_channels(const Tensor& input, std::int64_t channels) {
    if (input.dim() >= 2 && input.size(1) != channels)
        fail("input ", input.shape(), " has ", input.size(1), " channels, but the layer is for ", channels);
}

void check_normalized_shape(const char* layer, const Shape& shape) {
    if (shape.empty() || *std::min_element(shape.begin(), shape.end()) < 0)
        fail(layer, ": normalized_shape is ", shape);
}

constexpr const char* batch_norm_names[] = {"BatchNorm1d", "BatchNorm2d", "BatchNorm3d"};
constexpr const char* instance_norm_names[] = {"InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"};

}  // namespace

ChannelNorm::ChannelNorm(const char* name, std::int64_t num_features, bool affine, bool track_running_stats,
                         const InitOptions& init) {
    const InitScope scope(init);
    if (num_features < 1) fail(name, ": num_features is ", num_features);
    if (affine) {
        weight = Parameter(ones(num_features));
        bias = Parameter(zeros(num_features));
    }
    if (track_running_stats) {
        running_mean = Buffer(zeros(num_features));
        running_var = Buffer(ones(num_features));
        num_batches_tracked = Buffer(zeros({}, {.dtype = DType::i64}));
    }
}

template <int Rank>
BatchNorm<Rank>::BatchNorm(std::int64_t num_features, const BatchNormOptions& options)
    : ChannelNorm(batch_norm_names[Rank - 1], num_features, options.affine, options.track_running_stats,
                  {options.dtype, options.device}),
      num_features_(num_features),
      options_(options) {}

template <int Rank>
Tensor BatchNorm<Rank>::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) {
        named(batch_norm_names[Rank - 1], [&] {
            constexpr const char* shapes[] = {"[N, C] or [N, C, L]", "[N, C, H, W]", "[N, C, D, H, W]"};
            if (x.dim() != Rank + 2 && (Rank != 1 || x.dim() != 2))
                fail("the input must be ", shapes[Rank - 1], ", but has shape ", x.shape());
            check_input_channels(x, num_features_);
        });
        const bool tracks = is_training() && options_.track_running_stats;
        const double momentum = options_.momentum ? *options_.momentum
                                : tracks          ? 1 / (num_batches_tracked.item() + 1)
                                                  : 0;
        Tensor result = batch_norm(x, running_mean, running_var,
                                   {.weight = weight,
                                    .bias = bias,
                                    .training = is_training() || !options_.track_running_stats,
                                    .momentum = momentum,
                                    .eps = options_.eps});
        if (tracks && !internal::is_recomputing()) {
            map_elements(DType::i64, {num_batches_tracked}, [](Value count) { return count + 1; },
                         {num_batches_tracked});
        }
        return result;
    });
}

template class BatchNorm<1>;
template class BatchNorm<2>;
template class BatchNorm<3>;

template <int Rank>
InstanceNorm<Rank>::InstanceNorm(std::int64_t num_features, const InstanceNormOptions& options)
    : ChannelNorm(instance_norm_names[Rank - 1], num_features, options.affine, options.track_running_stats,
                  {options.dtype, options.device}),
      num_features_(num_features),
      options_(options) {}

template <int Rank>
Tensor InstanceNorm<Rank>::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) {
        return named(instance_norm_names[Rank - 1], [&] {
            return internal::with_batch_axis(x, Rank, [&](const Tensor& batch) {
                check_input_channels(batch, num_features_);
                return instance_norm(batch, {.running_mean = running_mean,
                                             .running_var = running_var,
                                             .weight = weight,
                                             .bias = bias,
                                             .use_input_stats = !options_.track_running_stats || is_training(),
                                             .momentum = options_.momentum,
                                             .eps = options_.eps});
            });
        });
    });
}

template class InstanceNorm<1>;
template class InstanceNorm<2>;
template class InstanceNorm<3>;

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options)
    : num_groups_(num_groups), num_channels_(num_channels), eps_(options.eps) {
    if (num_groups < 1 || num_channels < 1 || num_channels % num_groups != 0)
        fail("GroupNorm: ", num_channels, " channels cannot form ", num_groups, " groups");
    if (!options.affine) return;
    const InitScope scope({options.dtype, options.device});
    weight = Parameter(ones(num_channels));
    bias = Parameter(zeros(num_channels));
}

Tensor GroupNorm::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) {
        named("GroupNorm", [&] { check_input_channels(x, num_channels_); });
        return group_norm(x, num_groups_, {weight, bias, eps_});
    });
}

LayerNorm::LayerNorm(Shape normalized_shape, const LayerNormOptions& options)
    : normalized_shape_(std::move(normalized_shape)), eps_(options.eps) {
    check_normalized_shape("LayerNorm", normalized_shape_);
    if (!options.elementwise_affine) return;
    const InitScope scope({options.dtype, options.device});
    weight = Parameter(ones(normalized_shape_));
    if (options.bias) bias = Parameter(zeros(normalized_shape_));
}

Tensor LayerNorm::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return layer_norm(x, normalized_shape_, {weight, bias, eps_}); });
}

RMSNorm::RMSNorm(Shape normalized_shape, const RMSNormOptions& options)
    : normalized_shape_(std::move(normalized_shape)), eps_(options.eps) {
    check_normalized_shape("RMSNorm", normalized_shape_);
    const InitScope scope({options.dtype, options.device});
    if (options.elementwise_affine) weight = Parameter(ones(normalized_shape_));
}

Tensor RMSNorm::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return rms_norm(x, normalized_shape_, {weight, eps_}); });
}

}  // namespace tenon::nn
