// The library's state outside tensors' elements, as a recorded function reads and changes it. What it read becomes a
// guard, which a later call has to match; what it changed becomes an effect, which each replay repeats.
#pragma once

#include <tenon/ops/random.hpp>

#include <functional>
#include <unordered_map>

#include "autograd/graph.hpp"
#include "compile/recorder.hpp"

namespace tenon::internal {

struct GeneratorState {
    GeneratorState(std::uint64_t seed, std::uint64_t counter) : seed(seed), counter(counter) {}

    std::atomic<std::uint64_t> seed;
    std::atomic<std::uint64_t> counter;
};

/// Guards and effects of one recording. They keep nothing of the user's alive but new gradients.
class HostState {
public:
    enum class Match { yes, no, never_again };

    Match matches() const;

    /// Whether the function reads or sets a gradient, as a step of training does.
    bool touches_gradients() const { return !gradients_.empty() || !new_gradients_.empty(); }

    void run_preludes() const;
    /// Takes this call's draws from the generators, and appends the arguments that carry them.
    void take_draws(std::vector<Array>& arguments) const;
    void apply_effects() const;

private:
    friend class HostWatcher;

    struct Flag {
        std::weak_ptr<bool> flag;
        bool value;
    };

    struct Leaf {
        std::weak_ptr<TensorData> tensor;
        bool requires_grad;
    };

    /// With a layout, the very array matters; without, only whether there is one.
    struct Gradient {
        std::weak_ptr<TensorData> tensor;
        bool exists;
        std::weak_ptr<Storage> storage;
        LayoutPtr layout;
        std::size_t offset;
    };

    struct NewGradient {
        std::weak_ptr<TensorData> tensor;
        /// The same handle every time, so that a plan which accumulates into it stays valid.
        Tensor grad;
    };

    struct Draws {
        std::weak_ptr<GeneratorState> generator;
        /// Where the generator stood. One that is local to the function starts there in every call.
        Generator::State start;
        bool is_local = false;
        std::uint64_t count = 0;
    };

    std::vector<Flag> flags_;
    std::vector<Leaf> leaves_;
    std::vector<Gradient> gradients_;
    std::vector<NewGradient> new_gradients_;
    std::vector<Draws> draws_;
    std::vector<std::function<void()>> preludes_;
};

/// Collects a HostState while this thread records. Its destructor puts back what the function changed, so that a
/// recording leaves no trace, whether it ends well or not.
class HostWatcher {
public:
    explicit HostWatcher(Recorder& recorder);
    ~HostWatcher();
    HostWatcher(const HostWatcher&) = delete;
    HostWatcher& operator=(const HostWatcher&) = delete;

    /// This thread's watcher, or null.
    static HostWatcher* active() { return active_; }

    void note_flag(const std::shared_ptr<bool>& flag);
    void note_requires_grad(const Tensor& tensor);
    /// Call it before a gradient is read or replaced.
    void note_gradient(const std::shared_ptr<TensorData>& tensor, bool is_read);

    /// Work on the host that each replay starts with, such as meeting the other processes of a job.
    void add_prelude(std::function<void()> prelude) { state_.preludes_.push_back(std::move(prelude)); }

    /// Whether `node` is part of the autograd graph of this recording.
    bool owns(const Node& node) const { return node.sequence > first_sequence_; }

    /// A name for the generator's next draw, which `key_of` turns into a seed and a counter.
    Generator::State note_draw(const std::shared_ptr<GeneratorState>& generator);
    std::pair<Tensor, Tensor> key_of(Generator::State draw, Device device);

    /// Call it once the function's own tensors are gone.
    HostState finish();

private:
    struct Seen {
        std::weak_ptr<TensorData> tensor;
        std::optional<Edge> edge;
        std::optional<Tensor> gradient;
        bool gradient_was_read = false;
    };

    Seen& entry_for(const std::shared_ptr<TensorData>& tensor);
    void finish_gradient(const Seen& seen, const TensorImpl& impl);

    static thread_local HostWatcher* active_;

    Recorder& recorder_;
    std::uint64_t first_sequence_;
    HostState state_;
    std::unordered_map<const TensorData*, Seen> seen_;
    /// Each generator's seed and first counter, which are arguments of the graph.
    std::vector<std::pair<Tensor, Tensor>> keys_;
};

/// Drops a tensor's gradient without looking at it, so that no guard depends on it.
void drop_gradient(const Tensor& tensor);

}  // namespace tenon::internal
