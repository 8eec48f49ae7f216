// Convolution, with its bias and a relu, and its two gradients through cuDNN's graph API.
#include <tenon/plugin/host.hpp>

#include <cstdlib>

#include "epilogue.hpp"
#include "kernels.hpp"
#include "runtime/graph.hpp"
#include "runtime/image.hpp"
#include "runtime/scratch.hpp"

namespace tenon::cudnn {
namespace {

/// cuDNN's names for the parts of one of the three operations. `x` and `y` may stand for their gradients.
struct Direction {
    cudnnBackendDescriptorType_t type;
    Descriptor::Name geometry, x, weight, y, alpha, beta;
};

constexpr Direction forward{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};

constexpr Direction backward_data{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};

constexpr Direction backward_weight{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};

/// The forward convolution that a problem computes or differentiates. cuDNN infers the groups from the shapes.
struct Convolution {
    TensorInfo x;
    TensorInfo weight;
    TensorInfo y;
    Dims stride;
    Dims padding;
    Dims dilation;
    Descriptor geometry{CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR};
    int candidate_limit;
    bool is_strided = false;

    Convolution(const Problem& problem, const TensorInfo& x_info, const TensorInfo& weight_info,
                const TensorInfo& y_info)
        : x(as_image(x_info)),
          weight(as_image(weight_info)),
          y(as_image(y_info)),
          stride(spatial_attribute(problem, "stride", 1)),
          padding(spatial_attribute(problem, "padding", 0)),
          dilation(spatial_attribute(problem, "dilation", 1)),
          candidate_limit(cudnn::candidate_limit(problem, static_cast<double>(y.numel() * weight.strides[0]))) {
        require_fits_grid(groups(), "groups");
        const bool is_depthwise = groups() > 1 && groups() == x.shape[1] && groups() == y.shape[1];
        require(!is_depthwise || x.rank() > 4 || weight.numel() / groups() > 128,
                "its depthwise engines are slow, or let a NaN into other channels");
        for (int axis = 0; axis < x.rank() - 2; ++axis) {
            is_strided = is_strided || stride[axis] > 1;
            const std::int64_t reach = (weight.shape[axis + 2] - 1) * dilation[axis] + 1;
            const std::int64_t slack = x.shape[axis + 2] + 2 * padding[axis] - reach;
            require(slack >= 0 && y.shape[axis + 2] == slack / stride[axis] + 1,
                    "the output's size is not the one that cuDNN derives");
        }
        geometry.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, data_type(compute_type(x.dtype)))
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::int64_t{x.rank() - 2})
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, stride)
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, dilation)
            .finalize();
    }

    std::int64_t groups() const { return x.shape[1] / weight.shape[1]; }

    Descriptor operation(const Direction& direction, const Descriptor& x_tensor, const Descriptor& weight_tensor,
                         const Descriptor& y_tensor) const {
        Descriptor result(direction.type);
        result.set(direction.geometry, geometry)
            .set(direction.x, x_tensor)
            .set(direction.weight, weight_tensor)
            .set(direction.y, y_tensor);
        if (x.dtype == DType::f64) return result.set(direction.alpha, 1.0).set(direction.beta, 0.0);
        return result.set(direction.alpha, 1.0F).set(direction.beta, 0.0F);
    }
};

// Two kinds of engine leak a NaN only from some channels or pixels, which a probe could miss.

/// Tensor-core engines merge narrow groups, with zeros for the weights between them, so a NaN leaks into other groups.
bool merges_groups(const Convolution& convolution, const Engine& engine) {
    const bool is_wide =
        convolution.weight.shape[1] % 32 == 0 && convolution.y.shape[1] / convolution.groups() % 32 == 0;
    return engine.uses_tensor_cores && convolution.groups() > 1 && !is_wide;
}

/// With a stride and few channels, their gradient of the input has a NaN in pixels outside its window.
bool merges_phases(const Convolution& convolution, const Engine& engine) {
    return engine.uses_tensor_cores && convolution.is_strided && convolution.weight.shape[1] % 8 != 0;
}

bool leaks_nan(const Convolution& convolution, Pass pass, const Engine& engine) {
    if (pass == Pass::backward_weight) return false;
    return merges_groups(convolution, engine) || (pass == Pass::backward_data && merges_phases(convolution, engine));
}

