#include "kernel_choice.hpp"

#include "plan.hpp"

namespace tenon {

bool is_taken_by_kernel(const Op& op, List<ArrayRef> inputs, const Attributes& attributes) {
    const auto dispatch = internal::Dispatch::on(internal::Backend::on(inputs[0]->storage()->device()));
    return internal::find_plan({op, dispatch, {inputs, attributes, {}}, {}})->action() ==
           internal::Plan::Action::kernel;
}

bool is_outranked(const Op& op, const Op& rival, Device device) {
    const internal::Backend& backend = internal::Backend::on(device);
    const List<const internal::Kernel*> ours = backend.candidates(op.name);
    const List<const internal::Kernel*> theirs = backend.candidates(rival.name);
    if (ours.empty()) return true;
    return !theirs.empty() && backend.rank_of(*theirs[0]) < backend.rank_of(*ours[0]);
}

}  // namespace tenon
