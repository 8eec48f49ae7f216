// All steps are captured on one stream. Before each, the nodes that the stream's next launch will depend on are
// replaced by the last nodes of the steps that it waits for. That is safe because a kernel's only scratch memory is its
// workspace.
#include "capture.hpp"

#include <algorithm>
#include <vector>

namespace tenon::cuda_custom {
namespace {

using Nodes = std::vector<CUgraphNode>;

/// The nodes that the next launch on `stream` will depend on.
Nodes dependencies_of(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode* nodes = nullptr;
    std::size_t count = 0;
#if CUDA_VERSION >= 13000
    const CUgraphEdgeData* edges = nullptr;  // they can only weaken a dependency, but the driver insists on telling
    const CUresult result = cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count);
#else
    const CUresult result = cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count);
#endif
    check(result, "querying a capture");
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) throw std::runtime_error("a kernel did what cannot be captured");
    return {nodes, nodes + count};
}

void set_dependencies(CUstream stream, Nodes nodes) {
    // Two steps end in the same node if one of them launched nothing.
    for (auto node = nodes.begin(); node != nodes.end(); ++node)
        nodes.erase(std::remove(node + 1, nodes.end(), *node), nodes.end());
    constexpr unsigned replace = CU_STREAM_SET_CAPTURE_DEPENDENCIES;
#if CUDA_VERSION >= 13000
    const CUresult result = cuStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(), replace);
#else
    const CUresult result = cuStreamUpdateCaptureDependencies(stream, nodes.data(), nodes.size(), replace);
#endif
    check(result, "ordering captured kernels");
}

/// A graph keeps the address of a copy's source, not its bytes. Host memory that is not page-locked was meant for one
/// call, and may be gone by the first launch.
void reject_pageable_copies(CUgraph graph) {
    std::size_t count = 0;
    check(cuGraphGetNodes(graph, nullptr, &count), "listing a graph");
    Nodes nodes(count);
    if (count > 0) check(cuGraphGetNodes(graph, nodes.data(), &count), "listing a graph");
    for (CUgraphNode node : nodes) {
        CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
        check(cuGraphNodeGetType(node, &type), "listing a graph");
        if (type != CU_GRAPH_NODE_TYPE_MEMCPY) continue;
        CUDA_MEMCPY3D copy = {};
        check(cuGraphMemcpyNodeGetParams(node, &copy), "listing a graph");
        const CUdeviceptr source =
            copy.srcMemoryType == CU_MEMORYTYPE_HOST ? reinterpret_cast<CUdeviceptr>(copy.srcHost) : copy.srcDevice;
        unsigned memory = 0;
        if (copy.srcMemoryType != CU_MEMORYTYPE_ARRAY &&
            cuPointerGetAttribute(&memory, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, source) != CUDA_SUCCESS) {
            throw std::runtime_error("a kernel copies from host memory that is not page-locked");
        }
    }
}

bool enqueue_all(const StepsToCapture& steps, CUstream stream) {
    std::vector<Nodes> ends;
    std::vector<bool> is_awaited(steps.count);
    for (std::int32_t step = 0; step < steps.count; ++step) {
        Nodes before;
        for (const std::int32_t* earlier = steps.waits[step]; *earlier >= 0; ++earlier) {
            before.insert(before.end(), ends.at(*earlier).begin(), ends.at(*earlier).end());
            is_awaited[*earlier] = true;
        }
        if (step > 0) set_dependencies(stream, before);
        if (steps.enqueue(steps.context, step, stream) != TENON_OK) return false;
        ends.push_back(dependencies_of(stream));
    }

    // Libraries fork streams of their own, and a capture may end only once all of those lead back to its stream.
    Nodes last;
    for (std::int32_t step = 0; step < steps.count; ++step) {
        if (!is_awaited[step]) last.insert(last.end(), ends[step].begin(), ends[step].end());
    }
    set_dependencies(stream, last);
    return true;
}

}  // namespace

CUgraphExec capture_graph(const StepsToCapture& steps) {
    CUstream stream = nullptr;
    check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
    const StreamOwner stream_owner(stream);

    check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "starting a capture");
    bool is_complete = false;
    std::exception_ptr failure;
    try {
        is_complete = enqueue_all(steps, stream);
    } catch (...) {
        failure = std::current_exception();  // the capture must end first
    }
    CUgraph graph = nullptr;
    const CUresult ended = cuStreamEndCapture(stream, &graph);
    const GraphOwner graph_owner(graph);
    if (failure) std::rethrow_exception(failure);
    if (!is_complete) return nullptr;
    check(ended, "capturing kernels");
    reject_pageable_copies(graph);

    CUgraphExec executable = nullptr;
    check(cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiating a graph");
    return executable;
}

}  // namespace tenon::cuda_custom
