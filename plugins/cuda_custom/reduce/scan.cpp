#include "planning/geometry.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

Lines lines_of(const AxisLayout& layout, DType dtype, bool may_split, const Gpu& gpu) {
    return share_lines({.count = layout.starts.count(),
                        .length = layout.length,
                        .runs_along = layout.runs_along(),
                        .along = scan_width,
                        .element_size = static_cast<int>(size_of(dtype)),
                        .may_split = may_split},
                       gpu);
}

}  // namespace

std::optional<Recipe> plan_carry_back(const Problem& problem, const Gpu& gpu) {
    const std::vector<TensorInfo> tensors = problem.operands();
    const AxisLayout layout(tensors, problem.integer("axis"));
    const Lines lines = lines_of(layout, tensors[0].dtype, false, gpu);
    // A few long lines are better off in the decomposition's many launches.
    if (blocks_for(lines) < gpu.multiprocessors / 8 && layout.length > i64{1024} * lines.team_size) return std::nullopt;
    const Addressing addressing(needs_wide_index(tensors), layout.starts.rank());
    Recipe recipe;
    recipe.launch(addressing.source("carry_back.cu").type("Element", tensors[0].dtype), "carry_back", blocks_for(lines),
                  first_operands(3), lines, layout.strides, addressing.nest(layout.starts));
    return recipe;
}

std::optional<Recipe> plan_scan(const Problem& problem, const Gpu& gpu) {
    const std::vector<TensorInfo> tensors = problem.operands();
    const AxisLayout layout(tensors, problem.integer("axis"));
    const Lines lines = lines_of(layout, tensors[0].dtype, true, gpu);
    const Addressing addressing(needs_wide_index(tensors), layout.starts.rank());
    Source source = addressing.source("scan.cu").type("Element", tensors[0].dtype);
    const bool finds_extreme = problem.op() == "running_extreme";
    const char* kind = !finds_extreme                    ? problem.op() == "running_product" ? "prod" : "sum"
                       : problem.integer("largest") != 0 ? "argmax"
                                                         : "argmin";
    source.constant("kind", std::string("Reduction::") + kind).constant("operand_count", std::ssize(tensors));
    source.flag("sums_exponentials", problem.op() == "running_logsumexp");
    source.flag("is_packed", layout.is_packed(tensors, scan_width));

    Recipe recipe;
    const Binding totals =
        lines.splits > 1 ? recipe.reserve(lines.splits * lines.count * 2 * sizeof(double)) : Binding{};
    const auto launch = [&](const char* entry) {
        recipe.launch(source, entry, blocks_for(lines),
                      {operand(0), operand(1), finds_extreme ? operand(2) : Binding{}, totals}, lines, layout.strides,
                      addressing.nest(layout.starts));
    };
    if (lines.splits > 1) launch("scan_totals");
    launch("scan");
    return recipe;
}

}  // namespace tenon::cuda_custom
