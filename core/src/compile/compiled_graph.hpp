// A recorded graph, compiled in two stages: the work on its weights alone, which runs only when they have changed, and
// the rest.
#pragma once

#include <map>

#include "executable.hpp"

namespace tenon::internal {

struct ConstantResults;

/// The constant work of one function's graphs. Those for other sizes mostly have the same, and share its results.
using ConstantCache = std::map<std::string, std::weak_ptr<ConstantResults>>;

/// For one thread at a time, unlike the executables that it hands out.
class CompiledGraph {
public:
    /// `constants` says which inputs seem to be weights, and `bindings` are those of a first run. `cache` is used here
    /// and in each `prepare`.
    CompiledGraph(Graph recorded, ConstantInputs constants, const Bindings& bindings, const LayerPasses& layer_passes,
                  ConstantCache& cache);

    /// Runs the first stage if it is out of date, adds its results to `bindings`, and returns the second.
    std::shared_ptr<Executable> prepare(Bindings& bindings);

    const Executable& executable() const { return *executable_; }

    /// The kernels that eager code would launch.
    std::size_t eager_kernel_count() const { return eager_kernel_count_; }

    /// A line for each kernel of each stage.
    std::string describe() const;

private:
    /// An input that the first stage or a graph compiler reads, or once did.
    struct Source {
        std::size_t number;
        std::uint64_t storage;
        std::uint64_t version;

        /// For how many runs in a row it has changed though it counts as constant, or the other way round.
        int surprises = 0;

        /// Whether a graph compiler has been given its values.
        bool is_compiled_in = false;
    };

    struct Part {
        ConstantPart work;
        std::shared_ptr<ConstantResults> results = {};
    };

    void build(const Bindings& bindings);
    void watch(const ConstantInputs& wanted, const ConstantInputs& compiled_in, const Bindings& bindings);
    bool has_varying_input() const;
    bool reconsider(Source& source, bool has_changed, const Storage& storage);
    void refresh(Part& part, const Bindings& bindings);

    const LayerPasses& layer_passes_;
    ConstantCache& cache_;

    /// Not yet rewritten, but decomposed unless a graph compiler is to see it. It is dropped if there are no sources.
    Graph graph_;
    std::size_t eager_kernel_count_ = 0;
    ConstantInputs constants_;
    std::vector<Source> sources_;

    /// For how many runs a source has to rest to count as constant again.
    int patience_ = 32;

    /// Whether the stages suit `constants_`, and whether the first has run since its sources last changed.
    bool is_built_ = false;
    bool is_current_ = false;

    std::vector<Part> parts_;
    std::shared_ptr<Executable> executable_;
};

}  // namespace tenon::internal
