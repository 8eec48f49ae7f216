// One call of a compiled function.
//
// The function's ops are compared with the graphs of earlier calls as they come. While they follow a graph that is due
// to be replayed, they wait, and their results are placeholders. Once they have left all such graphs, what has waited
// is run and the rest runs at once, so a graph that never comes back costs little more than eager code. A graph ends
// where the call does, or where anything needs its results.
#pragma once

#include <tenon/core/observer.hpp>

#include "array/recorder.hpp"
#include "dispatch/apply.hpp"
#include "graph_cache.hpp"
#include "held_storages.hpp"

namespace tenon::internal {

class CallRecorder final : public Recorder {
public:
    /// Starts to record this thread, which must have no recorder. The result is valid until `end`.
    static CallRecorder& begin(GraphCache& cache);

    /// An argument is never taken for a weight.
    void note_argument(const Storage& storage) { arguments_.push_back(storage.number()); }

    /// Runs what is waiting, and stops recording, also if that fails.
    void end();

    Arrays add_op(const Op& op, const Signature& signature) override;
    void before_host_access(const Storage& storage, Storage::Access access) override;
    void before_waiting() override;
    void note_backward() override { trains_ = true; }

private:
    using Lock = std::unique_lock<std::mutex>;
    using Numbers = SmallVector<std::size_t, 16>;

    static void run_all_claimants(const Storage& storage, Storage::Access access);

    Arrays add_collective(const Op& op, const Signature& signature, const Dispatch& how);
    Arrays add_node(const Op& op, const Signature& signature, const Dispatch& how);
    Arrays run_at_once(const Op& op, const Signature& signature);
    void wait_for_other_threads(const Signature& signature, Lock& lock) const;

    /// Leaves the rest of the call unrecorded.
    void stand_aside();

    /// Makes `followed_` a graph that goes on with that op, if there is one.
    bool follow(const Op& op, const Signature& signature, const Numbers& numbers);

    void append(const Op& op, const Signature& signature, const Numbers& numbers, const Arrays& outputs,
                bool is_followed);
    void stop_following();

    /// The graph so far, with this call's words and the buffers' present kinds.
    Graph current_graph() const;

    /// Runs `body` as the recorded work has to be run. If it throws, the graph is given up.
    template <class Body>
    void run_recorded(Body&& body);

    void run_op_by_op(const Bindings& bindings) const;
    void catch_up();
    void finish_graph(const char* reason);
    GraphCache::EntryPtr entry_for_graph();
    ConstantInputs find_constants(const Graph& graph, const Bindings& bindings) const;
    void forget_graph();

    // Of the call.
    GraphCache* cache_ = nullptr;
    const Observer* observer_ = nullptr;
    std::uint64_t first_storage_ = 0;
    std::vector<std::uint64_t> arguments_;
    std::atomic<bool> trains_ = false;
    std::optional<UntimedScope> untimed_;

    /// Guards the rest. Another thread that needs a result ends the graph itself.
    std::mutex mutex_;
    std::vector<GraphCache::Piece> pieces_;

    // Of the graph.
    HeldStorages held_;
    Words words_;
    std::size_t node_count_ = 0;
    Dispatch dispatch_;

    /// A known graph that starts with all the nodes so far. If there is none, `own_` has them.
    GraphCache::EntryPtr followed_;
    RecordedGraph own_;

    /// Whether `followed_` is not due, and no other graph starts so.
    bool is_alone_ = false;
};

}  // namespace tenon::internal
