#include <tenon/plugin/plugin.hpp>

#include "kernels.hpp"

using namespace tenon::reference;

TENON_PLUGIN("cpu_reference", TENON_VERSION, plugin) {
    const std::pair<const char*, Prepare> kernels[] = {
        {"map", prepare_map},       {"reduce", prepare_reduce},       {"matmul", prepare_matmul},
        {"gather", prepare_gather}, {"scatter_add", prepare_scatter}, {"scatter", prepare_scatter},
        {"scan", prepare_scan},     {"sort", prepare_sort},
    };
    for (const auto& [op, prepare] : kernels) {
        // For the other ops Tenon widens the newer integers, which lets a faster plugin take them.
        const bool knows_1_1 = prepare == prepare_map || prepare == prepare_gather || prepare == prepare_scatter;
        plugin.add(Kernel{.op = op, .priority = 0, .prepare = prepare, .knows_minor = knows_1_1 ? 1 : 0});
    }

    const std::pair<const char*, Prepare> wide_kernels[] = {
        {"solve", prepare_elimination},       {"solve_triangular", prepare_elimination},
        {"determinant", prepare_elimination}, {"cholesky", prepare_elimination},
        {"qr", prepare_orthogonal},           {"eigh", prepare_orthogonal},
        {"svd", prepare_orthogonal},          {"fft", prepare_fourier},
    };
    constexpr std::uint32_t wide = dtype_mask({tenon::DType::f32, tenon::DType::f64});
    for (const auto& [op, prepare] : wide_kernels)
        plugin.add(Kernel{.op = op, .dtypes = wide, .priority = 0, .prepare = prepare});
}
