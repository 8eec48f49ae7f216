// `recurrence` and its gradient in 16 bits, on Hopper: one launch for all steps.
#include "planning/geometry.hpp"
#include "planning/planners.hpp"
#include "recurrence_parameters.hpp"

namespace tenon::cuda_custom {
namespace {

/// With more rounds of clusters than this, a step's product is large enough to be launched on its own.
constexpr i64 most_waves = 8;

/// The first that knows `st.async`.
constexpr int least_compiler_version = 12010;

/// Of either op, with those that are left out.
constexpr std::size_t operand_count = 10;

/// Where the two ops keep what planning looks at. Operands are counted through the inputs and then the outputs.
struct Roles {
    const char* entry;
    const char* file;
    int w_hh;
    int y;
};

constexpr Roles forward_roles{"recurrence", "recurrence.cu", 4, 6};
constexpr Roles backward_roles{"recurrence_backward", "recurrence_backward.cu", 2, 3};

Cell cell_named(std::string_view name) {
    return name == "lstm" ? Cell::lstm : name == "gru" ? Cell::gru : name == "tanh" ? Cell::tanh : Cell::relu;
}

/// The clusters that can run at once, allowing for groups that have lost some of their multiprocessors.
i64 resident_clusters(i64 cluster_size, const Gpu& gpu) {
    return std::max<i64>(gpu.multiprocessors / 20, 1) * (16 / cluster_size);
}

}  // namespace

std::optional<Recipe> plan_recurrence(const Problem& problem, const Gpu& gpu) {
    const Roles& roles = problem.op() == forward_roles.entry ? forward_roles : backward_roles;
    std::vector<Binding> buffers;
    std::vector<TensorInfo> operands;
    for (int at = 0; at < problem.input_count() + problem.output_count(); ++at) {
        const int output = at - problem.input_count();
        const bool is_given = output < 0 ? problem.has_input(at) : problem.has_output(output);
        buffers.push_back(is_given ? operand(at) : Binding{});
        operands.push_back(!is_given ? TensorInfo{} : output < 0 ? problem.input(at) : problem.output(output));
        if (at != roles.y && !operands.back().is_contiguous()) return std::nullopt;
    }
    if (gpu.architecture != 90 || gpu.compiler_version < least_compiler_version) return std::nullopt;
    if (buffers.size() != operand_count || needs_wide_index(operands)) return std::nullopt;

    const TensorInfo& y = operands[roles.y];
    const i64 steps = y.shape[0], batch = y.shape[1], hidden = y.shape[2];
    const i64 y_stride = y.strides[batch > 1 ? 1 : 0];
    if ((hidden > 1 && y.strides[2] != 1) || (steps > 1 && y.strides[0] != batch * y_stride)) return std::nullopt;

    const Cell cell = cell_named(problem.text("cell"));
    if (hidden > gpu.largest_cluster() * recurrence_units) return std::nullopt;
    const int cluster_size = recurrence_cluster_size(static_cast<int>(hidden));
    const auto shared_bytes = static_cast<std::size_t>(recurrence_shared_bytes(cell, cluster_size));
    const i64 resident = resident_clusters(cluster_size, gpu);
    const i64 groups = batch > resident * recurrence_group_size ? recurrence_groups : 1;
    const i64 waves = ceil_divide(batch, resident * groups * recurrence_group_size);
    if (waves > most_waves || shared_bytes > gpu.shared_bytes) return std::nullopt;
    const i64 clusters = std::min(waves * resident, batch / groups);

    Source source(roles.file);
    source.type("Element", y.dtype).constant("hidden", hidden);
    source.flag("is_aligned", hidden % 8 == 0 && operands[roles.w_hh].alignment >= 16);
    source.constant("cell_number", static_cast<i64>(cell));
    const Recurrence layer{.steps = static_cast<u32>(steps),
                           .batch = static_cast<u32>(batch),
                           .y_stride = static_cast<u32>(y_stride),
                           .group_count = static_cast<u32>(clusters * groups),
                           .groups_per_cluster = static_cast<u32>(groups),
                           .is_reversed = problem.integer("reverse") != 0};
    Recipe recipe;
    Step& step = recipe.launch(source, roles.entry, clusters * cluster_size, buffers, layer);
    step.threads = recurrence_threads;
    step.cluster_size = cluster_size;
    step.shared_bytes = shared_bytes;
    return recipe;
}

}  // namespace tenon::cuda_custom
