#include "planning/geometry.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {

std::optional<Recipe> plan_scan(const Problem& problem, const Gpu& gpu) {
    const std::vector<TensorInfo> tensors = problem.operands();
    const AxisLayout layout(tensors, problem.integer("axis"));
    const Lines lines = share_lines({.count = layout.starts.count(),
                                     .length = layout.length,
                                     .runs_along = layout.runs_along(),
                                     .along = scan_width,
                                     .element_size = static_cast<int>(size_of(tensors[0].dtype)),
                                     .may_split = true},
                                    gpu);
    const Addressing addressing(needs_wide_index(tensors), layout.starts.rank());
    Source source = addressing.source("scan.cu").type("Element", tensors[0].dtype);
    const bool finds_extreme = problem.op() == "running_extreme";
    const char* kind = !finds_extreme                    ? problem.op() == "scan" ? "sum" : "prod"
                       : problem.integer("largest") != 0 ? "argmax"
                                                         : "argmin";
    source.constant("kind", std::string("Reduction::") + kind).constant("operand_count", std::ssize(tensors));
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
