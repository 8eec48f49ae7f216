// The graphs that one compiled function has recorded, and when each is worth compiling.
#pragma once

#include <functional>
#include <list>
#include <mutex>

#include "compiled_graph.hpp"
#include "recorded_graph.hpp"

namespace tenon::internal {

/// Threads may use it at once.
class GraphCache {
public:
    class Entry {
    public:
        explicit Entry(RecordedGraph given) : recorded(std::move(given)), variables_(recorded.graph) {}

        const RecordedGraph recorded;

        /// Whether nothing came after it in its latest call.
        std::atomic<bool> ends_calls = false;

    private:
        friend class GraphCache;

        Variables variables_;
        std::optional<CompiledGraph> compiled_;
        std::size_t compilations_ = 0;
        std::atomic<std::size_t> runs_ = 0;

        /// The run from which it is replayed, once that has been settled; else 0.
        std::atomic<std::size_t> due_ = 0;
    };
    using EntryPtr = std::shared_ptr<Entry>;

    /// A graph of a call, and why it ended there; null at the call's end.
    struct Piece {
        EntryPtr entry;
        const char* reason;
    };

    struct Stats {
        std::size_t compilations = 0;
        std::size_t eager_kernels = 0;
        std::size_t kernels = 0;
        std::size_t scratch_bytes = 0;
    };

    explicit GraphCache(const LayerPasses& layer_passes) : layer_passes_(layer_passes) {}

    /// Whether a graph that no call has had would be compiled at once, as the first few of a first call are.
    bool compiles_at_once(const Dispatch& dispatch) const;

    /// Whether its next run will be a replay.
    bool is_due(const Entry& entry) const { return entry.runs_ + 1 >= due_run_of(entry); }

    struct Found {
        /// Null if none fits.
        EntryPtr entry;

        /// Whether it is not due, and no other fits.
        bool is_alone = false;
    };

    /// One that fits, and if possible one that is due.
    Found find(const std::function<bool(const RecordedGraph&)>& fits);

    EntryPtr add(RecordedGraph recorded);

    /// Counts a run whose ops have been launched one by one.
    void note_eager_run(Entry& entry, const Words& words);

    /// The same for a run that was compared with it only as far as its start.
    static void note_likely_run(Entry& entry) { ++entry.runs_; }

    /// Counts a run. If it is to be a replay, this completes `bindings` and returns what to run. `find_constants` is
    /// called if it has to compile.
    std::shared_ptr<Executable> prepare(Entry& entry, const Words& words, Bindings& bindings,
                                        const std::function<ConstantInputs()>& find_constants);

    /// Takes the pieces of a call that has ended, in exchange for the last one's.
    void note_call(std::vector<Piece>& pieces);

    /// These are of the latest call, but for the number of compilations.
    Stats stats() const;
    std::string describe() const;

private:
    std::size_t due_run_of(const Entry& entry) const;

    /// Returns whether this run is due.
    bool count_run(Entry& entry, const Words& words) const;

    const LayerPasses& layer_passes_;
    std::atomic<bool> is_starting_ = true;
    std::atomic<bool> has_many_ = false;

    mutable std::mutex mutex_;
    ConstantCache constants_;
    std::list<EntryPtr> entries_;  // the most recently used first
    std::size_t node_count_ = 0;
    std::size_t compilations_ = 0;
    std::vector<Piece> latest_;
};

}  // namespace tenon::internal
