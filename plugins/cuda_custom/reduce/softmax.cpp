// `softmax`, `cross_entropy` and their gradients.
#include "fusion/region.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

/// The elements that one access can move along the lines of all of `tensors`, which are those of `layout`.
int width_along(const AxisLayout& layout, std::span<const TensorInfo> tensors) {
    const int width = full_width(tensors[0].dtype);
    return layout.length % width == 0 && layout.is_packed(tensors, width) ? width : 1;
}

LineWork work_along(const AxisLayout& layout, DType dtype, int width) {
    return {.count = layout.starts.count(),
            .length = layout.length,
            .runs_along = layout.runs_along(),
            .along = width,
            .element_size = static_cast<int>(size_of(dtype))};
}

/// Gives each line to one team, or nothing if a few long lines would leave the GPU idle. The decomposition splits
/// those.
std::optional<Lines> whole_lines(const AxisLayout& layout, DType dtype, int width, const Gpu& gpu) {
    const Lines lines = share_lines(work_along(layout, dtype, width), gpu);
    const bool is_long = lines.length / width / lines.team_size > 256;
    if (is_long && blocks_for(lines) < gpu.multiprocessors) return std::nullopt;
    return lines;
}

/// A thread keeps up to this many packs of a line in registers.
constexpr i64 most_held_packs = 8;

bool have_one_dtype(std::span<const TensorInfo> tensors) {
    return std::all_of(tensors.begin(), tensors.end(),
                       [&](const auto& each) { return each.dtype == tensors[0].dtype; });
}

MatrixStrides matrix_strides(const TensorInfo& matrix) {
    return {static_cast<u64>(matrix.strides[0]), static_cast<u64>(matrix.strides[1])};
}

CrossEntropy cross_entropy_of(const Problem& problem, const TensorInfo& logits, const TensorInfo& targets) {
    return {.rows = static_cast<u64>(logits.shape[0]),
            .classes = make_divisor(logits.shape[1]),
            .logits = matrix_strides(logits),
            .target_stride = static_cast<u64>(targets.strides[0]),
            .ignore_index = problem.integer("ignore_index")};
}

/// How cross_entropy.cu reads a row, in its names.
struct RowReading {
    int width = 1;
    i64 batch = 1;
    i64 kept_columns = 0;
    bool with_gradient = false;
};

Source cross_entropy_source(std::span<const TensorInfo> tensors, DType dtype, DType loss, const RowReading& reading) {
    Source source = Addressing(needs_wide_index(tensors)).source("cross_entropy.cu");
    source.type("Element", dtype).type("Loss", loss).constant("width", reading.width).constant("batch", reading.batch);
    return source.constant("kept_columns", reading.kept_columns)
        .macro("WITH_GRADIENT", reading.with_gradient ? "1" : "0");
}

/// From this many loads on, the rows that a GPU works on at once do not stay in its caches.
constexpr i64 long_row_loads = 4 * block_size;

/// The shared memory through which cross_entropy.cu's teams combine their results.
constexpr i64 exchange_bytes = 8192;

/// Gives each long row a block. Two blocks share a multiprocessor, so that one reads while the other writes.
Lines plan_long_rows(const TensorInfo& logits, RowReading& reading, const Gpu& gpu) {
    constexpr i64 static_bytes = 4096;
    const auto size = static_cast<i64>(size_of(logits.dtype));
    const i64 round = i64{block_size} * reading.width;
    const i64 room = (static_cast<i64>(gpu.shared_bytes) / 2 - static_bytes) / size / round;
    reading.batch = 4;
    const bool can_copy = gpu.architecture >= 80 && reading.width > 1;
    if (reading.with_gradient && can_copy)
        reading.kept_columns = std::min(ceil_divide(logits.shape[1], round), room) * round;
    const LineWork work{.count = logits.shape[0], .length = logits.shape[1], .along = reading.width};
    return share_lines(work, {.multiprocessors = 2 * work.count});
}

/// The logits and their gradient, if `problem` is a `cross_entropy_backward` that the kernels can do.
std::optional<std::vector<TensorInfo>> gradient_matrices(const Problem& problem) {
    const std::vector<TensorInfo> matrices{problem.input(0), problem.output(0)};
    if (!have_one_dtype(matrices)) return std::nullopt;
    if (!problem.input(3).is_contiguous() || !problem.input(4).is_contiguous()) return std::nullopt;
    return matrices;
}

