// Choosing, recording and replaying the plans of a compiled function.
#include <tenon/autocast.hpp>
#include <tenon/compile.hpp>
#include <tenon/verify.hpp>

#include <list>

#include "autograd/recomputation.hpp"
#include "compile/stages.hpp"
#include "host_state.hpp"
#include "layer_rewriting.hpp"
#include "process/log.hpp"

namespace tenon::internal {
namespace {

constexpr std::size_t most_plans = 32;

// This many recordings, with fewer than two replays for each, earn a warning.
constexpr std::size_t thrashing_recordings = 16;

/// The arguments that are copied into the plan. One that requires a gradient is passed as itself, as if it were
/// captured, so that backward reaches it; an empty one has nothing to copy.
bool is_copied(const Tensor& argument) {
    return argument.defined() && argument.numel() > 0 && !argument.requires_grad();
}

/// What a plan is recorded for, apart from its guards.
struct CallSignature {
    const void* overload;
    Dispatch dispatch;
    bool records_gradients;
    std::optional<DType> autocast;
    SmallVector<std::int64_t, 32> numbers;

    bool operator==(const CallSignature& other) const = default;
};

CallSignature signature_of(const void* overload, const Flat& arguments) {
    CallSignature signature{overload, Dispatch::on(Backend::current()), grad_enabled(), Autocast::current()};
    auto& numbers = signature.numbers;
    numbers.append(arguments.numbers);
    for (const Tensor& tensor : arguments.tensors) {
        numbers.push_back(tensor.defined() ? tensor.dim() : -1);
        if (!tensor.defined()) continue;
        numbers.push_back(static_cast<std::int64_t>(tensor.dtype()));
        numbers.push_back(reinterpret_cast<std::intptr_t>(&Backend::on(tensor.device())));
        numbers.push_back(tensor.requires_grad() ? reinterpret_cast<std::intptr_t>(tensor.internal_state().get()) : 0);
        numbers.append(tensor.shape());
        numbers.append(tensor.strides());
    }
    return signature;
}

/// One of the function's results, without its elements.
struct ResultSlot {
    /// Null for an undefined tensor.
    LayoutPtr layout;
    std::optional<Device> device;
    bool had_history = false;
};

struct CompiledPlan {
    CallSignature signature;
    HostState host;
    std::vector<ResultSlot> slots;
    std::vector<std::int64_t> result_numbers;
    std::optional<Stages> stages;
};

/// Runs the function on placeholders, and tells `recorder` its results. No tensor that it made is left when this
/// returns.
void trace(const Flat& arguments, const PlanSet::Body& body, Recorder& recorder, CompiledPlan& plan) {
    Flat placeholders = arguments;
    for (Tensor& tensor : placeholders.tensors) {
        if (!tensor.defined()) continue;
        const bool requires_grad = tensor.requires_grad();  // which makes a guard, for one that is passed as itself
        if (requires_grad) continue;
        const LayoutPtr layout = Layout::ordered_like(tensor.dtype(), tensor.shape(), tensor.array().layout());
        tensor = Tensor(tensor.numel() > 0 ? recorder.add_argument(layout, tensor.device())
                                           : recorder.add_temporary(layout, tensor.device()));
    }
    const Flat results = body(placeholders);
    plan.result_numbers = results.numbers;
    for (const Tensor& result : results.tensors) {
        ResultSlot& slot = plan.slots.emplace_back();
        if (!result.defined()) continue;
        slot = {result.array().layout_ptr(), result.device(), result.requires_grad()};
        if (result.numel() > 0) recorder.add_result(result.array());
    }
}

/// The placeholders stand for the arguments, so that nothing about those very tensors becomes a guard.
Flat without_history(Flat arguments) {
    for (Tensor& tensor : arguments.tensors) {
        if (tensor.defined() && !tensor.requires_grad()) tensor = tensor.detach();
    }
    return arguments;
}

/// Fills `externals`, which keeps alive for the first replay what the function has let go of.
std::shared_ptr<CompiledPlan> record_plan(CallSignature signature, const Flat& arguments, const PlanSet::Body& body,
                                          Setups& setups, Executable::Externals& externals) {
    auto plan = std::make_shared<CompiledPlan>();
    plan->signature = std::move(signature);
    std::optional<Flat> detached = without_history(arguments);
    Recorder recorder;
    {
        HostWatcher watcher(recorder);
        trace(*detached, body, recorder, *plan);
        detached.reset();
        plan->host = watcher.finish();
    }
    // A step of training changes its weights all the time, and needs its memory for activations.
    plan->stages.emplace(recorder.finish(), plan->host.touches_gradients() ? nullptr : rewrite_layers, setups);
    if (!plan->stages->main()->find_externals(externals))
        fail("a tensor was given other data while a compiled function that uses it was recorded");
    return plan;
}

/// Records the function once more, and throws if it would now do anything else.
void verify_recording(const CompiledPlan& plan, const Flat& arguments, const PlanSet::Body& body) {
    CompiledPlan again;
    const Flat detached = without_history(arguments);
    Recorder recorder;
    const HostWatcher watcher(recorder);
    trace(detached, body, recorder, again);
    if (recorder.fingerprint() != plan.stages->main()->fingerprint() || again.result_numbers != plan.result_numbers) {
        fail(
            "TENON_VERIFY: a compiled function would now do other work than when it was recorded, so a C++ value that "
            "it captures has changed. Pass that as an argument, or keep it in a tensor that is changed in place");
    }
}

/// Backward cannot enter a replay, and must not pass one by in silence.
void forbid_backward(const Tensor& result) {
    attach({&result, 1}, {.name = "a compiled function"}, [](const Saved&, List<Tensor>) -> Grads {
        fail("its results cannot be differentiated from outside; call backward() inside it");
    });
}

Flat replay(const CompiledPlan& plan, Executable& executable, std::vector<Array> arguments,
            const Executable::Externals& externals) {
    plan.host.run_preludes();
    plan.host.take_draws(arguments);
    Arrays arrays = executable.run(arguments, externals);
    plan.host.apply_effects();

    Flat results{{}, plan.result_numbers};
    Array* next = arrays.begin();
    for (const ResultSlot& slot : plan.slots) {
        Tensor& result = results.tensors.emplace_back();
        if (slot.layout)
            result = Tensor(slot.layout->numel() > 0 ? std::move(*next++) : Array::empty(slot.layout, *slot.device));
        if (slot.had_history) forbid_backward(result);
    }
    return results;
}

}  // namespace

struct PlanSet::State {
    std::mutex mutex;
    Setups setups;
    std::list<std::shared_ptr<CompiledPlan>> plans;  // the most recently used first
    std::size_t calls = 0;
    std::size_t recordings = 0;
    bool has_warned = false;

