#include "planned_device.hpp"

#include <tenon/plugin/plugin.hpp>

#include <map>
#include <mutex>
#include <tuple>

#include "compiler/compiler.hpp"
#include "linalg/matrices.hpp"
#include "planning/planners.hpp"

namespace tenon::gpu_limits {
namespace {

using namespace cuda_custom;

class EmptyDevice final : public plugin::Device {
public:
    void* allocate(std::size_t /*bytes*/) override { return new char; }
    void release(void* buffer) override { delete static_cast<char*>(buffer); }
    void synchronize(void* /*stream*/) override {}
    void upload(void*, void*, std::size_t, const void*, std::size_t) override {}
    void download(void*, void* target, void*, std::size_t, std::size_t bytes) override {
        std::memset(target, 0, bytes);
    }
};

class IdlePlan final : public Plan {
public:
    explicit IdlePlan(std::size_t opaque_size) : opaque_size_(opaque_size) {}

    std::size_t opaque_size() const override { return opaque_size_; }
    void run(const Launch& /*launch*/) const override {}

private:
    std::size_t opaque_size_;
};

/// Leaves a recipe with only the kernels around a library's routines.
class IdleSolver final : public Solver {
    void factorise(const Staged&, Binding, Binding) override {}
    void solve_factorised(const Staged&, Binding, const Staged&) override {}
    void solve_triangular(const Staged&, const Staged&, bool, bool) override {}
    void cholesky(const Staged&, Binding) override {}
    void reflect(const Staged&, i64, Binding) override {}
    void multiply_reflections(const Staged&, i64, i64, Binding) override {}
    void eigenvalues(const Staged&, Binding, bool) override {}
    void singular_values(const Staged&, Binding, const Staged&, const Staged&, bool) override {}
};

std::optional<Recipe> plan_around_routines(const Problem& problem, const Gpu&) {
    return plan_matrices(problem,
                         [](Recipe&, DType) -> std::unique_ptr<Solver> { return std::make_unique<IdleSolver>(); });
}

/// The card, the entry, the source, the threads, the shared memory and whether it is cooperative.
using Key = std::tuple<int, std::string, std::string, i64, std::size_t, bool>;

std::mutex mutex;
std::map<Key, Step> launches;

template <PlanFunction* Function>
std::unique_ptr<Plan> prepare(const Problem& problem) {
    const int card = problem.raw().device_index;
    const std::optional<Recipe> recipe = Function(problem, gpu_of(cards[card]));
    if (!recipe) return nullptr;
    const std::lock_guard lock(mutex);
    for (const Step& step : recipe->steps) {
        Step& kept = launches[{card, step.entry, step.source, step.threads, step.shared_bytes, step.is_cooperative}];
        if (step.blocks >= kept.blocks) kept = step;
    }
    return std::make_unique<IdlePlan>(recipe->opaque_size);
}

}  // namespace

Gpu gpu_of(const Card& card) {
    return {card.multiprocessors, card.threads_per_multiprocessor, card.architecture, card.shared_bytes,
            compiler_version()};
}

std::vector<PlannedLaunch> planned_launches() {
    const std::lock_guard lock(mutex);
    std::vector<PlannedLaunch> all;
    for (const auto& [key, step] : launches) all.push_back({&cards[std::get<0>(key)], step});
    return all;
}

}  // namespace tenon::gpu_limits

TENON_PLUGIN("planned", "1", plugin) {
    using namespace tenon::gpu_limits;
    DeviceKind kind{.name = "planned"};
    for (const Card& card : cards) kind.devices.emplace_back(card.name);
    kind.open = [](int) -> std::unique_ptr<Device> { return std::make_unique<EmptyDevice>(); };
    plugin.add(kind);
    for (const char* op : matrix_ops)
        plugin.add({.op = op, .device_kind = "planned", .prepare = prepare<plan_around_routines>});
    for (const Planner& planner : planners) {
        Kernel kernel{.op = planner.op,
                      .device_kind = "planned",
                      .dtypes = planner.dtypes,
                      .prepare = prepare<plan>,
                      .knows_minor = planner.knows_minor};
        plugin.add(kernel);
        if (planner.plan != plan_matmul) continue;
        // `plan_matmul` would hide a special kernel that is too large, by turning to the general one.
        kernel.variant = "special";
        kernel.priority += 1;
        kernel.prepare = prepare<plan_product>;
        plugin.add(kernel);
    }
}
