// `map`, `map_each` and `flip`. The tiles of all maps form one list, of which each thread takes an equally costly
// stretch.
#include <cmath>

#include "map_loop.hpp"
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

class MapPlan : public Plan {
public:
    MapPlan(std::vector<MapLoop> loops, int thread_count) : loops_(std::move(loops)) {
        for (const MapLoop& loop : loops_) work_ += loop.work();
        threads_ = threads_for(work_, thread_count);
    }

    void run(const Launch& launch) const override {
        if (threads_ > 1) return parallel(threads_, [&](int part) { run_part(launch, part); });
        for (const MapLoop& loop : loops_) loop.run(launch, {0, loop.tile_count()});
    }

private:
    void run_part(const Launch& launch, int part) const {
        double before = 0;
        for (const MapLoop& loop : loops_) {
            loop.run(launch, {first_tile(loop, before, part), first_tile(loop, before, part + 1)});
            before += loop.work();
        }
    }

    /// Where `part` starts in a loop that has `before` work ahead of it.
    std::int64_t first_tile(const MapLoop& loop, double before, int part) const {
        const double fraction = part == threads_ ? 1 : (work_ * part / threads_ - before) / loop.work();
        return std::llround(std::clamp(fraction, 0.0, 1.0) * static_cast<double>(loop.tile_count()));
    }

    std::vector<MapLoop> loops_;
    double work_ = 0;
    int threads_ = 1;
};

}  // namespace

std::unique_ptr<Plan> prepare_map(const Problem& problem) {
    const Program program(problem);
    std::vector<MapOperand> operands;
    for (TensorInfo& tensor : problem.operands()) {
        operands.push_back({std::move(tensor), static_cast<int>(operands.size())});
    }
    const std::int64_t count = problem.op() == "map_each" ? problem.integer("count") : 1;
    const std::int64_t inputs = problem.input_count() / count;
    const std::int64_t outputs = problem.output_count() / count;
    std::vector<MapLoop> loops;
    for (std::int64_t map = 0; map < count; ++map) {
        loops.emplace_back(program, std::span(operands).subspan(map * inputs, inputs),
                           std::span(operands).subspan(problem.input_count() + map * outputs, outputs));
        if (!loops.back().fits()) return nullptr;
    }
    return std::make_unique<MapPlan>(std::move(loops), problem.thread_count());
}

std::unique_ptr<Plan> prepare_flip(const Problem& problem) {
    std::vector<MapLoop> loops;
    loops.push_back(MapLoop::copy({problem.input(0), 0}, {problem.output(0), 1}, problem.integers("axes")));
    return std::make_unique<MapPlan>(std::move(loops), problem.thread_count());
}

}  // namespace tenon::onednn
