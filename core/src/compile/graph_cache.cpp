#include "graph_cache.hpp"

#include <tenon/core/error.hpp>

namespace tenon::internal {
namespace {

constexpr std::size_t most_graphs = 256;
constexpr std::size_t most_cached_nodes = 1 << 18;

constexpr std::size_t most_compiled_at_once = 4;

/// Up to this many, a graph is compiled when it comes back. Among more, as with many sizes, it has to come back more
/// often.
constexpr std::size_t few_graphs = 8;
constexpr std::size_t runs_among_many = 4;

/// A graph whose words keep turning out to vary is compiled again at once this often, and then after ever longer.
constexpr std::size_t prompt_compilations = 3;

/// Fused kernels round otherwise than their parts, so the bits would depend on how often a graph has come.
bool must_be_compiled(const Dispatch& dispatch) {
    return (dispatch.flags & TENON_REQUIRE_DETERMINISM) != 0;
}

}  // namespace

bool GraphCache::compiles_at_once(const Dispatch& dispatch) const {
    return is_starting_ || must_be_compiled(dispatch);
}

GraphCache::Found GraphCache::find(const std::function<bool(const RecordedGraph&)>& fits) {
    const std::lock_guard lock(mutex_);
    const auto next = [&](auto start, bool wants_due) {
        return std::find_if(start, entries_.end(), [&](const EntryPtr& entry) {
            return is_due(*entry) == wants_due && fits(entry->recorded);
        });
    };
    auto found = next(entries_.begin(), true);
    bool is_alone = false;
    if (found == entries_.end()) {
        found = next(entries_.begin(), false);
        if (found == entries_.end()) return {};
        is_alone = next(std::next(found), false) == entries_.end();
    }
    entries_.splice(entries_.begin(), entries_, found);
    return {*found, is_alone};
}

GraphCache::EntryPtr GraphCache::add(RecordedGraph recorded) {
    const Graph& graph = recorded.graph;
    const std::lock_guard lock(mutex_);
    for (const EntryPtr& entry : entries_) {  // another thread may have been quicker
        const RecordedGraph& other = entry->recorded;
        if (other.dispatch == recorded.dispatch && other.graph.nodes.size() == graph.nodes.size() &&
            std::ranges::equal(other.graph.buffers, graph.buffers, {}, &GraphBuffer::kind, &GraphBuffer::kind) &&
            other.starts_like(recorded, graph.nodes.size())) {
            return entry;
        }
    }
    node_count_ += graph.nodes.size();
    entries_.push_front(std::make_shared<Entry>(std::move(recorded)));
    if (compiles_at_once(entries_.front()->recorded.dispatch)) entries_.front()->due_ = 1;
    has_many_ = entries_.size() > few_graphs;
    if (entries_.size() >= most_compiled_at_once) is_starting_ = false;
    for (; entries_.size() > most_graphs || node_count_ > most_cached_nodes; entries_.pop_back())
        node_count_ -= entries_.back()->recorded.graph.nodes.size();
    return entries_.front();
}

std::size_t GraphCache::due_run_of(const Entry& entry) const {
    if (const std::size_t settled = entry.due_; settled != 0) return settled;
    return has_many_ ? runs_among_many : 2;
}

bool GraphCache::count_run(Entry& entry, const Words& words) const {
    if (!entry.variables_.admit(words) && entry.compiled_) {
        entry.compiled_.reset();
        if (entry.compilations_ > prompt_compilations && !must_be_compiled(entry.recorded.dispatch))
            entry.due_ = entry.runs_ + (std::size_t{1} << (entry.compilations_ - prompt_compilations));
    }
    return ++entry.runs_ >= due_run_of(entry);
}

void GraphCache::note_eager_run(Entry& entry, const Words& words) {
    const std::lock_guard lock(mutex_);
    count_run(entry, words);
}

std::shared_ptr<Executable> GraphCache::prepare(Entry& entry, const Words& words, Bindings& bindings,
                                                const std::function<ConstantInputs()>& find_constants) {
    const std::lock_guard lock(mutex_);
    if (!count_run(entry, words)) return nullptr;
    if (!entry.compiled_) {
        entry.compiled_.emplace(entry.variables_.generalise(entry.recorded.graph), find_constants(), bindings,
                                layer_passes_, constants_);
        entry.due_ = entry.runs_.load();
        ++entry.compilations_;
        ++compilations_;
    }
    entry.variables_.bind(words, bindings);
    return entry.compiled_->prepare(bindings);
}

void GraphCache::note_call(std::vector<Piece>& pieces) {
    const std::lock_guard lock(mutex_);
    latest_.swap(pieces);
    if (!entries_.empty()) is_starting_ = false;
}

GraphCache::Stats GraphCache::stats() const {
    const std::lock_guard lock(mutex_);
    Stats stats{compilations_};
    for (const auto& [entry, reason] : latest_) {
        const std::optional<CompiledGraph>& compiled = entry->compiled_;
        const std::size_t op_count = entry->recorded.graph.nodes.size();
        stats.eager_kernels += compiled ? compiled->eager_kernel_count() : op_count;
        stats.kernels += compiled ? compiled->executable().graph().nodes.size() : op_count;
        if (compiled) stats.scratch_bytes = std::max(stats.scratch_bytes, compiled->executable().scratch_bytes());
    }
    return stats;
}

std::string GraphCache::describe() const {
    const std::lock_guard lock(mutex_);
    std::string text = latest_.empty() ? "no plan: no call has applied an op\n" : "";
    for (const auto& [entry, reason] : latest_) {
        const DispatchScope as_recorded(entry->recorded.dispatch);
        text += entry->compiled_
                    ? entry->compiled_->describe()
                    : text_of(entry->recorded.graph.nodes.size(), " ops run one by one, until they have come ",
                              due_run_of(*entry), " times\n");
        if (reason != nullptr) text += text_of("then ", reason, "\n");
    }
    return text;
}

}  // namespace tenon::internal
