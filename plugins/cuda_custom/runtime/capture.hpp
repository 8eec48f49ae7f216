// Turning launches into a CUDA graph.
#pragma once

#include <tenon/plugin/abi.h>

#include "driver.hpp"

namespace tenon::cuda_custom {

/// The arguments of `tenon_capture_extension.capture`.
struct StepsToCapture {
    std::int32_t count;
    const std::int32_t* const* waits;
    tenon_status (*enqueue)(void* context, std::int32_t step, void* stream);
    void* context;
};

/// The graph of `steps` in the current context, in which steps that do not wait for each other are parallel branches.
/// Gives null if `enqueue` fails, which has then reported why.
CUgraphExec capture_graph(const StepsToCapture& steps);

}  // namespace tenon::cuda_custom
