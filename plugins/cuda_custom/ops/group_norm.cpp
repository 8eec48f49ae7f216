// `layer_norm`, `group_norm` and their gradients.
#include <bit>

#include "kernels/layer_parameters.hpp"
#include "ops/geometry.hpp"
#include "ops/planners.hpp"

namespace tenon::cuda_custom {
namespace {

/// The operands of a norm or its gradient, which are alike for both kinds.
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

// The elements of a row that a thread holds. The backward kernel keeps four numbers for each, so it takes fewer unless
// the row is long.
constexpr i64 most_elements = 32;
constexpr i64 usual_backward_elements = 16;
constexpr i64 usual_packs = 8;

/// Half types move only four at a time too, since their parameters and sums are f32.
int row_width(const NormOperands& operands, const Problem& problem) {
    const TensorInfo& x = operands.images[0];
    const int width = full_width(compute_type(x.dtype));
    bool is_aligned = std::ranges::all_of(operands.images, [](const auto& each) { return each.alignment >= 16; });
    for (int at = operands.is_backward ? 2 : 1; at <= 2; ++at)
        is_aligned &= !problem.has_input(at) || problem.input(at).alignment >= 16;
    return is_aligned && x.shape[1] % width == 0 ? width : 1;
}

}  // namespace

std::optional<Recipe> plan_layer_norm(const Problem& problem, const Gpu& gpu) {
    NormOperands operands(problem);
    const TensorInfo& x = operands.images[0];
    const i64 length = x.shape[1];
    if (!operands.is_dense() || length > block_size * most_elements) return std::nullopt;

    const int width = row_width(operands, problem);
    const i64 loads = length / width;
    const i64 usual = std::min(usual_packs, (operands.is_backward ? usual_backward_elements : most_elements) / width);
    const auto team = std::min<i64>(static_cast<i64>(std::bit_ceil<u64>(ceil_divide(loads, usual))), block_size);
    const i64 packs = std::max(ceil_divide(loads, team), x.numel() < small_count ? usual : 1);
    const RowNorm norm{.rows = static_cast<u64>(x.shape[0]),
                       .length = static_cast<u32>(length),
                       .team_bits = static_cast<u32>(std::countr_zero<u64>(team)),
                       .eps = operands.is_backward ? 0 : problem.real("eps")};
    Source source = Addressing(false).source("layer_norm.cu").type("Element", x.dtype).constant("width", width);
    source.constant("packs", packs).macro("IS_BACKWARD", operands.is_backward ? "1" : "0");

    Recipe recipe;
    i64 blocks = blocks_for(x.shape[0] * team);
    if (!operands.is_backward) {
        recipe.launch(source, "layer_norm", blocks, operands.buffers, norm);
        return recipe;
    }
    // As many blocks as have registers at once, each with the same number of rows.
    const auto wide_size = static_cast<i64>(size_of(compute_type(x.dtype)));
    const i64 words = packs * width * wide_size / 4;
    const i64 resident_blocks = words <= 12 ? 3 : words <= usual_backward_elements ? 2 : 1;
    blocks = ceil_divide(blocks, ceil_divide(blocks, resident_blocks * gpu.multiprocessors));
    source.constant("resident_blocks", resident_blocks);
    operands.buffers.push_back(operands.has_parameter_grads ? recipe.reserve(blocks * 2 * length * wide_size)
                                                            : Binding{});
    recipe.launch(source, "layer_norm_backward", blocks, operands.buffers, norm);
    if (operands.has_parameter_grads) {
        const Lines lines = share_lines({.count = 2 * length, .length = blocks, .runs_along = false}, gpu);
        recipe.launch(source, "sum_blocks", blocks_for(lines), operands.buffers, lines);
    }
    return recipe;
}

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
