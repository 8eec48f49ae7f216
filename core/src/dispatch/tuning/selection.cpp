#include "selection.hpp"

#include "ops/core_ops.hpp"

#include "autotune.hpp"
#include "backends/registry.hpp"
#include "choices.hpp"
#include "dispatch/plan.hpp"
#include "ops/region.hpp"
#include "patience.hpp"
#include "process/exit.hpp"
#include "rehearsal.hpp"

namespace tenon::internal {
namespace {

using Kernels = std::vector<const Kernel*>;

/// Such a kernel runs only where no other accepts, and is never timed.
bool is_last_resort(const Kernel* kernel) {
    return kernel->info.priority <= 0;
}

bool is_built_in(const std::unique_ptr<Prepared>& prepared) {
    return Registry::instance().is_built_in(prepared->kernel().info.plugin);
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
            return request_.dispatch.postpones_autotuning ? for_now() : fastest();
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
    std::vector<std::unique_ptr<Prepared>> accepting(const Request& request) const {
        const bool wants_default_alone = (request.dispatch.flags & TENON_IS_TENTATIVE) != 0;
        std::vector<std::unique_ptr<Prepared>> accepted;
        for (const Kernel* kernel : candidates_) {
            const bool is_too_late =
                !accepted.empty() && backend().rank_of(*kernel) > backend().rank_of(accepted[0]->kernel());
            if (is_too_late || (is_last_resort(kernel) && !accepted.empty())) continue;
            if (auto prepared = Prepared::ask(*kernel, request, outputs_)) accepted.push_back(std::move(prepared));
            if (accepted.empty()) continue;
            if (is_last_resort(&accepted[0]->kernel()) || (wants_default_alone && is_built_in(accepted.back()))) break;
        }
        // A kernel from elsewhere runs only once it has been checked.
        std::ranges::stable_partition(accepted, is_built_in);
        if (has_heavy_step()) accepted.insert(accepted.begin(), nullptr);
        return accepted;
    }

    std::string key_for(plugin::Sizes sizes) const { return choice_key(request_, outputs_, candidates_, sizes); }

    std::unique_ptr<Prepared> ask_by_name(const std::optional<std::string>& name) const {
        Kernels named = candidates_;
        std::erase_if(named, [&](const Kernel* kernel) { return kernel->name() != name; });
        return first_to_accept(named);
    }

    /// On an accelerator, the winner for similar sizes might have to compile for these.
    Choice for_now() const {
        const auto sizes = backend().device().is_cpu() ? plugin::Sizes::similar : plugin::Sizes::exact;
        if (auto prepared = ask_by_name(kernel_choices().recall(key_for(sizes)))) return {std::move(prepared)};
        Dispatch hasty = request_.dispatch;
        hasty.flags |= TENON_IS_TENTATIVE;
        const Request request{request_.op, hasty, request_.signature, request_.aliases};
        std::vector<std::unique_ptr<Prepared>> first = accepting(request);
        if (first.empty()) return {};
        note_new_problem();
        return {std::move(first[0]), true};
    }

    Choice fastest() const {
        const std::string key = key_for(plugin::Sizes::similar);
        const std::optional<std::string> known = kernel_choices().recall(key);
        if (known == candidate_name(nullptr)) return {};
        if (auto prepared = ask_by_name(known)) return settle_on(std::move(prepared));

        std::vector<std::unique_ptr<Prepared>> all = accepting(request_);
        if (all.empty()) return {};
        if (all.size() == 1) return settle_on(std::move(all[0]));
        if (Rehearsal::active != nullptr) return rehearsed(std::move(all));
        const std::optional<std::size_t> winner = autotune(request_, outputs_, all);
        // While the process exits, the times are those of the reference.
        if (!winner || is_exiting()) return {std::move(all[winner.value_or(0)])};
        // A winner that declined this size keeps the key, for the sizes that it takes.
        if (!known) kernel_choices().remember(key, candidate_name(all[*winner].get()));
        return settle_on(std::move(all[*winner]));
    }

    /// Notes a winner for `for_now`.
    Choice settle_on(std::unique_ptr<Prepared> winner) const {
        if (request_.op.is_timed && !backend().device().is_cpu()) {
            const std::string key = key_for(plugin::Sizes::exact), name = candidate_name(winner.get());
            if (kernel_choices().recall(key) != name) kernel_choices().remember(key, name);
        }
        return {std::move(winner)};
    }

    /// A region is taken to beat its parts.
    static Choice rehearsed(std::vector<std::unique_ptr<Prepared>> all) {
        std::erase(all, nullptr);
        std::move(all.begin() + 1, all.end(), std::back_inserter(Rehearsal::active->rivals));
        return {std::move(all[0]), true};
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
