// `apply`: from an op and its operands to a running kernel.
#include <tenon/core/base_ops.hpp>
#include <tenon/core/error.hpp>

#include "array/lineage.hpp"
#include "collectives.hpp"
#include "compile/recorder.hpp"
#include "execute.hpp"
#include "overlap.hpp"

namespace tenon {
namespace {

using internal::Plan;

const internal::Backend& backend_for(const Signature& signature, bool is_recording) {
    const Storage* first = nullptr;
    for (const List<ArrayRef>& operands : {signature.inputs, signature.destinations}) {
        for (const ArrayRef operand : operands) {
            const Storage* storage = operand ? operand->storage().get() : nullptr;
            if (storage != nullptr) is_recording ? storage->require_current() : storage->require_memory();
            if (first == nullptr) first = storage;
            if (storage != nullptr && storage->device() != first->device()) {
                fail("its operands are on different devices, ", first->device(), " and ", storage->device());
            }
        }
    }
    return first != nullptr ? internal::Backend::on(first->device()) : internal::Backend::current();
}

Arrays dispatch(const Op& op, const Signature& signature);

Arrays dispatch_through_copies(const Op& op, const Signature& signature, const internal::Overlaps& overlaps) {
    std::vector<ArrayRef> inputs(signature.inputs.begin(), signature.inputs.end());
    std::vector<Array> copies;
    copies.reserve(overlaps.unsafe_inputs.size());
    for (const std::size_t at : overlaps.unsafe_inputs) {
        const Array& input = *inputs[at];
        copies.push_back(base::copy_as(input, Layout::ordered_like(input.dtype(), input.shape(), input.layout())));
        inputs[at] = copies.back();
    }
    return dispatch(op, {inputs, signature.attributes, signature.destinations});
}

Arrays dispatch(const Op& op, const Signature& signature) {
    internal::Recorder* recorder = internal::Recorder::active();
    const internal::Backend& backend = backend_for(signature, recorder != nullptr);
    const List<ArrayRef> destinations = signature.destinations;
    for (const ArrayRef destination : destinations) {
        if (destination && destination->is_immediate()) fail("cannot write to a plain number");
    }
    const auto overlaps = destinations.empty() ? internal::Overlaps() : internal::find_overlaps(op, signature);
    if (!overlaps.unsafe_inputs.empty()) return dispatch_through_copies(op, signature, overlaps);

    internal::Dispatch how = internal::Dispatch::on(backend);
    how.is_provisional = recorder != nullptr && &op == &base::map_op;
    // On an accelerator a contest may have to compile its rivals, which only a problem that recurs can repay.
    how.postpones_contest = op.is_timed && recorder == nullptr && !backend.device().is_cpu();
    auto plan = internal::find_plan({op, how, signature, overlaps.aliases});
    if (plan->has_earned_contest()) {
        how.postpones_contest = false;
        plan = internal::find_plan({op, how, signature, overlaps.aliases});
    }

    Arrays outputs;
    for (const LayoutPtr& layout : plan->outputs()) {
        const std::size_t at = outputs.size();
        if (at < destinations.size() && destinations[at]) {
            destinations[at]->storage()->mark_written();
            outputs.push_back(*destinations[at]);
        } else if (op.is_collective && at + 1 == plan->outputs().size()) {
            outputs.push_back(internal::order_token(backend.device()));
        } else {
            outputs.push_back(layout ? Array::empty(layout, backend.device()) : Array());
        }
    }
    SmallVector<ArrayRef, 6> output_refs;
    output_refs.append(outputs);
    const Call call{signature.inputs, signature.attributes, output_refs};
    if (recorder != nullptr &&
        (plan->action() == Plan::Action::kernel || plan->action() == Plan::Action::run_on_host)) {
        recorder->add_node(op, call, internal::Dispatch::on(backend));
    } else {
        execute(op, *plan, call, plan->workspace() ? Array::empty(plan->workspace(), backend.device()) : Array());
    }
    if (op.is_collective) outputs.pop_back();
    return outputs;
}

}  // namespace

Arrays apply(const Op& op, List<ArrayRef> inputs, const Attributes& attributes, List<ArrayRef> destinations) {
    try {
        const Signature signature{inputs, attributes, destinations};
        Arrays outputs = dispatch(op, signature);
        if (internal::Lineage::is_followed() && !is_decomposing()) internal::Lineage::note(op, signature, outputs);
        return outputs;
    } catch (Error& error) {
        error.attribute_to(op.name);
        throw;
    }
}

}  // namespace tenon
