// `apply`: from an op and its operands to a running kernel.
#include "apply.hpp"

#include <tenon/core/base_ops.hpp>
#include <tenon/core/error.hpp>

#include "array/lineage.hpp"
#include "array/recorder.hpp"
#include "array/watcher.hpp"
#include "collectives.hpp"
#include "execute.hpp"

namespace tenon {
namespace internal {
namespace {

thread_local int untimed_depth = 0;

Arrays record_or_dispatch(const Op& op, const Signature& signature) {
    Recorder* recorder = Recorder::active();
    return recorder != nullptr ? recorder->add_op(op, signature) : dispatch(op, signature);
}

Arrays show_to_watcher(const Op& op, const Signature& signature) {
    const auto restore = [](Watcher* watcher) { Watcher::active = watcher; };
    const std::unique_ptr<Watcher, decltype(restore)> watcher(std::exchange(Watcher::active, nullptr));
    return watcher->apply(op, signature);
}

void make_ready(List<ArrayRef> operands, Storage::Access access) {
    for (const ArrayRef operand : operands) {
        if (operand && operand->storage()) operand->storage()->make_ready(access);
    }
}

}  // namespace

UntimedScope::UntimedScope() {
    ++untimed_depth;
}

UntimedScope::~UntimedScope() {
    --untimed_depth;
}

const Backend& backend_for(const Signature& signature) {
    const Storage* first = nullptr;
    for (const List<ArrayRef>& operands : {signature.inputs, signature.destinations}) {
        for (const ArrayRef operand : operands) {
            const Storage* storage = operand ? operand->storage().get() : nullptr;
            if (storage == nullptr) continue;
            storage->require_current();
            if (first == nullptr) first = storage;
            if (storage->device() != first->device())
                fail("its operands are on different devices, ", first->device(), " and ", storage->device());
        }
    }
    for (const ArrayRef destination : signature.destinations) {
        if (destination && destination->is_immediate()) fail("cannot write to a plain number");
    }
    return first != nullptr ? Backend::on(first->device()) : Backend::current();
}

Arrays apply_to_copies(const Op& op, const Signature& signature, const Overlaps& overlaps) {
    std::vector<ArrayRef> inputs(signature.inputs.begin(), signature.inputs.end());
    std::vector<Array> copies;
    copies.reserve(overlaps.unsafe_inputs.size());
    for (const std::size_t at : overlaps.unsafe_inputs) {
        const Array& input = *inputs[at];
        copies.push_back(base::copy_as(input, Layout::ordered_like(input.dtype(), input.shape(), input.layout())));
        inputs[at] = copies.back();
    }
    return record_or_dispatch(op, {inputs, signature.attributes, signature.destinations});
}

Layouts output_layouts(const Op& op, const Signature& signature, const Dispatch& how, const Aliases& aliases) {
    if (op.opaque_output >= 0) return find_plan({op, how, signature, aliases})->outputs();
    Dispatch provisional = how;
    provisional.is_provisional = true;
    return Plan({op, provisional, signature, aliases}).outputs();
}

Arrays outputs_for(const Op& op, const Signature& signature, const Layouts& layouts, Device device) {
    const List<ArrayRef> destinations = signature.destinations;
    Arrays outputs;
    for (const LayoutPtr& layout : layouts) {
        const std::size_t at = outputs.size();
        if (at < destinations.size() && destinations[at]) {
            destinations[at]->storage()->mark_written();
            outputs.push_back(*destinations[at]);
        } else if (op.is_collective && at + 1 == layouts.size()) {
            outputs.push_back(order_token(device));
        } else {
            outputs.push_back(layout ? Array::empty(layout, device) : Array());
        }
    }
    return outputs;
}

Arrays dispatch(const Op& op, const Signature& signature) {
    const Backend& backend = backend_for(signature);
    make_ready(signature.inputs, Storage::Access::read);
    make_ready(signature.destinations, Storage::Access::write);
    const auto overlaps = signature.destinations.empty() ? Overlaps() : find_overlaps(op, signature);
    if (!overlaps.unsafe_inputs.empty()) return apply_to_copies(op, signature, overlaps);

    Dispatch how = Dispatch::on(backend);
    // On an accelerator autotuning may have to compile the rivals, which only a problem that recurs can repay.
    const bool may_tune = untimed_depth == 0;
    how.postpones_autotuning = op.is_timed && (!may_tune || !backend.device().is_cpu());
    auto plan = find_plan({op, how, signature, overlaps.aliases});
    if (may_tune && plan->has_earned_autotuning()) {
        how.postpones_autotuning = false;
        plan = find_plan({op, how, signature, overlaps.aliases});
    }

    Arrays outputs = outputs_for(op, signature, plan->outputs(), backend.device());
    SmallVector<ArrayRef, 6> output_refs;
    output_refs.append(outputs);
    execute(op, *plan, {signature.inputs, signature.attributes, output_refs},
            plan->workspace() ? Array::empty(plan->workspace(), backend.device()) : Array());
    if (op.is_collective) outputs.pop_back();
    return outputs;
}

}  // namespace internal

Arrays apply(const Op& op, List<ArrayRef> inputs, const Attributes& attributes, List<ArrayRef> destinations) {
    try {
        const Signature signature{inputs, attributes, destinations};
        if (internal::Watcher::active != nullptr && !is_decomposing()) return internal::show_to_watcher(op, signature);
        Arrays outputs = internal::record_or_dispatch(op, signature);
        if (internal::Lineage::is_followed() && !is_decomposing()) internal::Lineage::note(op, signature, outputs);
        return outputs;
    } catch (Error& error) {
        error.attribute_to(op.name);
        throw;
    }
}

}  // namespace tenon
