// `group_norm` and its gradient.
#include "layer_parameters.hpp"
#include "planning/geometry.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

/// The operands of the norm or its gradient.
struct NormOperands {
    bool is_backward;
    /// The input, and all that have its shape.
    std::vector<TensorInfo> images;
    std::vector<TensorInfo> vectors;
    /// In the op's order, with null for those left out.
    std::vector<Binding> buffers;
    bool has_parameter_grads;

    explicit NormOperands(const Problem& problem)
        : is_backward(problem.op().ends_with("_backward")),
          has_parameter_grads(is_backward && (problem.has_output(1) || problem.has_output(2))) {
        const int first_vector = is_backward ? 2 : 1;
        for (int at = 0; at < (is_backward ? 5 : 3); ++at) {
            buffers.push_back(problem.has_input(at) ? operand(at) : Binding{});
            if (problem.has_input(at)) (at < first_vector ? images : vectors).push_back(problem.input(at));
        }
        for (int at = 0; at < 3; ++at) {
            buffers.push_back(problem.has_output(at) ? operand(problem.input_count() + at) : Binding{});
            if (problem.has_output(at)) (at == 0 ? images : vectors).push_back(problem.output(at));
        }
    }

    bool is_dense() const {
        return channel_width(images).has_value() && std::ranges::all_of(vectors, &TensorInfo::is_contiguous);
    }
};

}  // namespace

std::optional<Recipe> plan_group_norm(const Problem& problem, const Gpu& gpu) {
    NormOperands operands(problem);
    if (!operands.is_dense() || (!operands.is_backward && !problem.has_output(1))) return std::nullopt;
    if (operands.is_backward && !problem.has_input(3)) return std::nullopt;
    const TensorInfo& x = operands.images[0];
    const i64 samples = x.shape[0];
    const i64 channels = x.shape[1];
    const i64 groups = problem.integer("groups");
    const i64 pixels = x.numel() / samples / channels;
    const int width = channel_width(operands.images).value_or(1);

    // Each sample has its share of the GPU.
    Gpu share = gpu;
    share.multiprocessors = ceil_divide(gpu.multiprocessors, samples);
    const Lines rows = share_lines({.count = channels,
                                    .length = pixels,
                                    .runs_along = false,
                                    .across = width,
                                    .element_size = static_cast<int>(size_of(x.dtype)),
                                    .may_split = true},
                                   share);
    const Lines by_group = share_lines({.count = samples * groups, .length = channels / groups * rows.splits}, gpu);
    const GroupNorm norm{.pixels = static_cast<u64>(pixels),
                         .channels = static_cast<u64>(channels),
                         .groups = static_cast<u64>(groups),
                         .group_size = make_divisor(channels / groups),
                         .splits = make_divisor(rows.splits),
                         .eps = operands.is_backward ? 0 : problem.real("eps")};

    Recipe recipe;
    std::vector<Binding>& buffers = operands.buffers;
    buffers.push_back(recipe.reserve(samples * rows.splits * channels * 2 * sizeof(double)));
    for (int statistic = 0; statistic < (operands.is_backward ? 2 : 0); ++statistic)
        buffers.push_back(recipe.reserve(samples * groups * size_of(compute_type(x.dtype))));
    const Source source = Addressing(needs_wide_index(operands.images))
                              .source(operands.is_backward ? "group_norm_backward.cu" : "group_norm.cu")
                              .type("Element", x.dtype)
                              .constant("width", width);
    recipe.launch(source, "sum_chunks", samples * blocks_for(rows), buffers, rows, norm);
    recipe.launch(source, "sum_groups", blocks_for(by_group), buffers, by_group, norm);
    recipe.launch(source, "write_rows", samples * blocks_for(rows), buffers, rows, norm);
    if (operands.has_parameter_grads) {
        const Lines by_channel = share_lines(
            {.count = channels, .length = samples * rows.splits, .runs_along = false, .element_size = 16}, gpu);
        recipe.launch(source, "sum_channels", blocks_for(by_channel), buffers, by_channel);
    }
    return recipe;
}

}  // namespace tenon::cuda_custom
