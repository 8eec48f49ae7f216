// Where the time of a program's ops goes.
#pragma once

#include <tenon/core/observer.hpp>

#include <set>

namespace tenon::tools {

/// What runs an op: a kernel of the plugin under test, one of another plugin, its decomposition, or the host.
enum class Route { taken, left, decomposed, host };

struct OpCost {
    std::string op;
    Route route = Route::taken;
    /// "plugin/variant", for a kernel.
    std::string kernel;
    /// Of the largest operand in each call.
    std::set<std::string> dtypes = {};
    std::int64_t calls = 0;
    double seconds = 0;
    /// Of a decomposition: the kernels and the work on the host that it ends in.
    std::vector<OpCost> parts = {};
};

/// Waits for each kernel of the current backend, and charges it to the op that the program applied.
class CostMeter : public Observer {
public:
    CostMeter();

    void run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) override;
    void detour(const Op& op, const Call& call, Detour way, const std::function<void()>& take) override;

    /// The costliest first, and so the parts of each.
    std::vector<OpCost> costs() const;

    /// The plugins whose kernels count as taken: the first if it was named, and otherwise all but cpu_reference.
    const std::set<std::string>& tested() const { return tested_; }

private:
    void charge(const OpCost& what, const Call& call, const std::function<void()>& work);

    std::set<std::string> tested_;
    std::vector<OpCost> costs_;
    /// The outermost decomposition that is under way.
    OpCost* whole_ = nullptr;
};

}  // namespace tenon::tools
