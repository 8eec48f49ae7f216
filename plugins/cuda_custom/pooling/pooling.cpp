// Pooling and its gradients, on channels-last images.
#include "pooling.hpp"

#include <array>

#include "planning/geometry.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

/// The geometry of a pooling from `x` to `y`, or nothing if its coordinates might overflow 32 bits.
std::optional<Pooling> pooling_of(const Problem& problem, const TensorInfo& x, const TensorInfo& y) {
    const bool averages = problem.op().starts_with("avg");
    const Dims window = problem.integers("window");
    const Dims stride = problem.integers("stride");
    const Dims padding = problem.integers("padding");
    const Dims dilation = averages ? Dims(window.size(), 1) : problem.integers("dilation");
    Pooling pooling{.channels = make_divisor(x.shape[1]),
                    .counts_padding = averages && problem.integer("count_include_pad") != 0};
    for (int axis = 0; axis < x.rank() - 2; ++axis) {
        constexpr i64 limit = 1 << 28;
        const i64 largest =
            std::max({x.shape[axis + 2], window.at(axis), stride.at(axis), padding.at(axis), dilation.at(axis)});
        if (largest > limit || window[axis] * dilation[axis] > limit) return std::nullopt;
        pooling.axes[axis] = {.input = make_divisor(x.shape[axis + 2]),
                              .output = make_divisor(y.shape[axis + 2]),
                              .stride = make_divisor(stride[axis]),
                              .window = static_cast<i32>(window[axis]),
                              .padding = static_cast<i32>(padding[axis]),
                              .dilation = static_cast<i32>(dilation[axis])};
    }
    return pooling;
}

/// The positions in a window, as a real so that the product cannot overflow.
double taps_of(const Problem& problem) {
    double taps = 1;
    for (const i64 size : problem.integers("window")) taps *= static_cast<double>(size);
    return taps;
}

DType argmax_type(const Problem& problem) {
    return taps_of(problem) <= 256 ? DType::u8 : DType::i32;
}

/// Adds a launch of `entry` for the pooling from `x` to `y` or its gradient, with a thread for each pack of `written`.
bool add_launch(Recipe& recipe, const Problem& problem, const char* entry, const std::array<TensorInfo, 2>& images,
                const TensorInfo& written, std::vector<Binding> buffers) {
    const std::optional<int> width = channel_width(images);
    const int spatial_rank = written.rank() - 2;
    if (!width || spatial_rank < 1 || spatial_rank > 3 || taps_of(problem) > 1 << 30) return false;
    std::optional<Pooling> pooling = pooling_of(problem, images[0], images[1]);
    if (!pooling) return false;
    pooling->count = static_cast<u64>(written.numel());

    Source source =
        Addressing(needs_wide_index(images)).source(problem.op().starts_with("avg") ? "avg_pool.cu" : "max_pool.cu");
    source.type("Element", written.dtype).type("Argmax", argmax_type(problem));
    source.constant("width", *width).constant("spatial_rank", spatial_rank);
    recipe.launch(source, entry, blocks_for(written.numel() / *width), std::move(buffers), *pooling);
    return true;
}

}  // namespace

std::optional<Binding> add_argmax(Recipe& recipe, const Problem& backward, Binding x) {
    const TensorInfo pooled = backward.input(0);
    const Binding argmax = recipe.reserve(pooled.numel() * size_of(argmax_type(backward)));
    const bool is_added = add_launch(recipe, backward, "find_argmax", {backward.input(1), pooled}, pooled, {x, argmax});
    return is_added ? std::optional(argmax) : std::nullopt;
}

std::optional<Recipe> plan_pool(const Problem& problem, const Gpu&) {
    const std::string op(problem.op());
    const TensorInfo input = problem.input(0);
    const TensorInfo output = problem.output(0);
    Recipe recipe;
    std::vector<Binding> buffers{operand(0), operand(problem.input_count())};
    if (op == "max_pool_backward") {
        const std::optional<Binding> argmax = add_argmax(recipe, problem, operand(1));
        if (!argmax) return std::nullopt;
        buffers.push_back(*argmax);
    }
    if (op == "max_pool_indices") {
        if (!problem.output(1).is_channels_last()) return std::nullopt;
        buffers.push_back(operand(2));
    }
    const std::array images = op.ends_with("backward") ? std::array{output, input} : std::array{input, output};
    return add_launch(recipe, problem, op.c_str(), images, output, buffers) ? std::optional(recipe) : std::nullopt;
}

}  // namespace tenon::cuda_custom
