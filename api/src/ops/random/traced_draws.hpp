// Random draws in a traced function, which each call has to make afresh.
#pragma once

#include <tenon/ops/random.hpp>

#include "compile/tracer.hpp"

namespace tenon::internal {

struct GeneratorState {
    GeneratorState(std::uint64_t seed, std::uint64_t counter) : seed(seed), counter(counter) {}

    std::atomic<std::uint64_t> seed;
    std::atomic<std::uint64_t> counter;
};

/// Each generator's seed and first counter become an input of the graph.
class TracedDraws {
public:
    /// Collects this thread's draws while it lives.
    class Scope {
    public:
        explicit Scope(TracedDraws& draws) : outer_(std::exchange(active_, &draws)) {}
        ~Scope() { active_ = outer_; }
        Scope(const Scope&) = delete;
        Scope& operator=(const Scope&) = delete;

    private:
        TracedDraws* outer_;
    };

    /// Null unless this thread is being traced.
    static TracedDraws* active() { return active_ != nullptr && Tracer::active() != nullptr ? active_ : nullptr; }

    /// A name for the generator's next draw, which `key_of` turns into a seed and a counter.
    Generator::State add(const std::shared_ptr<GeneratorState>& generator);
    std::pair<Tensor, Tensor> key_of(Generator::State name, Device device);

    /// Call it once the function's own generators are gone.
    void finish();

    /// Takes one call's draws from the generators.
    void bind(Bindings& bindings) const;

private:
    struct Source {
        /// Null for one that was local to the function, and so stands at `start` in every call.
        std::shared_ptr<GeneratorState> generator;
        Generator::State start;
        std::uint64_t count = 0;

        /// The input while the function is traced, and its view in the graph.
        Tensor key = {};
        Array stand_in = {};
    };

    static inline thread_local TracedDraws* active_ = nullptr;
    std::vector<Source> sources_;
};

}  // namespace tenon::internal
