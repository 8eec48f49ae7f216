// Activation checkpointing. The first run builds the usual graph, but with stand-ins for its saved tensors. When
// backward reads one, a second run fills them all, matched by the order in which they are saved. Each must have
// been computed in the same way, from the same tensors.
#include <tenon/autocast.hpp>

#include <map>

#include "array/lineage.hpp"
#include "graph.hpp"
#include "ops/random/traced_draws.hpp"
#include "recomputation.hpp"

namespace tenon {
namespace internal {

struct Checkpoint;

struct DeferredValue {
    std::shared_ptr<Checkpoint> checkpoint;
    std::size_t fingerprint;
    Array array;
    std::uint64_t version = 0;
};

struct Checkpoint : std::enable_shared_from_this<Checkpoint> {
    std::function<Tensors(const Tensors&)> function;
    std::vector<std::pair<SavedValue, bool>> inputs;  // each with its requires_grad
    std::optional<DType> autocast = Autocast::current();
    std::vector<Generator::State> draws;
    std::vector<std::weak_ptr<DeferredValue>> values;
    Lineage lineage;
    /// What the first run read and left alive, with the versions at which it was read first.
    std::map<std::weak_ptr<Storage>, std::uint64_t, std::owner_less<>> watched;
};

namespace {

/// One run of a checkpointed function on this thread.
class Run {
public:
    Run(Checkpoint& checkpoint, bool is_second, const Tensors& inputs)
        : checkpoint(checkpoint), is_second(is_second), followed(checkpoint.lineage) {
        for (std::size_t at = 0; at < inputs.size(); ++at) {
            if (inputs[at].defined()) checkpoint.lineage.name_input(inputs[at].array(), at);
        }
        innermost = this;
    }

    ~Run() { innermost = outer; }
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;

    static inline thread_local Run* innermost = nullptr;

    Checkpoint& checkpoint;
    bool is_second;
    Lineage::Scope followed;
    Run* outer = innermost;
    std::size_t value_count = 0;
    std::size_t draw_count = 0;
};

Generator::State next_draw_within(Run* run, Generator& generator) {
    if (run == nullptr) {
        TracedDraws* traced = TracedDraws::active();
        return traced != nullptr ? traced->add(generator.internal_state()) : generator.next();
    }
    std::vector<Generator::State>& draws = run->checkpoint.draws;
    if (!run->is_second) return draws.emplace_back(next_draw_within(run->outer, generator));
    return run->draw_count < draws.size() ? draws[run->draw_count++] : next_draw_within(nullptr, generator);
}

[[noreturn]] void fail_to_repeat() {
    fail(
        "a checkpointed function did other work on its second run than on its first, or used other tensors or "
        "numbers. Let the function of a checkpoint capture by value whatever changes before backward, and freeze "
        "modules or switch their mode only after it");
}

void recompute(Checkpoint& checkpoint) {
    for (const auto& [weak, version] : checkpoint.watched) {
        const auto storage = weak.lock();
        if (storage && storage->version() != version)
            fail("a tensor that a checkpointed function read has been changed in place since");
    }
    Tensors inputs;
    for (const auto& [value, requires_grad] : checkpoint.inputs) {
        const Array array = value.get();
        inputs.push_back(array.defined() ? Tensor(array).requires_grad_(requires_grad) : Tensor());
    }
    const GradMode recording(true);
    const Autocast autocast(checkpoint.autocast);
    const Run run(checkpoint, true, inputs);
    checkpoint.function(inputs);
    if (run.value_count < checkpoint.values.size()) fail_to_repeat();
    checkpoint.lineage.prune();
}

/// The function's own intermediates are gone by now, and its results are not read by the second run.
void forget_intermediates(Checkpoint& checkpoint, const Tensors& results) {
    std::erase_if(checkpoint.watched, [](const auto& entry) { return entry.first.expired(); });
    checkpoint.lineage.prune();
    for (const Tensor& result : results) {
        if (result.defined()) checkpoint.watched.erase(result.array().storage());
    }
}

}  // namespace

bool is_recomputing() {
    for (const Run* run = Run::innermost; run != nullptr; run = run->outer) {
        if (run->is_second) return true;
    }
    return false;
}

Generator::State next_draw(Generator* generator) {
    return next_draw_within(Run::innermost, generator != nullptr ? *generator : default_generator());
}

void watch_inputs(List<TensorRef> inputs) {
    if (Run::innermost == nullptr || is_decomposing()) return;
    for (Run* run = Run::innermost; run != nullptr && !run->is_second; run = run->outer) {
        for (const TensorRef input : inputs) {
            if (!input->defined() || !input->array().storage()) continue;
            run->checkpoint.watched.emplace(input->array().storage(), input->array().storage()->version());
        }
    }
}

std::shared_ptr<DeferredValue> defer(const Array& array) {
    Run* run = Run::innermost;
    if (run == nullptr) return nullptr;
    auto& values = run->checkpoint.values;
    const std::size_t fingerprint = run->checkpoint.lineage.fingerprint_of(array);
    if (!run->is_second) {
        auto value = std::make_shared<DeferredValue>(DeferredValue{run->checkpoint.shared_from_this(), fingerprint});
        values.push_back(value);
        return value;
    }
    const std::size_t position = run->value_count++;
    if (const auto value = position < values.size() ? values[position].lock() : nullptr) {
        if (value->fingerprint != fingerprint) fail_to_repeat();
        value->array = array;
        value->version = array.storage()->version();
    }
    return nullptr;
}

std::pair<Array, std::uint64_t> resolve(DeferredValue& value) {
    if (!value.array.defined()) recompute(*value.checkpoint);
    return {value.array, value.version};
}

}  // namespace internal

Tensors checkpoint(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs) {
    if (!grad_enabled()) return function(inputs);
    const auto state = std::make_shared<internal::Checkpoint>();
    state->function = function;
    for (const Tensor& input : inputs) {
        state->inputs.emplace_back(input.defined() ? internal::SavedValue(input.array()) : internal::SavedValue(),
                                   input.defined() && input.requires_grad());
    }
    const internal::Run run(*state, false, inputs);
    Tensors results = function(inputs);
    internal::forget_intermediates(*state, results);
    return results;
}

Tensor checkpoint(const std::function<Tensor(const Tensor&)>& function, const Tensor& input) {
    return checkpoint([function](const Tensors& inputs) { return Tensors{function(inputs[0])}; }, Tensors{input})[0];
}

}  // namespace tenon