    std::shared_ptr<CompiledPlan> find(const CallSignature& signature, Executable::Externals& externals) {
        for (auto at = plans.begin(); at != plans.end();) {
            CompiledPlan& plan = **at;
            const HostState::Match match =
                plan.stages->main()->find_externals(externals) ? plan.host.matches() : HostState::Match::never_again;
            if (match == HostState::Match::yes && plan.signature == signature) {
                plans.splice(plans.begin(), plans, at);
                return plans.front();
            }
            at = match == HostState::Match::never_again ? plans.erase(at) : std::next(at);
        }
        externals.resize(0);
        return nullptr;
    }

    void add(std::shared_ptr<CompiledPlan> plan) {
        plans.push_front(std::move(plan));
        if (plans.size() > most_plans) plans.pop_back();
        if (++recordings < thrashing_recordings || calls >= 3 * recordings || std::exchange(has_warned, true)) return;
        log(TENON_LOG_WARNING,
            text_of("a compiled function has been recorded ", recordings, " times in ", calls,
                    " calls. Give its arguments fewer shapes, pass numbers that keep changing as 0-d tensors, and "
                    "change captured tensors in place"));
    }
};

PlanSet::PlanSet() : state_(std::make_unique<State>()) {}

PlanSet::~PlanSet() = default;

Flat PlanSet::call(const void* overload, const Flat& arguments, const Body& body) {
    if (Recorder::active() != nullptr) return body(arguments);  // it becomes part of the function that calls it
    if (is_checkpointing()) return body(arguments);             // whose second run has to repeat the first one's draws

    const CallSignature signature = signature_of(overload, arguments);
    Executable::Externals externals;
    std::shared_ptr<CompiledPlan> plan;
    std::shared_ptr<Executable> executable;
    {
        // Held while recording too, since that runs the user's function, which need not be safe in two threads.
        const std::lock_guard lock(state_->mutex);
        ++state_->calls;
        plan = state_->find(signature, externals);
        if (plan && verification_enabled()) verify_recording(*plan, arguments, body);
        if (!plan) state_->add(plan = record_plan(signature, arguments, body, state_->setups, externals));
        plan->stages->update(externals);
        executable = plan->stages->main();
    }

    std::vector<Array> copied;
    for (const Tensor& argument : arguments.tensors) {
        if (is_copied(argument)) copied.push_back(argument.array());
    }
    if (executable->is_confused_by(copied, externals)) return body(arguments);
    return replay(*plan, *executable, std::move(copied), externals);
}

CompileStats PlanSet::stats() const {
    const std::lock_guard lock(state_->mutex);
    if (state_->plans.empty()) return {state_->recordings};
    const Stages& latest = *state_->plans.front()->stages;
    return {state_->recordings, latest.recorded_count(), latest.main()->kernel_count(), latest.main()->arena_bytes()};
}

std::string PlanSet::describe() const {
    const std::lock_guard lock(state_->mutex);
    return state_->plans.empty() ? "no plan: the function has not been called\n"
                                 : state_->plans.front()->stages->describe();
}

}  // namespace tenon::internal