/// Runs a candidate on the probe's operands, which also loads its code, for which `run` must not wait.
bool passes(const ConvolutionProbe& probe, const Fusion& fusion, const Candidate& candidate) {
    const int result = fusion.whole.input_count();
    std::optional<std::string> error;
    try {
        const Scratch scratch(fusion.whole, candidate.plan->workspace_size(), 0);
        for (const int index : {0, 1}) scratch.fill(static_cast<int>(fusion.inputs[index]), probe.input(index));
        scratch.fill(result, 0xff);  // NaN in every floating dtype
        candidate.plan->run(scratch.launch());
        error = probe.find_error(
            [&](std::int64_t offset, std::int64_t count) { return scratch.read(result, offset, count); });
    } catch (const std::bad_alloc&) {
        throw Unsupported("there is no memory to try the engine in");
    } catch (const std::runtime_error& failure) {
        error = failure.what();
    }
    if (error) {
        log(TENON_LOG_DEBUG, std::string(fusion.whole.op()) + " candidate " + std::to_string(candidate.rank) +
                                 " fails its probe: " + *error);
    }
    return !error;
}

/// The best of cuDNN's proposals that may be taken, counted from 0, if tests want to reach the later ones.
std::optional<int> best_allowed_rank() {
    const char* value = std::getenv("TENON_MAX_CUDNN_CHOICE");
    if (value == nullptr || *value == 0) return std::nullopt;
    char* end = nullptr;
    const long rank = std::strtol(value, &end, 10);
    if (*end != 0 || rank < 0 || rank > 9999)
        throw std::invalid_argument(std::string("TENON_MAX_CUDNN_CHOICE=") + value + " is not from 0 to 9999");
    return static_cast<int>(rank);
}

std::unique_ptr<Plan> best_plan(const Fusion& fusion, const Graph& graph, const Convolution& convolution, Pass pass) {
    const std::optional<int> least = best_allowed_rank();
    const Errata errata = [&](const Engine& engine) { return leaks_nan(convolution, pass, engine); };
    const Propose propose = [&](int count, int first) {
        return graph.candidates(count, std::max(first, least.value_or(0)), errata);
    };
    const ConvolutionProbe probe({.pass = pass,
                                  .dtype = convolution.x.dtype,
                                  .x = convolution.x.shape,
                                  .weight = convolution.weight.shape,
                                  .y = convolution.y.shape,
                                  .stride = convolution.stride,
                                  .padding = convolution.padding,
                                  .dilation = convolution.dilation,
                                  .allows_tf32 = fusion.op.allows_tf32(),
                                  .has_relu = fusion.has_relu});
    return fastest_fusion(fusion, least ? 1 : convolution.candidate_limit, propose,
                          [&](const Candidate& candidate) { return passes(probe, fusion, candidate); });
}

}  // namespace

std::unique_ptr<Plan> prepare_fused_convolution(const Fusion& fusion) {
    const Problem& op = fusion.op;
    require(!fusion.addend && fusion.inputs[0] != fusion.inputs[1], "it adds a tensor, or reads one twice");
    const Convolution convolution(op, op.input(0), op.input(1), op.output(0));
    TensorInfo wide = convolution.y;
    wide.dtype = compute_type(wide.dtype);

    Graph graph(fusion.whole);
    const auto input = [&](int index, const TensorInfo& view) {
        return graph.input(static_cast<int>(fusion.inputs[index]), view);
    };
    const Descriptor x = input(0, convolution.x);
    const Descriptor weight = input(1, convolution.weight);
    const Descriptor y = graph.output(0, convolution.y);
    const Descriptor biased = fusion.has_relu ? graph.intermediate(wide) : y;
    const Descriptor sums = op.has_input(2) ? graph.intermediate(wide) : biased;
    graph.add(convolution.operation(forward, x, weight, sums));
    if (op.has_input(2))
        graph.add_pointwise(CUDNN_POINTWISE_ADD, sums, input(2, as_channel_vector(op.input(2), wide.rank())), biased);
    if (fusion.has_relu) graph.add_relu(biased, y);
    return best_plan(fusion, graph, convolution, Pass::forward);
}

std::unique_ptr<Plan> prepare_convolution(const Problem& problem) {
    return prepare_fused_convolution(Fusion::alone(problem));
}

std::unique_ptr<Plan> prepare_convolution_backward_data(const Problem& problem) {
    const Convolution convolution(problem, problem.output(0), problem.input(1), problem.input(0));
    Graph graph(problem);
    graph.add(convolution.operation(backward_data, graph.output(0, convolution.x), graph.input(1, convolution.weight),
                                    graph.input(0, convolution.y)));
    return best_plan(Fusion::alone(problem), graph, convolution, Pass::backward_data);
}

std::unique_ptr<Plan> prepare_convolution_backward_weight(const Problem& problem) {
    const Convolution convolution(problem, problem.input(1), problem.output(0), problem.input(0));
    Graph graph(problem);
    graph.add(convolution.operation(backward_weight, graph.input(1, convolution.x), graph.output(0, convolution.weight),
                                    graph.input(0, convolution.y)));
    return best_plan(Fusion::alone(problem), graph, convolution, Pass::backward_weight);
}

}  // namespace tenon::cudnn
