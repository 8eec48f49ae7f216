#include "selection.hpp"

#include "ops/core_ops.hpp"

#include "autotune.hpp"
#include "backends/registry.hpp"
#include "choices.hpp"
#include "dispatch/plan.hpp"
#include "ops/region.hpp"
#include "process/exit.hpp"

namespace tenon::internal {
namespace {

using Kernels = std::vector<const Kernel*>;

/// Such a kernel runs only where no other accepts, and is never timed.
bool is_last_resort(const Kernel* kernel) {
    return kernel->info.priority <= 0;
}

class Selection {
public:
    Selection(const Request& request, const Layouts& outputs) : request_(request), outputs_(outputs) {
        const List<const Kernel*> all = backend().candidates(request.op.name);
        candidates_.assign(all.begin(), all.end());
        for (const Kernel* kernel : Registry::instance().on_demand(request.op.name, backend().device().kind())) {
            if (std::ranges::find(candidates_, kernel) == candidates_.end()) candidates_.push_back(kernel);
        }
        if (candidates_.empty()) return;
        if (&request.op == &base::region_op) steps_ = decode_region(request.signature.attributes);
        if (&request.op == &base::map_reduce_op) steps_ = {{&base::map_op}, {&base::reduce_op}};
        for (const RegionStep& step : steps_) drop_outranked(*step.op);

        for (const ArrayRef input : request.signature.inputs) {
            if (!input || input->layout().writer() == nullptr) continue;
            std::ranges::stable_partition(
                candidates_, [&](const Kernel* kernel) { return is_visible_to(*kernel, input->layout()); });
            has_opaque_ = true;
        }
    }

    Choice choose() {
        if (candidates_.empty()) return {};
        if (request_.op.is_collective) return {first_to_accept(candidates_)};
        const bool has_rivals =
            has_heavy_step() ||
            (request_.op.is_timed && std::ranges::count_if(candidates_, std::not_fn(is_last_resort)) > 1);
        if (request_.dispatch.tunes && has_rivals && !has_opaque_ && is_floating(request_.signature.input(0).dtype()))
            return fastest();
        if (has_heavy_step()) keep_plugin_of_first_step();
        return {first_to_accept(candidates_)};
    }

private:
    const Backend& backend() const { return *request_.dispatch.backend; }

    /// Such a region is only as good as its kernel for that step.
    bool has_heavy_step() const { return !steps_.empty() && steps_[0].op->fusion == Fusion::first; }

    /// Fusing must not take an op away from a plugin that the user has named earlier.
    void drop_outranked(const Op& part) {
        const List<const Kernel*> kernels = backend().candidates(part.name);
        if (kernels.empty()) return;
        const std::size_t rank = backend().rank_of(*kernels[0]);
        std::erase_if(candidates_, [&](const Kernel* kernel) { return backend().rank_of(*kernel) > rank; });
    }

    void keep_plugin_of_first_step() {
        std::vector<ArrayRef> inputs;
        for (const std::int64_t value : steps_[0].inputs)
            inputs.push_back(value >= 0 ? request_.signature.inputs[value] : ArrayRef());
        const auto plan = find_plan({*steps_[0].op, request_.dispatch, {inputs, steps_[0].attributes, {}}, {}});
        if (plan->action() != Plan::Action::kernel) return;
        std::erase_if(candidates_, [&](const Kernel* kernel) {
            return kernel->info.plugin != plan->prepared().kernel().info.plugin;
        });
    }

    std::unique_ptr<Prepared> first_to_accept(const Kernels& kernels) const {
        for (const Kernel* kernel : kernels) {
            if (auto prepared = Prepared::ask(*kernel, request_, outputs_)) return prepared;
        }
        return nullptr;
    }

    /// The kernels that accept, with the default first. Of plugins that were named, only the earliest competes.
    std::vector<std::unique_ptr<Prepared>> accepting() const {
        std::vector<std::unique_ptr<Prepared>> accepted;
        for (const Kernel* kernel : candidates_) {
            const bool is_too_late =
                !accepted.empty() && backend().rank_of(*kernel) > backend().rank_of(accepted[0]->kernel());
            if (is_too_late || (is_last_resort(kernel) && !accepted.empty())) continue;
            if (auto prepared = Prepared::ask(*kernel, request_, outputs_)) accepted.push_back(std::move(prepared));
            if (!accepted.empty() && is_last_resort(&accepted[0]->kernel())) break;
        }
        // A kernel from elsewhere runs only once it has been checked.
        std::ranges::stable_partition(
            accepted, [](const auto& each) { return Registry::instance().is_built_in(each->kernel().info.plugin); });
        if (has_heavy_step()) accepted.insert(accepted.begin(), nullptr);
        return accepted;
    }

    Choice fastest() const {
        const std::string key = choice_key(request_, outputs_, candidates_);
        const std::optional<std::string> known = kernel_choices().recall(key);
        if (known == candidate_name(nullptr)) return {};
        Kernels winners = candidates_;
        std::erase_if(winners, [&](const Kernel* kernel) { return kernel->name() != known; });
        if (auto prepared = first_to_accept(winners)) return {std::move(prepared)};

        std::vector<std::unique_ptr<Prepared>> all = accepting();
        if (all.empty()) return {};
        if (all.size() > 1 && request_.dispatch.postpones_autotuning) return {std::move(all[0]), true};
        const std::optional<std::size_t> winner = all.size() > 1 ? autotune(request_, outputs_, all) : std::nullopt;
        // A winner that declined this size keeps the key, for the sizes that it takes. While the process exits, the
        // times are those of the reference.
        if (winner && !known && !is_exiting()) kernel_choices().remember(key, candidate_name(all[*winner].get()));
        return {std::move(all[winner.value_or(0)])};
    }

    const Request& request_;
    const Layouts& outputs_;
    Kernels candidates_;
    /// The parts of a fused op.
    std::vector<RegionStep> steps_;
    bool has_opaque_ = request_.op.opaque_output >= 0;
};

}  // namespace

Choice select_kernel(const Request& request, const Layouts& outputs) {
    return Selection(request, outputs).choose();
}

}  // namespace tenon::internal
