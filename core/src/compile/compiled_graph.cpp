#include "compiled_graph.hpp"

#include <tenon/core/error.hpp>

#include "graph/text.hpp"
#include "partition/partition.hpp"
#include "passes/node_plan.hpp"
#include "passes/passes.hpp"

namespace tenon::internal {

/// What one part has computed from particular storages.
struct ConstantResults {
    /// By the part's buffer numbers: its outputs, and the versions of its inputs, which are empty before a first run.
    std::vector<std::shared_ptr<Storage>> outputs;
    std::vector<std::uint64_t> versions;
};

namespace {

/// An input that has changed before this many runs in a row is no weight.
constexpr int most_changes = 3;

/// Each new build doubles the patience, up to this, so that no pattern of changes causes many.
constexpr int most_patience = 1 << 16;

/// The same for parts that do the same with the same storages, by the same kernels.
std::string key_of(Graph work, const Bindings& bindings) {
    std::string key;
    for (GraphNode& node : work.nodes) {
        const Dispatch how = Dispatch::on(Backend::on(node.device()));
        key += text_of(reinterpret_cast<std::uintptr_t>(kernel_for(node)), " ", how.flags, " ");
        // The bytes that a kernel makes for its partner depend on that kernel and on its inputs alone.
        if (node.op->opaque_output == 0 && node.outputs.size() == 1) node.attributes = {};
    }
    for (const Binding& binding : bindings) {
        if (binding.storage) key += text_of(binding.storage->number(), "+", binding.offset, " ");
    }
    return key + to_string(work);
}

}  // namespace

CompiledGraph::CompiledGraph(Graph recorded, ConstantInputs constants, const Bindings& bindings,
                             const LayerPasses& layer_passes, ConstantCache& cache)
    : layer_passes_(layer_passes), cache_(cache), graph_(std::move(recorded)), constants_(std::move(constants)) {
    if (!has_graph_compiler(graph_)) {
        if (!graph_.nodes.empty() && !graph_.nodes[0].device().is_cpu()) compile_rivals(graph_, layer_passes_);
        decompose(graph_);
    }
    eager_kernel_count_ = graph_.nodes.size();
    if (std::ranges::count(constants_, true) > 0) remove_repeated_work(graph_);
    build(bindings);
    if (sources_.empty()) graph_ = {};
}

/// A function without one has captured its batch, and is called in order to do its work.
bool CompiledGraph::has_varying_input() const {
    const std::vector<bool> is_constant = find_constant(graph_, constants_);
    bool has_one = false;
    for (const GraphNode& node : graph_.nodes) {
        for_each_buffer(node, [&](std::size_t number) {
            has_one |= graph_.buffers[number].kind == GraphBuffer::Kind::input && !is_constant[number];
        });
    }
    return has_one;
}

/// Adds the `wanted` inputs to the sources.
void CompiledGraph::watch(const ConstantInputs& wanted, const ConstantInputs& compiled_in, const Bindings& bindings) {
    std::vector<bool> is_source(wanted.size());
    for (const Source& source : sources_) is_source[source.number] = true;
    for (std::size_t number = 0; number < wanted.size(); ++number) {
        if ((wanted[number] || compiled_in[number]) && !is_source[number])
            sources_.push_back({number, bindings[number].storage->number(), bindings[number].storage->version()});
    }
    for (Source& source : sources_) source.is_compiled_in = compiled_in[source.number];
}

void CompiledGraph::build(const Bindings& bindings) {
    Graph rest = graph_;
    ConstantInputs compiled_in(constants_.size());
    if (has_graph_compiler(rest))
        compiled_in = partition(rest, has_varying_input() ? constants_ : compiled_in, bindings);
    const bool may_fold_nothing = std::ranges::count(constants_, true) > 0 && !has_varying_input();
    Graph unfolded = may_fold_nothing ? rest : Graph();
    std::vector<ConstantPart> parts;
    if (std::ranges::count(constants_, true) > 0) {
        layer_passes_.on_constants(rest, constants_);
        parts = split_off_constant_work(rest, constants_);
    }
    const bool folds_nothing = may_fold_nothing && !parts.empty();
    ConstantInputs is_read = folds_nothing ? constants_ : ConstantInputs(constants_.size());
    for (const ConstantPart& part : parts) {
        for (const std::size_t number : part.numbers) {
            if (number < constants_.size() && constants_[number]) is_read[number] = true;
        }
    }
    watch(is_read, compiled_in, bindings);
    if (folds_nothing) {
        rest = std::move(unfolded);
        parts.clear();
    }
    executable_ = std::make_shared<Executable>(std::move(rest), layer_passes_);
    parts_.clear();
    for (ConstantPart& part : parts) parts_.push_back({std::move(part)});
    is_built_ = true;
    is_current_ = false;
}

/// Returns whether the source has changed sides.
bool CompiledGraph::reconsider(Source& source, bool has_changed, const Storage& storage) {
    const bool is_constant = constants_[source.number];
    const bool is_exposed = storage.is_exposed_to(Storage::Access::write);
    source.surprises = !is_exposed && has_changed == is_constant ? source.surprises + 1 : 0;
    if (source.surprises < (is_constant ? most_changes : patience_) && !(is_constant && is_exposed)) return false;
    constants_[source.number] = !is_constant;
    source.surprises = 0;
    return true;
}

void CompiledGraph::refresh(Part& part, const Bindings& bindings) {
    const Graph& work = part.work.graph;
    Bindings own;
    std::vector<std::uint64_t> versions;
    for (std::size_t at = 0; at < work.buffers.size(); ++at) {
        const GraphBuffer& buffer = work.buffers[at];
        const bool is_bound = buffer.kind == GraphBuffer::Kind::input && !buffer.constant;
        own.push_back(is_bound ? bindings[part.work.numbers[at]] : Binding{buffer.constant});
        versions.push_back(is_bound ? own.back().storage->version() : 0);
    }
    std::weak_ptr<ConstantResults>& cached = cache_[key_of(work, own)];
    part.results = cached.lock();
    if (!part.results) {
        cached = part.results = std::make_shared<ConstantResults>();
        for (const GraphBuffer& buffer : work.buffers) {
            const bool is_output = buffer.kind == GraphBuffer::Kind::output;
            part.results->outputs.push_back(
                is_output ? Storage::placeholder(buffer.stand_in->device(), buffer.stand_in->bytes()) : nullptr);
        }
    }
    if (part.results->versions == versions) return;
    for (std::size_t at = 0; at < own.size(); ++at) {
        if (part.results->outputs[at]) own[at] = {part.results->outputs[at]};
    }
    part.results->versions.clear();
    interpret(work, own);
    part.results->versions = std::move(versions);
}

std::shared_ptr<Executable> CompiledGraph::prepare(Bindings& bindings) {
    for (Source& source : sources_) {
        const Storage& storage = *bindings[source.number].storage;
        const bool has_changed = source.storage != storage.number() || source.version != storage.version();
        source.storage = storage.number();
        source.version = storage.version();
        if (has_changed && constants_[source.number]) is_current_ = false;
        if (has_changed && source.is_compiled_in) is_built_ = false;
        is_built_ &= !reconsider(source, has_changed, storage);
    }
    if (!is_built_) {
        build(bindings);
        patience_ = std::min(2 * patience_, most_patience);
    }
    if (!is_current_) {
        for (Part& part : parts_) refresh(part, bindings);
        std::erase_if(cache_, [](const auto& entry) { return entry.second.expired(); });
        is_current_ = true;
    }
    for (const Part& part : parts_) {
        for (std::size_t at = 0; at < part.work.numbers.size(); ++at) {
            const std::size_t number = part.work.numbers[at];
            if (!part.results->outputs[at]) continue;
            if (number >= bindings.size()) bindings.resize(number + 1);
            bindings[number] = {part.results->outputs[at]};
        }
    }
    return executable_;
}

std::string CompiledGraph::describe() const {
    const Graph& rest = executable_->graph();
    std::string text = text_of(rest.nodes.size(), " kernels from ", eager_kernel_count_, " recorded, with ",
                               executable_->scratch_bytes(), " bytes of scratch memory\n", describe_kernels(rest));
    if (!parts_.empty()) text += "and only when a captured tensor has changed:\n";
    for (const Part& part : parts_) text += describe_kernels(part.work.graph);
    return text;
}

}  // namespace tenon::internal
