#include "graph.hpp"

#include <tenon/plugin/host.hpp>

#include <algorithm>
#include <optional>

#include "image.hpp"

namespace tenon::cudnn {
namespace {

/// An engine may always have this much workspace, and beyond it twice what its operands take.
constexpr std::size_t base_workspace_limit = 64 << 20;

class GraphPlan : public Plan {
public:
    GraphPlan(Libraries& libraries, const Descriptor& configuration, Dims operands)
        : libraries_(libraries), operands_(std::move(operands)) {
        const CudnnLease cudnn = libraries.cudnn();
        plan_.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, cudnn.handle)
            .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
            .finalize();
        workspace_size_ = plan_.values<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE).at(0);
    }

    std::size_t workspace_size() const override { return workspace_size_; }

    void run(const Launch& launch) const override {
        std::vector<void*> addresses;
        addresses.reserve(operands_.size());
        for (const std::int64_t index : operands_) addresses.push_back(launch.operand(static_cast<int>(index)));
        Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
        arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, operands_)
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses)
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, launch.workspace<void>())
            .finalize();
        const CudnnLease cudnn = libraries_.cudnn(launch.stream());
        check(cudnnBackendExecute(cudnn.handle, plan_.get(), arguments.get()), "cudnnBackendExecute");
    }

private:
    Libraries& libraries_;
    Dims operands_;
    Descriptor plan_{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
    std::size_t workspace_size_ = 0;
};

bool is_allowed(cudnnBackendNumericalNote_t note, const Problem& problem) {
    switch (note) {
        case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return problem.input(0).dtype != DType::f32 || problem.allows_tf32();
        case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC: return !problem.requires_determinism();
        case CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP: return true;
        // The rest narrow the inputs' range or the sums' precision, or are FFT and Winograd transforms, which are less
        // accurate and spread a NaN or an infinity over a whole tile.
        default: return false;
    }
}

/// The engine of `configuration`, unless its notes rule it out.
std::optional<Engine> suitable_engine(const Descriptor& configuration, const Problem& problem) {
    const Descriptor engine = configuration.child(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    const auto numerics =
        engine.values<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
    const auto behavior =
        engine.values<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
    if (!std::ranges::all_of(numerics, [&](auto note) { return is_allowed(note, problem); })) return {};
    // Compiling an engine holds up `prepare` for 0.3 s or more.
    if (std::ranges::count(behavior, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) != 0) return {};
    return Engine{engine.values<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX).at(0),
                  std::ranges::count(numerics, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) != 0};
}

/// The engine configurations that a heuristic proposes, best first.
std::vector<Descriptor> proposals(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
    try {
        return Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
            .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
            .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode)
            .finalize()
            .children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    } catch (const Unsupported&) {
        return {};
    }
}

/// A tensor's descriptor, not yet finalized.
Descriptor tensor(std::int64_t id, const TensorInfo& view) {
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, data_type(view.dtype))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, view.shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, view.strides)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, std::int64_t{view.alignment});
}

}  // namespace

Graph::Graph(const Problem& problem)
    : problem_(problem), next_intermediate_id_(problem.input_count() + problem.output_count()) {
    require_aligned(problem);
}

Descriptor Graph::input(int index, const TensorInfo& view) {
    operands_.push_back(index);
    operand_bytes_ += view.numel() * size_of(view.dtype);
    return tensor(index, view).finalize();
}

Descriptor Graph::intermediate(const TensorInfo& view) {
    return tensor(next_intermediate_id_++, view).set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, true).finalize();
}

Descriptor Graph::pointwise(cudnnPointwiseMode_t mode) const {
    return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
        .set(CUDNN_ATTR_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, data_type(compute_type(problem_.input(0).dtype)));
}

void Graph::add_relu(const Descriptor& argument, const Descriptor& result) {
    Descriptor function = pointwise(CUDNN_POINTWISE_RELU_FWD);
    const cudnnNanPropagation_t propagation = CUDNN_PROPAGATE_NAN;
    check(cudnnBackendSetAttribute(function.get(), CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, 1,
                                   &propagation),
          "cudnnBackendSetAttribute");
    add(Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize())
            .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, argument)
            .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result));
}

void Graph::add_pointwise(cudnnPointwiseMode_t mode, const Descriptor& first, const Descriptor& second,
                          const Descriptor& result) {
    add(Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, pointwise(mode).finalize())
            .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, first)
            .set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, second)
            .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result));
}

Candidates Graph::candidates(int count, int first, const Errata& is_faulty) const {
    Libraries& libraries = Libraries::of(problem_);
    Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, libraries.cudnn().handle)
        .finalize();

    const std::size_t workspace_limit = base_workspace_limit + 2 * operand_bytes_;
    Candidates result;
    int rank = -1;
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
        for (const Descriptor& configuration : proposals(graph, mode)) {
            if (++rank < first) continue;
            const std::optional<Engine> engine = suitable_engine(configuration, problem_);
            if (!engine || is_faulty(*engine)) continue;
            try {
                auto plan = std::make_unique<GraphPlan>(libraries, configuration, operands_);
                if (plan->workspace_size() > workspace_limit) continue;
                result.push_back({rank, std::move(plan)});
                log(TENON_LOG_DEBUG, std::string(problem_.op()) + " candidate " + std::to_string(rank) + ": engine " +
                                         std::to_string(engine->index));
            } catch (const std::runtime_error& error) {  // a heuristic does not check all that its engines need
                log(TENON_LOG_DEBUG, std::string(problem_.op()) + " skips an engine: " + error.what());
            }
            if (std::ssize(result) == count) return result;
        }
    }
    return result;
}

}  // namespace tenon::cudnn
