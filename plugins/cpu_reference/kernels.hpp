// The reference kernels: the plainest code that is right, for other backends to be tested against.
#pragma once

#include <tenon/plugin/element.hpp>
#include <tenon/plugin/kernel.hpp>
#include <tenon/plugin/loop.hpp>

#include <cmath>

namespace tenon::reference {

using namespace plugin;

std::unique_ptr<Plan> prepare_map(const Problem& problem);
std::unique_ptr<Plan> prepare_reduce(const Problem& problem);
std::unique_ptr<Plan> prepare_matmul(const Problem& problem);
std::unique_ptr<Plan> prepare_gather(const Problem& problem);
std::unique_ptr<Plan> prepare_scatter(const Problem& problem);
std::unique_ptr<Plan> prepare_scan(const Problem& problem);
std::unique_ptr<Plan> prepare_sort(const Problem& problem);
std::unique_ptr<Plan> prepare_elimination(const Problem& problem);
std::unique_ptr<Plan> prepare_orthogonal(const Problem& problem);
std::unique_ptr<Plan> prepare_fourier(const Problem& problem);

/// Sums and products of integers wrap, so they are taken in an unsigned type.
using Wrapping = std::uint64_t;

template <class T>
bool is_nan(T value) {
    return std::isnan(static_cast<double>(value));
}

}  // namespace tenon::reference
