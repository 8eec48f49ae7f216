#include "stages.hpp"

#include <tenon/core/error.hpp>

namespace tenon::internal {
namespace {

/// A captured tensor that has changed before this many calls in a row is really an input.
constexpr int most_changes = 3;

/// Each new build doubles the patience, up to this, so that no pattern of changes causes many.
constexpr int most_patience = 1 << 16;

/// Memory in the arena is given out once, and ranks have to capture their graphs in the same call.
bool can_be_built_again(const Graph& graph) {
    return std::ranges::none_of(graph.buffers, &GraphBuffer::is_kept_in_arena) &&
           std::ranges::none_of(graph.nodes, [](const GraphNode& node) { return node.op->is_collective; });
}

}  // namespace

Stages::Stages(Graph graph, Rewrite rewrite, Setups& setups)
    : recorded_count_(graph.nodes.size()), rewrite_(rewrite), setups_(setups) {
    if (rewrite == nullptr || !can_be_built_again(graph)) {
        main_ = std::make_shared<Executable>(std::move(graph));
        return;
    }
    remove_dead_work(graph);
    remove_repeated_work(graph);
    for (const GraphBuffer& buffer : graph.buffers)
        steady_.push_back(buffer.kind == GraphBuffer::Kind::external && !is_owned(graph, buffer));
    recording_ = std::move(graph);
    build();
    if (sources_.empty()) recording_.reset();
}

void Stages::build() {
    Graph graph = *recording_;
    for (std::size_t number = 0; number < steady_.size(); ++number) {
        if (steady_[number] && graph.buffers[number].original.lock()->is_exposed()) steady_[number] = false;
    }
    rewrite_(graph, steady_);
    Graph setup = split_off_fixed_work(graph, steady_);
    watch_sources(setup);
    // A function in which nothing varies has captured its input, and is called in order to do its work.
    if (graph.nodes.empty()) {
        graph = *recording_;
        setup.nodes.clear();
    }
    auto first = setup.nodes.empty() ? nullptr : Setup::find_or_make(setups_, std::move(setup), graph);
    main_ = std::make_shared<Executable>(std::move(graph));
    setup_ = std::move(first);
    is_built_ = true;
    is_current_ = false;
}

void Stages::watch_sources(const Graph& setup) {
    for (const GraphNode& node : setup.nodes) {
        for (const Array& input : node.inputs) {
            const std::size_t number = input.storage() ? setup.number_of(input) : steady_.size();
            if (number >= steady_.size() || !steady_[number] || std::ranges::count(sources_, number, &Source::number))
                continue;
            const std::shared_ptr<Storage> storage = setup.buffers[number].original.lock();
            sources_.push_back({number, storage.get(), storage->version()});
        }
    }
}

/// Returns whether the source has changed sides.
bool Stages::reconsider(Source& source, bool has_changed) {
    const bool is_steady = steady_[source.number];
    const bool is_exposed = source.storage->is_exposed();
    source.surprises = !is_exposed && has_changed == is_steady ? source.surprises + 1 : 0;
    if (source.surprises < (is_steady ? most_changes : patience_) && !(is_steady && is_exposed)) return false;
    steady_[source.number] = !is_steady;
    source.surprises = 0;
    return true;
}

void Stages::update(Executable::Externals& externals) {
    for (Source& source : sources_) {
        const std::uint64_t version = source.storage->version();
        const bool has_changed = std::exchange(source.version, version) != version;
        if (has_changed && steady_[source.number]) is_current_ = false;
        is_built_ &= !reconsider(source, has_changed);
    }
    if (!is_built_) {
        build();
        patience_ = std::min(2 * patience_, most_patience);
        const Executable::Externals held = std::move(externals);
        if (!main_->find_externals(externals)) fail("a tensor was given other data during a call that uses it");
    }
    if (setup_ && !is_current_) setup_->refresh();
    is_current_ = true;
}

std::string Stages::describe() const {
    return text_of(main_->kernel_count(), " kernels from ", recorded_count_, " recorded, in an arena of ",
                   main_->arena_bytes(), " bytes\n", main_->describe(),
                   setup_ ? "and only when a captured tensor has changed:\n" + setup_->describe() : "");
}

}  // namespace tenon::internal