/// Adds a `cross_entropy` to `recipe`, with its `backward` unless that is null. `buffers` holds the first one's
/// operands, and then the other's `grad` and output.
std::optional<Recipe> add_cross_entropy(Recipe recipe, const Problem& problem, const Problem* backward,
                                        std::vector<Binding> buffers, const Gpu& gpu) {
    const TensorInfo logits = problem.input(0);
    const TensorInfo loss = problem.output(0);
    const auto matrices = backward != nullptr ? gradient_matrices(*backward) : std::vector{logits};
    if (!matrices || (backward != nullptr && backward->input(2).dtype != loss.dtype)) return std::nullopt;
    if (!problem.output(1).is_contiguous() || !problem.output(2).is_contiguous()) return std::nullopt;
    const AxisLayout layout(*matrices, 1);
    RowReading reading{.width = width_along(layout, *matrices), .with_gradient = backward != nullptr};
    // A tiny problem is planned as for a GPU with room for one block, which then adds up the rows in the same launch.
    const i64 rows = logits.shape[0];
    const bool is_tiny = rows <= block_size && logits.numel() <= 8 * block_size;
    std::optional<Lines> lines = whole_lines(layout, logits.dtype, reading.width, is_tiny ? Gpu{} : gpu);
    if (!lines) return std::nullopt;
    if (layout.runs_along() && layout.length >= long_row_loads * reading.width)
        lines = plan_long_rows(logits, reading, gpu);

    CrossEntropy parameters = cross_entropy_of(problem, logits, problem.input(1));
    const std::string_view reduction = problem.text("reduction");
    const bool reduces = reduction != "none";
    if (reduces) parameters.reduction = reduction == "mean" ? LossReduction::mean : LossReduction::sum;
    if (!reduces) parameters.loss_stride = loss.strides[0];
    if (backward != nullptr) {
        parameters.gradient = matrix_strides(matrices->back());
        parameters.grad_stride = backward->input(2).strides[0];
        // Each block counts a few targets for itself sooner than another launch would.
        parameters.has_divisor = reduction == "mean" && rows > 8 * block_size;
    }

    buffers.insert(buffers.begin() + 6,
                   reduces ? recipe.reserve(rows * size_of(compute_type(logits.dtype))) : Binding{});
    buffers.insert(buffers.begin(), error_record);
    std::vector<TensorInfo> tensors = problem.operands();
    tensors.push_back(matrices->back());
    const Source source = cross_entropy_source(tensors, logits.dtype, loss.dtype, reading);
    if (parameters.has_divisor != 0) recipe.launch(source, "cross_entropy_divisor", 1, buffers, parameters);
    Step& step = recipe.launch(source, "cross_entropy", blocks_for(*lines), buffers, parameters, *lines);
    step.shared_bytes = reading.kept_columns * size_of(logits.dtype);
    step.static_shared_bytes = exchange_bytes;
    if (reduces && blocks_for(*lines) > 1) recipe.launch(source, "cross_entropy_total", 1, buffers, parameters);
    return recipe;
}

}  // namespace

std::optional<Recipe> plan_softmax(const Problem& problem, const Gpu& gpu) {
    const std::vector<TensorInfo> tensors = problem.operands();
    const AxisLayout layout(tensors, problem.integer("axis"));
    const int width = width_along(layout, tensors);
    if (!have_one_dtype(tensors)) return std::nullopt;
    LineWork work = work_along(layout, tensors[0].dtype, width);
    work.may_split = blocks_for(share_lines(work, gpu)) < 2 * gpu.multiprocessors;
    const Lines lines = share_lines(work, gpu);
    const i64 rounds = ceil_divide(layout.length / width, lines.team_size);
    const bool is_held = problem.op() == "softmax" && lines.splits == 1 && rounds <= most_held_packs &&
                         tensors[0].numel() >= small_count;

    const Addressing addressing(needs_wide_index(tensors), layout.starts.rank());
    Source source = addressing.source("softmax.cu").type("Element", tensors[0].dtype);
    source.constant("width", width).constant("batch", is_held ? rounds : 4).flag("is_log", problem.integer("log") != 0);
    const bool is_dense = layout.strides.of[1] == 1 && layout.starts.strides[1] == Dims{layout.length};
    source.flag("stages_lines", is_held && is_dense && width == 1 && lines.team_size < 8);
    Recipe recipe;
    std::vector<Binding> buffers = first_operands(tensors.size());
    buffers.push_back(lines.splits > 1 ? recipe.reserve(lines.splits * lines.count * 2 * sizeof(double)) : Binding{});
    const auto launch = [&](const std::string& entry, std::vector<Binding> bindings) {
        recipe.launch(source, entry, blocks_for(lines), std::move(bindings), lines, layout.strides,
                      addressing.nest(layout.starts));
    };
    if (lines.splits > 1) {
        std::vector<Binding> without_output = buffers;
        without_output[tensors.size() - 1] = {};
        launch(std::string(problem.op()), without_output);
    }
    launch(is_held ? "held_softmax" : std::string(problem.op()), buffers);
    return recipe;
}

std::optional<Recipe> plan_cross_entropy(const Problem& problem, const Gpu& gpu) {
    std::vector<Binding> buffers = first_operands(6);
    buffers.resize(8);
    return add_cross_entropy({}, problem, nullptr, buffers, gpu);
}

std::optional<Recipe> plan_cross_entropy_backward(const Problem& problem, const Gpu&) {
    const auto matrices = gradient_matrices(problem);
    if (!matrices) return std::nullopt;
    const TensorInfo& logits = matrices->front();
    const int width = width_along(AxisLayout(*matrices, 1), *matrices);

    CrossEntropy parameters = cross_entropy_of(problem, logits, problem.input(1));
    parameters.gradient = matrix_strides(matrices->back());
    parameters.grad_stride = problem.input(2).strides[0];
    Recipe recipe;
    const Source source = cross_entropy_source(problem.operands(), logits.dtype, problem.input(2).dtype, {width});
    recipe.launch(source, "cross_entropy_backward", blocks_for(logits.numel() / width), first_operands(7), parameters);
    return recipe;
}

std::optional<Recipe> plan_fused_cross_entropy(const FusedParts& parts, const Gpu& gpu) {
    const Region::Step& forward = *parts.loss;
    const Problem backward = parts.loss_gradient->problem();
    const i64 grad = parts.loss_gradient->inputs[2];

    Recipe recipe;
    std::vector<Binding> buffers{operand(forward.inputs[0]), operand(forward.inputs[1])};
    for (int output = 0; output < 4; ++output) buffers.push_back(home_of(parts.region, forward, output, recipe));
    buffers.insert(buffers.end(), {operand(grad), home_of(parts.region, *parts.loss_gradient, 0, recipe)});
    return add_cross_entropy(std::move(recipe), forward.problem(), &backward, buffers, gpu);
}

}  // namespace tenon::cuda_custom
