#include "execute.hpp"

#include <tenon/core/error.hpp>
#include <tenon/core/observer.hpp>
#include "kernel_choice.hpp"
#include "lacked/lacked.hpp"
#include "ops/core_ops.hpp"
#include "ops/lowering.hpp"
#include "ops/program_words.hpp"

#include "backlog.hpp"
#include "process/log.hpp"
#include "profile.hpp"

namespace tenon {
namespace {

using internal::Plan;
using internal::Prepared;

thread_local int decomposition_depth = 0;

template <class Rule>
void run_rule(const Rule& rule, const Call& call) {
    const DecompositionScope scope;
    rule(call);
}

template <class Body>
void take_detour(const Op& op, const Call& call, Observer::Detour way, const Body& body) {
    Observer* observer = ObserverScope::current();
    observer == nullptr ? body() : observer->detour(op, call, way, body);
}

void run_kernel(const Op& op, const Plan& plan, const Call& call, const Array& workspace) {
    Observer* observer = ObserverScope::current();
    if (observer == nullptr && !plan.device().is_cpu() && !internal::is_profiling())
        return internal::Backlog::of(plan.device()).submit(op, plan, call, workspace);

    const Prepared& prepared = plan.prepared();
    const auto launch = [&] {
        if (!internal::is_profiling()) return prepared.launch(call, workspace);
        profile_kernel(op, call, prepared, plan.device(), [&] { prepared.launch(call, workspace); });
    };
    if (observer == nullptr) return launch();
    const ObserverScope unobserved(nullptr);
    observer->run(op, call, prepared.kernel().info, launch);
}

/// `transfer` closes gaps with a `map`, which a device that has declined one may decline as well.
Array with_gaps_on_host(const Array& array) {
    if (array.device().is_cpu()) return array;
    Array result = Array::empty(array.layout_ptr(), Device::cpu());
    array.storage()->read(array.offset(), result.own_address(), array.layout().extent_bytes());
    return result;
}

void run_on_host(const Op& op, const Call& call) {
    std::vector<Array> inputs;
    for (const ArrayRef input : call.inputs) {
        if (!input || input->is_immediate()) {
            inputs.push_back(input ? *input : Array());
        } else {
            inputs.push_back(&op == &base::map_op ? with_gaps_on_host(*input) : transfer(*input, Device::cpu()));
        }
    }
    std::vector<Array> outputs;
    for (const ArrayRef output : call.outputs) {
        outputs.push_back(
            output
                ? Array::empty(Layout::ordered_like(output->dtype(), output->shape(), output->layout()), Device::cpu())
                : Array());
    }
    apply(op, std::vector<ArrayRef>(inputs.begin(), inputs.end()), call.attributes,
          std::vector<ArrayRef>(outputs.begin(), outputs.end()));
    for (std::size_t at = 0; at < outputs.size(); ++at) {
        if (!call.outputs[at]) continue;
        const Array& output = *call.outputs[at];
        if (output.layout().is_dense()) {
            output.upload(outputs[at].own_address());
        } else {
            if (internal::is_plain_copy(op, call))
                fail("no kernel on ", output.device(), " takes a copy to ", output.layout(), " with strides ",
                     output.strides(), ", and the host cannot write between its gaps");
            base::copy(transfer(outputs[at], output.device()), output);
        }
    }
}

void avoid_lacked_dtypes(const Op& op, Device device, const Call& call) {
    if (internal::run_without_lacked_dtypes(op, call)) return;
    internal::warn_of_host_fallback(op, device, "needs 64-bit arithmetic that is lacking");
    take_detour(op, call, Observer::Detour::host, [&] { run_on_host(op, call); });
}

}  // namespace

bool internal::is_plain_copy(const Op& op, const Call& call) {
    if (&op != &base::map_op || call.inputs.size() != 1 || call.outputs.size() != 1) return false;
    const Shape& words = call.attributes.integers("program");
    const DType dtype = call.outputs[0]->dtype();
    return call.inputs[0]->storage() && call.inputs[0]->dtype() == dtype && words.size() == TENON_INSTRUCTION_WORDS &&
           decode_program(words)[0] == plugin::Instruction{TENON_OP_INPUT, compute_type(dtype)};
}

DecompositionScope::DecompositionScope() {
    ++decomposition_depth;
}

DecompositionScope::~DecompositionScope() {
    --decomposition_depth;
}

bool is_decomposing() {
    return decomposition_depth > 0;
}

std::string internal::title_of(const Op& op, const Attributes& attributes) {
    return &op == &base::region_op ? text_of(op.name, "[", attributes.text("ops"), "]") : op.name;
}

std::string internal::describe_call(const Op& op, const Plan& plan, const Call& call) {
    std::string how = plan.action() == Plan::Action::run_on_host ? "on the host" : "decomposed";
    if (plan.action() == Plan::Action::kernel) how = plan.prepared().kernel().name();
    return text_of(title_of(op, call.attributes), "(", describe(call.inputs), ") -> ", describe(call.outputs), ": ",
                   how);
}

void internal::execute(const Op& op, const Plan& plan, const Call& call, const Array& workspace) {
    if (plan.action() != Plan::Action::nothing && logs(TENON_LOG_DEBUG))
        log(TENON_LOG_DEBUG, describe_call(op, plan, call));
    switch (plan.action()) {
        case Plan::Action::nothing: return;
        case Plan::Action::kernel: return run_kernel(op, plan, call, workspace);
        case Plan::Action::empty_rule: return run_rule(op.empty_rule, call);
        case Plan::Action::decompose:
            return take_detour(op, call, Observer::Detour::decomposition, [&] { run_rule(op.decompose, call); });
        case Plan::Action::lower: return run_rule([&](const Call& given) { lower(op, given); }, call);
        case Plan::Action::avoid_lacked:
            return run_rule([&](const Call& given) { avoid_lacked_dtypes(op, plan.device(), given); }, call);
        case Plan::Action::run_on_host:
            return take_detour(op, call, Observer::Detour::host, [&] { run_on_host(op, call); });
    }
}

}  // namespace tenon
