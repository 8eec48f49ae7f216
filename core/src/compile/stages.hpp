// A recorded function in two stages: the work on its captured tensors alone, which runs only when they have changed,
// and the rest.
#pragma once

#include <optional>

#include "passes/fixed_work.hpp"
#include "setup.hpp"

namespace tenon::internal {

/// For one thread at a time, unlike the executables that it hands out.
class Stages {
public:
    /// A pass that makes use of work on steady tensors being free.
    using Rewrite = void (*)(Graph& graph, const Steady& steady);

    /// Without `rewrite`, all work is done in every call. `setups` is used here and in each update.
    Stages(Graph graph, Rewrite rewrite, Setups& setups);

    /// Runs the first stage if it is out of date. `externals` are those of `main`, before and after.
    void update(Executable::Externals& externals);

    /// The second stage. An update may replace it, so a caller that runs it keeps the pointer.
    const std::shared_ptr<Executable>& main() const { return main_; }

    std::size_t recorded_count() const { return recorded_count_; }

    /// A line for each kernel of each stage.
    std::string describe() const;

private:
    /// A captured tensor that the first stage reads, or once did.
    struct Source {
        std::size_t number;
        /// The main executable's externals keep it alive during an update.
        const Storage* storage;
        std::uint64_t version;
        /// For how many calls in a row it has changed though it counts as steady, or the other way round.
        int surprises = 0;
    };

    void build();
    void watch_sources(const Graph& setup);
    bool reconsider(Source& source, bool has_changed);

    std::size_t recorded_count_;
    Rewrite rewrite_;
    Setups& setups_;
    /// The graph as it was recorded, if it has sources.
    std::optional<Graph> recording_;
    Steady steady_;
    std::vector<Source> sources_;
    /// For how many calls a source has to rest to count as steady again.
    int patience_ = 32;
    /// Whether the executables suit `steady_`, and whether the first has run since its sources last changed.
    bool is_built_ = true;
    bool is_current_ = false;
    std::shared_ptr<Setup> setup_;
    std::shared_ptr<Executable> main_;
};

}  // namespace tenon::internal
