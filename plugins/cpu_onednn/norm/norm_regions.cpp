// Batch norm, a map and perhaps pooling, and the same backwards. Bound by memory: the map and the pooling ride along
// with one of the norm's two passes, on chunks of pixels that are in L2, and so add no pass of their own.
#include <optional>

#include "batch_norm.hpp"
#include "fusion/region_parts.hpp"
#include "pooling/pooling.hpp"
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

constexpr int channel_axis = 1;

/// The steps of either direction. `pool` may be null.
struct NormSteps {
    const Region::Step& norm;
    const Region::Step& map;
    const Region::Step* pool;
};

template <class Norm>
class NormRegion : public Plan {
public:
    std::size_t workspace_size() const override { return memory_.workspace_size(); }

protected:
    /// `memory` has a place for every value.
    NormRegion(const NormSteps& steps, RegionMemory memory)
        : memory_(std::move(memory)),
          norm_(steps.norm.problem()),
          norm_operands_(steps.norm, norm_, memory_),
          map_(steps.map, channel_axis, norm_.threads(), memory_) {
        if (steps.pool == nullptr) return;
        pool_.emplace(steps.pool->problem());
        pool_operands_ = {*steps.pool, *pool_, memory_};
    }

    Range bands_of(int part) const { return pool_ ? pool_->bands_of(part, norm_.threads()) : Range{}; }
    Range pixels_of(int part) const { return pool_ ? pool_->pixels_of(bands_of(part)) : norm_.pixels_of(part); }
    Range chunk_at(std::int64_t pixel, std::int64_t end) const {
        return {pixel, std::min(end, pixel + norm_.chunk_pixels())};
    }

    RegionMemory memory_;
    Norm norm_;
    StepOperands norm_operands_;
    StepMap map_;
    std::optional<PoolingPlan> pool_;
    StepOperands pool_operands_;
};

class ForwardRegion : public NormRegion<NormPlan> {
public:
    ForwardRegion(const NormSteps& steps, RegionMemory memory) : NormRegion(steps, std::move(memory)) {
        for (int part = 0; part < norm_.threads(); ++part) has_late_bands_ |= late_bands_of(part).size() > 0;
    }

    void run(const Launch& launch) const override {
        const StepLaunch norm(norm_operands_, memory_, launch), pool(pool_operands_, memory_, launch);
        norm_.measure(norm);
        parallel(norm_.threads(), [&](int part) {
            map_.start(launch, part);
            const Range pixels = pixels_of(part);
            Range bands = bands_of(part);
            for (Range chunk = chunk_at(pixels.begin, pixels.end); chunk.size() > 0;
                 chunk = chunk_at(chunk.end, pixels.end)) {
                norm_.normalize(norm, chunk);
                map_.run(launch, part, chunk);
                while (bands.size() > 0 && pool_->pixels_of(bands.begin).end <= chunk.end) {
                    pool_->run_band(pool, bands.begin++);
                }
            }
        });
        if (!has_late_bands_) return;
        parallel(norm_.threads(), [&](int part) {
            for (Range bands = late_bands_of(part); bands.size() > 0;) pool_->run_band(pool, bands.begin++);
        });
    }

private:
    /// A thread's last bands, which reach into the next thread's pixels and so must wait for them.
    Range late_bands_of(int part) const {
        const Range bands = bands_of(part), pixels = pixels_of(part);
        std::int64_t first = bands.end;
        while (first > bands.begin && (pixels.size() == 0 || pool_->pixels_of(first - 1).end > pixels.end)) --first;
        return {first, bands.end};
    }

    bool has_late_bands_ = false;
};

class BackwardRegion : public NormRegion<NormGradientPlan> {
public:
    BackwardRegion(const NormSteps& steps, RegionMemory memory) : NormRegion(steps, std::move(memory)) {}

    void run(const Launch& launch) const override {
        const StepLaunch norm(norm_operands_, memory_, launch), pool(pool_operands_, memory_, launch);
        norm_.start(norm);
        parallel(norm_.threads(), [&](int part) {
            norm_.clear_sums(norm, part);
            map_.start(launch, part);
            const Range pixels = pixels_of(part);
            Range bands = bands_of(part);
            for (Range chunk = chunk_at(pixels.begin, pixels.end); chunk.size() > 0;
                 chunk = chunk_at(chunk.end, pixels.end)) {
                while (bands.size() > 0 && pool_->pixels_of(bands.begin).begin < chunk.end) {
                    pool_->run_band(pool, bands.begin++);
                }
                map_.run(launch, part, chunk);
                norm_.add(norm, part, chunk);
            }
        });
        norm_.finish(norm);
    }
};

bool writes(const Region::Step& step, std::int64_t value) {
    return std::ranges::count(step.outputs, value) > 0;
}

std::unique_ptr<Plan> prepare_forward(const Problem& problem, const Region& region, const NormSteps& steps) {
    const std::int64_t y = steps.norm.outputs[0];
    const TensorInfo image = steps.norm.problem().output(0);
    if (!ChannelPlan::takes(steps.norm.problem()) || !StepMap::suits(region, steps.map, y, image.shape, channel_axis)) {
        return nullptr;
    }
    if (steps.pool != nullptr &&
        (!writes(steps.map, steps.pool->inputs[0]) || !PoolingPlan::takes(steps.pool->problem()))) {
        return nullptr;
    }
    RegionMemory memory(problem);
    memory.place_outputs(steps.map);
    memory.share_with_output(y, image, steps.map);
    for (const Region::Step& step : region.steps()) memory.place_outputs(step);
    return std::make_unique<ForwardRegion>(steps, std::move(memory));
}

std::unique_ptr<Plan> prepare_backward(const Problem& problem, const Region& region, const NormSteps& steps) {
    const std::int64_t unpooled = steps.pool != nullptr ? steps.pool->outputs[0] : -1;
    const TensorInfo image = steps.norm.problem().output(0);
    if (!ChannelPlan::takes(steps.norm.problem()) || !writes(steps.map, steps.norm.inputs[0]) ||
        !StepMap::suits(region, steps.map, unpooled, image.shape, channel_axis)) {
        return nullptr;
    }
    if (steps.pool != nullptr &&
        (!PoolingPlan::takes(steps.pool->problem()) || steps.pool->problem().output(0).shape != image.shape)) {
        return nullptr;
    }
    RegionMemory memory(problem);
    memory.place_outputs(steps.norm);
    memory.share(steps.norm.inputs[0], steps.norm.outputs[0]);
    memory.place_outputs(steps.map);
    if (steps.pool != nullptr) {
        memory.share_with_output(unpooled, image, steps.map);
        memory.place_outputs(*steps.pool);
    }
    return std::make_unique<BackwardRegion>(steps, std::move(memory));
}

}  // namespace

std::unique_ptr<Plan> prepare_norm_region(const Problem& problem) {
    const FusedParts parts(problem);
    const bool is_forward = parts.pattern == FusedParts::Pattern::batch_norm;
    if (!is_forward && parts.pattern != FusedParts::Pattern::batch_norm_backward) return nullptr;
    if (parts.maps.size() != 1 || parts.argmax != nullptr || parts.bits != nullptr ||
        parts.pooling_kind == FusedParts::Pooling::by_argmax)
        return nullptr;
    return (is_forward ? prepare_forward : prepare_backward)(problem, parts.region,
                                                             {*parts.norm, *parts.maps[0], parts.pooling});
}

}  // namespace tenon::onednn
