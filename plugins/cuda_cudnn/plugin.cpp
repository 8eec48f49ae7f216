#include <tenon/plugin/plugin.hpp>

#include "kernels.hpp"

using namespace tenon::cudnn;

namespace {

template <Prepare Function>
std::unique_ptr<Plan> prepare_or_decline(const Problem& problem) {
    try {
        return Function(problem);
    } catch (const Unsupported& reason) {
        log(TENON_LOG_DEBUG, "cuda_cudnn declines " + std::string(problem.op()) + ": " + reason.what());
        return nullptr;
    }
}

// Around cuda_custom's 100, whose own pooling is faster than cuDNN's.
constexpr int first_choice = 200;
constexpr int second_choice = 50;

template <Prepare Function>
Kernel kernel(const char* op, const char* variant, int priority = first_choice) {
    return {.op = op,
            .variant = variant,
            .device_kind = "cuda",
            .dtypes = floating_dtypes,
            .priority = priority,
            .prepare = prepare_or_decline<Function>};
}

}  // namespace

TENON_PLUGIN("cuda_cudnn", TENON_VERSION, plugin) {
    plugin.add(kernel<prepare_matmul>("matmul", "cublaslt"));
    plugin.add(kernel<prepare_matmul>("matmul_bias", "cublaslt"));
    plugin.add(kernel<prepare_convolution>("convolution", "cudnn"));
    plugin.add(kernel<prepare_convolution_backward_data>("convolution_backward_data", "cudnn"));
    plugin.add(kernel<prepare_convolution_backward_weight>("convolution_backward_weight", "cudnn"));
    plugin.add(kernel<prepare_region>("region", "epilogue"));
    plugin.add(kernel<prepare_avg_pool>("avg_pool", "cudnn", second_choice));
    plugin.add(kernel<prepare_avg_pool_backward>("avg_pool_backward", "cudnn", second_choice));
    plugin.add(kernel<prepare_recurrent>("recurrent", "cudnn"));
    plugin.add(kernel<prepare_recurrent_backward>("recurrent_backward", "cudnn"));
#ifdef TENON_CUDNN_ATTENTION
    // These compile for each length, which has to be worth a trial.
    plugin.add(kernel<prepare_attention>("attention", "cudnn", second_choice));
    plugin.add(kernel<prepare_attention>("attention_backward", "cudnn", second_choice));
#endif
}
