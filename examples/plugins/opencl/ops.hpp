// The five base ops. Tenon's docs/kernels.md has their contracts.
#pragma once

#include "plan.hpp"

namespace opencl {

std::unique_ptr<Plan> prepare_map(const Problem& problem);
std::unique_ptr<Plan> prepare_reduce(const Problem& problem);
std::unique_ptr<Plan> prepare_matmul(const Problem& problem);
std::unique_ptr<Plan> prepare_gather(const Problem& problem);
std::unique_ptr<Plan> prepare_scatter_add(const Problem& problem);

}  // namespace opencl
