// The kernels of cpu_onednn. Each `prepare` returns null for a problem that it leaves to another kernel.
#pragma once

#include <tenon/plugin/kernel.hpp>

namespace tenon::onednn {

using namespace plugin;

enum class GemmLibrary;

/// Whether TENON_PREFER is set. Variants then also take the problems that are too small to be worth timing.
bool has_preferred_variant();

/// `prepare(T())` for the four dtypes that arithmetic is done in, and null for the others.
template <class Prepare>
std::unique_ptr<Plan> visit_computed(DType dtype, const Prepare& prepare) {
    switch (dtype) {
        case DType::f32: return prepare(0.0F);
        case DType::f64: return prepare(0.0);
        case DType::i32: return prepare(std::int32_t{0});
        case DType::i64: return prepare(std::int64_t{0});
        default: return nullptr;
    }
}

/// For a plan that only moves elements.
template <template <class> class MovingPlan>
std::unique_ptr<Plan> prepare_by_size(const Problem& problem) {
    switch (size_of(problem.output(0).dtype)) {
        case 1: return prepare_as<MovingPlan<std::uint8_t>>(problem);
        case 2: return prepare_as<MovingPlan<std::uint16_t>>(problem);
        case 4: return prepare_as<MovingPlan<std::uint32_t>>(problem);
        default: return prepare_as<MovingPlan<std::uint64_t>>(problem);
    }
}

std::unique_ptr<Plan> prepare_map(const Problem& problem);
std::unique_ptr<Plan> prepare_flip(const Problem& problem);
std::unique_ptr<Plan> prepare_reduce(const Problem& problem);
std::unique_ptr<Plan> prepare_map_reduce(const Problem& problem);
std::unique_ptr<Plan> prepare_norm_region(const Problem& problem);
std::unique_ptr<Plan> prepare_rectified_norm(const Problem& problem);
std::unique_ptr<Plan> prepare_epilogue(const Problem& problem);
std::unique_ptr<Plan> prepare_epilogue_by(const Problem& problem, GemmLibrary library);
std::unique_ptr<Plan> prepare_post_op(const Problem& problem);
std::unique_ptr<Plan> prepare_matmul(const Problem& problem);
std::unique_ptr<Plan> prepare_integer_matmul(const Problem& problem);
std::unique_ptr<Plan> prepare_matmul_by(const Problem& problem, GemmLibrary library);
std::unique_ptr<Plan> prepare_bf16_matmul(const Problem& problem);
std::unique_ptr<Plan> prepare_nonzero(const Problem& problem);
std::unique_ptr<Plan> prepare_gather(const Problem& problem);
std::unique_ptr<Plan> prepare_gather_columns(const Problem& problem);
std::unique_ptr<Plan> prepare_gather_rows(const Problem& problem);
std::unique_ptr<Plan> prepare_scatter(const Problem& problem);
std::unique_ptr<Plan> prepare_add_rows(const Problem& problem);
std::unique_ptr<Plan> prepare_runs(const Problem& problem);
std::unique_ptr<Plan> prepare_bags(const Problem& problem);
std::unique_ptr<Plan> prepare_likelihood(const Problem& problem);
std::unique_ptr<Plan> prepare_grid_sample(const Problem& problem);
std::unique_ptr<Plan> prepare_roi_align(const Problem& problem);
std::unique_ptr<Plan> prepare_fold(const Problem& problem);
std::unique_ptr<Plan> prepare_scan(const Problem& problem);
std::unique_ptr<Plan> prepare_linear_scan(const Problem& problem);
std::unique_ptr<Plan> prepare_running_extreme(const Problem& problem);
std::unique_ptr<Plan> prepare_search(const Problem& problem);
std::unique_ptr<Plan> prepare_sort(const Problem& problem);
std::unique_ptr<Plan> prepare_sort_buckets(const Problem& problem);
std::unique_ptr<Plan> prepare_convolution(const Problem& problem);
/// Its launch has one more output, which is laid out as the first and is added to it.
std::unique_ptr<Plan> prepare_convolution_with_addend(const Problem& problem);
std::unique_ptr<Plan> prepare_convolution_by_panels(const Problem& problem);
template <int tile_side>
std::unique_ptr<Plan> prepare_winograd(const Problem& problem);
std::unique_ptr<Plan> prepare_few_channels_backward_data(const Problem& problem);
std::unique_ptr<Plan> prepare_depthwise(const Problem& problem);
std::unique_ptr<Plan> prepare_weight_gradient(const Problem& problem);
std::unique_ptr<Plan> prepare_batch_norm(const Problem& problem);
std::unique_ptr<Plan> prepare_batch_norm_backward(const Problem& problem);
std::unique_ptr<Plan> prepare_layer_norm(const Problem& problem);
std::unique_ptr<Plan> prepare_group_norm(const Problem& problem);
std::unique_ptr<Plan> prepare_interpolate(const Problem& problem);
std::unique_ptr<Plan> prepare_adaptive_pool(const Problem& problem);
std::unique_ptr<Plan> prepare_pooling(const Problem& problem);
std::unique_ptr<Plan> prepare_recurrent(const Problem& problem);
std::unique_ptr<Plan> prepare_recurrent_backward(const Problem& problem);
std::unique_ptr<Plan> prepare_attention(const Problem& problem);
std::unique_ptr<Plan> prepare_softmax(const Problem& problem);
std::unique_ptr<Plan> prepare_cross_entropy(const Problem& problem);
std::unique_ptr<Plan> prepare_cross_entropy_backward(const Problem& problem);
std::unique_ptr<Plan> prepare_elimination(const Problem& problem);
std::unique_ptr<Plan> prepare_orthogonal(const Problem& problem);
std::unique_ptr<Plan> prepare_fourier(const Problem& problem);

}  // namespace tenon::onednn
