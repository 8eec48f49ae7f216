// The ops that this plugin takes.
#pragma once

#include "recipe.hpp"

namespace tenon::cuda_custom {

/// Returns the launches that solve a problem, or nothing to decline it.
using PlanFunction = std::optional<Recipe>(const Problem& problem, const Gpu& gpu);

PlanFunction plan_map, plan_map_each, plan_reduce, plan_matmul, plan_gather, plan_scatter, plan_scan, plan_sort,
    plan_softmax, plan_cross_entropy, plan_cross_entropy_backward, plan_batch_norm, plan_pool, plan_map_reduce,
    plan_region, plan_product, plan_few_rows, plan_convolution, plan_local_share, plan_layer_norm, plan_group_norm,
    plan_interpolate, plan_recurrence, plan_gather_add, plan_nonzero, plan_attention, plan_attention_dropout,
    plan_attention_backward, plan_scatter_extreme, plan_search, plan_carry_back, plan_likelihood, plan_bags,
    plan_triangle, plan_grid_sample, plan_roi_align, plan_fold;

struct Planner {
    const char* op;
    std::uint32_t dtypes;
    PlanFunction* plan;
    /// The minor version of the ABI whose dtypes and opcodes it takes.
    int knows_minor = 0;
};

inline constexpr std::uint32_t number_dtypes = all_dtypes & ~dtype_mask({DType::boolean});
inline constexpr std::uint32_t computed_dtypes = dtype_mask({DType::f32, DType::f64, DType::i32, DType::i64});
inline constexpr std::uint32_t real_dtypes = dtype_mask({DType::f32, DType::f64});
inline constexpr std::uint32_t half_dtypes = dtype_mask({DType::bf16, DType::f16});

inline constexpr Planner planners[] = {
    {"map", all_dtypes, plan_map, 1},
    {"map_each", all_dtypes, plan_map_each},
    {"map_reduce", all_dtypes, plan_map_reduce},
    {"region", all_dtypes, plan_region, 1},
    {"reduce", all_dtypes, plan_reduce},
    {"matmul", number_dtypes, plan_matmul},
    {"matmul_bias", floating_dtypes, plan_matmul},
    {"quantized_linear", half_dtypes | dtype_mask({DType::f32}), plan_product, 1},
    {"gather", all_dtypes, plan_gather, 1},
    {"scatter_add", computed_dtypes, plan_scatter},
    {"scatter_extreme", computed_dtypes, plan_scatter_extreme},
    {"searchsorted", all_dtypes, plan_search},
    {"scatter", all_dtypes, plan_scatter, 1},
    {"gather_add", dtype_mask({DType::f32}), plan_gather_add},
    {"nonzero", all_dtypes, plan_nonzero},
    {"scan", floating_dtypes | dtype_mask({DType::i64}), plan_scan},
    {"running_product", computed_dtypes, plan_scan},
    {"running_extreme", computed_dtypes, plan_scan},
    {"running_logsumexp", real_dtypes, plan_scan},
    {"carry_back", real_dtypes, plan_carry_back},
    {"nll_loss", floating_dtypes, plan_likelihood},
    {"embedding_bag", floating_dtypes, plan_bags},
    {"triangle", all_dtypes, plan_triangle, 1},
    {"grid_sample", floating_dtypes, plan_grid_sample},
    {"grid_sample_backward", floating_dtypes, plan_grid_sample},
    {"roi_align", floating_dtypes, plan_roi_align},
    {"roi_align_backward", floating_dtypes, plan_roi_align},
    {"fold", floating_dtypes, plan_fold},
    {"sort", all_dtypes, plan_sort},
    {"softmax", floating_dtypes, plan_softmax},
    {"softmax_backward", floating_dtypes, plan_softmax},
    {"cross_entropy", floating_dtypes, plan_cross_entropy},
    {"cross_entropy_backward", floating_dtypes, plan_cross_entropy_backward},
    {"convolution", floating_dtypes, plan_convolution},
    {"convolution_backward_data", floating_dtypes, plan_convolution},
    {"convolution_backward_weight", floating_dtypes, plan_convolution},
    {"local_share", floating_dtypes, plan_local_share},
    {"local_share_backward_data", floating_dtypes, plan_local_share},
    {"local_share_backward_weight", floating_dtypes, plan_local_share},
    {"layer_norm", floating_dtypes, plan_layer_norm},
    {"layer_norm_backward", floating_dtypes, plan_layer_norm},
    {"group_norm", floating_dtypes, plan_group_norm},
    {"group_norm_backward", floating_dtypes, plan_group_norm},
    {"interpolate", floating_dtypes, plan_interpolate},
    {"interpolate_backward", floating_dtypes, plan_interpolate},
    {"batch_norm", floating_dtypes, plan_batch_norm},
    {"batch_norm_backward", floating_dtypes, plan_batch_norm},
    {"max_pool", floating_dtypes, plan_pool},
    {"max_pool_indices", floating_dtypes | computed_dtypes, plan_pool},
    {"max_pool_backward", floating_dtypes, plan_pool},
    {"avg_pool", floating_dtypes, plan_pool},
    {"avg_pool_backward", floating_dtypes, plan_pool},
    {"recurrence", half_dtypes, plan_recurrence},
    {"recurrence_backward", half_dtypes, plan_recurrence},
    {"attention", half_dtypes, plan_attention},
    {"attention_dropout", half_dtypes, plan_attention_dropout},
    {"attention_backward", half_dtypes, plan_attention_backward},
};

/// Asks the planner of the problem's op.
inline std::optional<Recipe> plan(const Problem& problem, const Gpu& gpu) {
    for (const Planner& planner : planners) {
        if (planner.op == problem.op()) return planner.plan(problem, gpu);
    }
    return std::nullopt;
}

}  // namespace tenon::cuda_custom
