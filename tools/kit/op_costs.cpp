#include "op_costs.hpp"

#include <tenon/core/error.hpp>

#include "timing.hpp"

namespace tenon::tools {
namespace {

/// Counts a call in the entry that is like `what`.
OpCost& count_in(std::vector<OpCost>& costs, const OpCost& what, const Call& call) {
    const auto is_like = [&](const OpCost& each) {
        return each.op == what.op && each.route == what.route && each.kernel == what.kernel;
    };
    auto found = std::ranges::find_if(costs, is_like);
    if (found == costs.end()) found = costs.insert(found, what);
    ++found->calls;
    const auto size = [](ArrayRef operand) { return operand && !operand->is_immediate() ? operand->numel() : -1; };
    std::vector<ArrayRef> operands(call.inputs.begin(), call.inputs.end());
    operands.insert(operands.end(), call.outputs.begin(), call.outputs.end());
    found->dtypes.insert(name_of(std::ranges::max(operands, {}, size)->dtype()));
    return *found;
}

std::string title_of(const Op& op, const Call& call) {
    return op.name == std::string_view("region") ? text_of("region[", call.attributes.text("ops"), "]") : op.name;
}

void sort_by_time(std::vector<OpCost>& costs) {
    std::ranges::stable_sort(costs, std::greater(), &OpCost::seconds);
    for (OpCost& each : costs) sort_by_time(each.parts);
}

}  // namespace

CostMeter::CostMeter() {
    const std::vector<PluginInfo> plugins = current_plugins();
    for (const PluginInfo& plugin : plugins) {
        if (tested_.empty() || (!plugins[0].is_named && plugin.name != "cpu_reference")) tested_.insert(plugin.name);
    }
}

void CostMeter::run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) {
    const Route route = tested_.contains(kernel.plugin) ? Route::taken : Route::left;
    charge({title_of(op, call), route, kernel.plugin + "/" + kernel.variant}, call, launch);
}

void CostMeter::detour(const Op& op, const Call& call, Detour way, const std::function<void()>& take) {
    if (way == Detour::host) {
        const ObserverScope as_one_piece(nullptr);
        return charge({title_of(op, call), Route::host}, call, take);
    }
    if (whole_ != nullptr) return take();
    whole_ = &count_in(costs_, {title_of(op, call), Route::decomposed}, call);
    const auto leave = [](CostMeter* meter) { meter->whole_ = nullptr; };
    const std::unique_ptr<CostMeter, decltype(leave)> inside(this);
    take();
}

void CostMeter::charge(const OpCost& what, const Call& call, const std::function<void()>& work) {
    synchronize();
    const double seconds = timed(work, 1);
    count_in(whole_ != nullptr ? whole_->parts : costs_, what, call).seconds += seconds;
    if (whole_ != nullptr) whole_->seconds += seconds;
}

std::vector<OpCost> CostMeter::costs() const {
    std::vector<OpCost> sorted = costs_;
    sort_by_time(sorted);
    return sorted;
}

}  // namespace tenon::tools
