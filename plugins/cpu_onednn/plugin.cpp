#include <tenon/plugin/plugin.hpp>

#include <hwy/targets.h>

#include <cstdlib>

#include "attention/attention_few_queries.hpp"
#include "matmul/gemm.hpp"
#include "packed/packed_layer.hpp"
#include "quantized/quantized_linear.hpp"
#include "runtime/kernels.hpp"
#include "runtime/neighbours.hpp"
#include "signal/complex_product.hpp"

namespace tenon::onednn {
namespace {

constexpr std::uint32_t f32_only = dtype_mask({DType::f32});
constexpr std::uint32_t bf16_only = dtype_mask({DType::bf16});
constexpr std::uint32_t f32_or_half = dtype_mask({DType::f32, DType::bf16, DType::f16});
constexpr std::uint32_t f32_or_f64 = dtype_mask({DType::f32, DType::f64});

/// A kernel for a class of problems on which it beats the general one is asked first. One that is asked last runs
/// only where it has been timed and has won.
constexpr int if_faster = 90;
constexpr int general = 100;
constexpr int specialised = 110;

constexpr std::uint32_t computed_dtypes = dtype_mask({DType::f32, DType::f64, DType::i32, DType::i64});

struct Entry {
    const char* op;
    const char* variant;
    Prepare prepare;
    std::uint32_t dtypes = f32_only;
    int priority = general;
};

template <GemmLibrary library>
std::unique_ptr<Plan> prepare_gemm(const Problem& problem) {
    return problem.op() == "region" ? prepare_epilogue_by(problem, library) : prepare_matmul_by(problem, library);
}

constexpr Entry entries[] = {
    {"map", "simd", prepare_map, all_dtypes},
    {"map_each", "simd", prepare_map, all_dtypes},
    {"flip", "simd", prepare_flip, all_dtypes},
    {"map_reduce", "simd", prepare_map_reduce, all_dtypes},
    {"region", "norm", prepare_norm_region, all_dtypes},
    {"region", "rectified", prepare_rectified_norm, all_dtypes, specialised},
    {"region", "epilogue", prepare_epilogue, all_dtypes},
    {"region", "onednn", prepare_gemm<GemmLibrary::onednn>, f32_only, if_faster},
    {"region", "openblas", prepare_gemm<GemmLibrary::openblas>, f32_only, if_faster},
    {"region", "panels", prepare_gemm<GemmLibrary::panels>, f32_only, if_faster},
    {"region", "post_op", prepare_post_op, f32_only, specialised},
    {"reduce", "simd", prepare_reduce, all_dtypes},
    {"nonzero", "stretches", prepare_nonzero, all_dtypes},
    {"gather", "simd", prepare_gather, all_dtypes},
    {"gather", "columns", prepare_gather_columns, all_dtypes, specialised},
    {"gather", "rows", prepare_gather_rows, all_dtypes, specialised},
    {"scatter", "simd", prepare_scatter, all_dtypes},
    {"scatter_add", "simd", prepare_scatter, all_dtypes},
    {"scatter_add", "rows", prepare_add_rows, f32_only, specialised},
    {"gather_add", "rows", prepare_add_rows},
    {"runs", "stretches", prepare_runs, all_dtypes},
    {"embedding_bag", "rows", prepare_bags},
    {"nll_loss", "rows", prepare_likelihood},
    {"grid_sample", "taps", prepare_grid_sample},
    {"grid_sample_backward", "taps", prepare_grid_sample},
    {"roi_align", "taps", prepare_roi_align},
    {"roi_align_backward", "taps", prepare_roi_align},
    {"fold", "planes", prepare_fold},
    {"scatter_extreme", "simd", prepare_scatter, computed_dtypes},
    {"scan", "lines", prepare_scan, floating_dtypes | dtype_mask({DType::i64})},
    {"running_product", "lines", prepare_linear_scan, f32_or_f64},
    {"carry_back", "lines", prepare_linear_scan, f32_or_f64},
    {"running_extreme", "lines", prepare_running_extreme, computed_dtypes},
    {"searchsorted", "binary", prepare_search, computed_dtypes},
    {"sort", "vqsort", prepare_sort, all_dtypes},
    {"topk", "vqsort", prepare_sort, all_dtypes},
    {"sort", "buckets", prepare_sort_buckets, all_dtypes, specialised},
    {"topk", "buckets", prepare_sort_buckets, all_dtypes, specialised},
    {"matmul", "gemm", prepare_matmul, all_dtypes},
    {"matmul", "onednn", prepare_gemm<GemmLibrary::onednn>, floating_dtypes, if_faster},
    {"matmul", "openblas", prepare_gemm<GemmLibrary::openblas>, floating_dtypes, if_faster},
    {"matmul", "panels", prepare_gemm<GemmLibrary::panels>, floating_dtypes, if_faster},
    {"matmul", "bf16", prepare_bf16_matmul, bf16_only, specialised},
    {"integer_matmul", "pairs", prepare_integer_matmul, dtype_mask({DType::u8, DType::i8, DType::i32})},
    {"matmul_bias", "bf16", prepare_bf16_matmul, bf16_only, specialised},
    {"matmul_bias", "gemm", prepare_matmul, floating_dtypes},
    {"matmul_bias", "onednn", prepare_gemm<GemmLibrary::onednn>, floating_dtypes, if_faster},
    {"matmul_bias", "openblas", prepare_gemm<GemmLibrary::openblas>, floating_dtypes, if_faster},
    {"matmul_bias", "panels", prepare_gemm<GemmLibrary::panels>, floating_dtypes, if_faster},
    {"convolution", "onednn", prepare_convolution, f32_only | bf16_only},
    {"convolution_backward_data", "onednn", prepare_convolution, f32_only | bf16_only},
    {"convolution_backward_data", "few_channels", prepare_few_channels_backward_data, f32_only, specialised},
    {"convolution_backward_weight", "onednn", prepare_convolution},
    {"convolution_backward_weight", "outer", prepare_weight_gradient, f32_only, specialised},
    {"convolution", "depthwise", prepare_depthwise, f32_only, specialised},
    {"convolution_backward_data", "depthwise", prepare_depthwise, f32_only, specialised},
    {"convolution_backward_weight", "depthwise", prepare_depthwise, f32_only, specialised},
    {"convolution", "panels", prepare_convolution_by_panels, f32_only, if_faster},
    {"convolution_backward_data", "panels", prepare_convolution_by_panels, f32_only, if_faster},
    {"convolution_backward_weight", "panels", prepare_convolution_by_panels, f32_only, if_faster},
    {"convolution", "winograd2", prepare_winograd<2>, f32_only, if_faster},
    {"convolution", "winograd4", prepare_winograd<4>, f32_only, if_faster},
    {"convolution_backward_data", "winograd2", prepare_winograd<2>, f32_only, if_faster},
    {"convolution_backward_data", "winograd4", prepare_winograd<4>, f32_only, if_faster},
    {"convolution_backward_weight", "winograd2", prepare_winograd<2>, f32_only, if_faster},
    {"convolution_backward_weight", "winograd4", prepare_winograd<4>, f32_only, if_faster},
    {"batch_norm", "simd", prepare_batch_norm, f32_only | bf16_only},
    {"batch_norm_backward", "simd", prepare_batch_norm_backward, f32_only | bf16_only},
    {"layer_norm", "simd", prepare_layer_norm},
    {"layer_norm_backward", "simd", prepare_layer_norm},
    {"group_norm", "simd", prepare_group_norm},
    {"group_norm_backward", "simd", prepare_group_norm},
    {"adaptive_avg_pool", "simd", prepare_adaptive_pool},
    {"adaptive_avg_pool_backward", "simd", prepare_adaptive_pool},
    {"interpolate", "simd", prepare_interpolate},
    {"interpolate_backward", "simd", prepare_interpolate},
    {"max_pool", "simd", prepare_pooling},
    {"max_pool_indices", "simd", prepare_pooling, dtype_mask({DType::f32, DType::i32, DType::i64})},
    {"max_pool_backward", "simd", prepare_pooling},
    {"avg_pool", "simd", prepare_pooling},
    {"avg_pool_backward", "simd", prepare_pooling},
    {"recurrent", "fused", prepare_recurrent},
    {"recurrent_backward", "fused", prepare_recurrent_backward},
    {"attention", "tiled", prepare_attention, f32_or_half},
    {"attention_backward", "tiled", prepare_attention, f32_or_half},
    {"softmax", "simd", prepare_softmax},
    {"softmax_backward", "simd", prepare_softmax},
    {"cross_entropy", "simd", prepare_cross_entropy},
    {"cross_entropy_backward", "simd", prepare_cross_entropy_backward},
    {"attention", "few_queries", prepare_few_queries_attention, f32_or_half, specialised},
    {"quantized_linear", "pairs", prepare_quantized_linear, f32_or_half},
    {"pack_weight", "direct", prepare_packed<0>},
    {"pack_weight", "winograd2", prepare_packed<2>, f32_only, specialised},
    {"pack_weight", "winograd4", prepare_packed<4>, f32_only, specialised},
    {"packed_layer", "direct", prepare_packed<0>},
    {"packed_layer", "winograd2", prepare_packed<2>},
    {"packed_layer", "winograd4", prepare_packed<4>},
    {"solve", "lapack", prepare_elimination, f32_or_f64},
    {"solve_triangular", "lapack", prepare_elimination, f32_or_f64},
    {"determinant", "lapack", prepare_elimination, f32_or_f64},
    {"cholesky", "lapack", prepare_elimination, f32_or_f64},
    {"qr", "lapack", prepare_orthogonal, f32_or_f64},
    {"eigh", "lapack", prepare_orthogonal, f32_or_f64},
    {"svd", "lapack", prepare_orthogonal, f32_or_f64},
    {"complex_product", "simd", prepare_complex_product},
    {"fft", "kissfft", prepare_fourier, f32_or_f64},
};

std::string environment(const char* name) {
    const char* value = std::getenv(name);
    return value == nullptr ? "" : value;
}

/// TENON_MAX_SIMD caps the instruction set of this plugin's own kernels, so that one machine can test each.
void limit_instruction_set() {
    const std::string name = environment("TENON_MAX_SIMD");
    if (name.empty() || name == "avx512") return;
    if (name != "avx2" && name != "baseline") {
        throw std::invalid_argument("TENON_MAX_SIMD=" + name + " is none of avx512, avx2 and baseline");
    }
    // Highway numbers its targets from the best down.
    hwy::DisableTargets(name == "avx2" ? HWY_AVX2 - 1 : 2 * HWY_AVX2 - 1);
}

/// Verification bounds each result by its own terms, which Winograd's method does not promise.
bool allows_winograd() {
    const std::string value = environment("TENON_WINOGRAD");
    if (!value.empty() && value != "0" && value != "1") {
        throw std::invalid_argument("TENON_WINOGRAD=" + value + ": use 0 or 1");
    }
    return value.empty() ? environment("TENON_VERIFY") != "1" : value == "1";
}

bool knows_1_1(std::string_view op) {
    return op == "map" || op == "map_each" || op == "flip" || op == "gather" || op == "scatter" ||
           op == "integer_matmul" || op == "quantized_linear";
}

/// TENON_PREFER names a variant that is asked before all others, so that tests reach it without its having to win.
void add_kernels(Plugin& plugin) {
    const std::string preferred = environment("TENON_PREFER");
    const bool has_winograd = allows_winograd();
    if (has_rival_pool()) {
        log(TENON_LOG_WARNING,
            "this OpenBLAS is built on pthreads, which would compete with OpenMP's threads, so only "
            "f64 products use it. Install its OpenMP build");
    }
    bool is_known = preferred.empty();
    for (const auto& [op, variant, prepare, dtypes, priority] : entries) {
        if (!has_winograd && std::string_view(variant).starts_with("winograd")) continue;
        if (has_rival_pool() && variant == std::string_view("openblas")) continue;
        is_known = is_known || variant == preferred;
        plugin.add(Kernel{.op = op,
                          .variant = variant,
                          .dtypes = dtypes,
                          .priority = variant == preferred ? specialised + 1 : priority,
                          .prepare = prepare,
                          .knows_minor = knows_1_1(op) ? 1 : 0});
    }
    if (!is_known) throw std::invalid_argument("TENON_PREFER=" + preferred + " is no variant of cpu_onednn");
}

}  // namespace

bool has_preferred_variant() {
    return !environment("TENON_PREFER").empty();
}

}  // namespace tenon::onednn

TENON_PLUGIN("cpu_onednn", TENON_VERSION, plugin) {
    tenon::onednn::limit_instruction_set();
    tenon::onednn::add_kernels(plugin);
    tenon::onednn::prepare_for_forks();
}
