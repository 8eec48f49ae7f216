// The fixed work of a compiled function, with the memory of its results. Plans for other shapes of argument mostly have
// the same, and share it, so that weights are not kept once for each.
#pragma once

#include "executable.hpp"

namespace tenon::internal {

class Setup;

/// Those of one function's plans.
using Setups = std::vector<std::weak_ptr<Setup>>;

/// For one thread at a time.
class Setup {
public:
    /// `work` and `rest` come from `split_off_fixed_work`. This gives memory to what passes between them, which lasts
    /// as long as either the result or `rest`.
    static std::shared_ptr<Setup> find_or_make(Setups& known, Graph work, Graph& rest);

    explicit Setup(const Graph& work) : work_(work), executable_(work) {}

    /// Does the work that depends on what has changed since the last time.
    void refresh();

    std::string describe() const { return executable_.describe(); }

private:
    /// As it was before any pass, for comparing.
    Graph work_;
    Executable executable_;
    /// By buffer number; empty before the first run.
    std::vector<std::uint64_t> versions_;
};

}  // namespace tenon::internal
