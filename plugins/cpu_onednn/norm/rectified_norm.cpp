// The commonest regions around batch norm: with a relu or relu6, perhaps after a residual and before a max pooling
// whose windows tile the image, and the same backwards. Bound by memory. Nothing is stored that the region does not put
// out, so the gradient's second pass works out the derivatives again. Any other map is left to norm_regions.cpp.
#include "batch_norm.hpp"
#include "fusion/region_parts.hpp"
#include "rectified_passes.hpp"
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

/// The window of a step whose windows tile two-dimensional images; else nothing.
Dims tiling_window(const Dims& image, const Region::Step& pool) {
    const Problem problem = pool.problem();
    const Dims window = problem.integers("window");
    const bool tiles = image.size() == 4 && window == problem.integers("stride") &&
                       problem.integers("padding") == Dims{0, 0} && problem.integers("dilation") == Dims{1, 1} &&
                       image[2] % window[0] == 0 && image[3] % window[1] == 0;
    return tiles && std::ranges::all_of(problem.operands(), &TensorInfo::is_channels_last) ? window : Dims{};
}

/// What both directions share. `Norm` is the plan of the norm's own step.
template <class Norm>
class RectifiedPlan : public Norm {
public:
    std::size_t workspace_size() const override { return memory_.workspace_size(); }

protected:
    RectifiedPlan(const Problem& problem, const Region::Step& norm, const Dims& window, std::int64_t unstored)
        : Norm(norm.problem()), memory_(problem), operand_count_(problem.input_count() + problem.output_count()) {
        Region::Step stored = norm;
        std::ranges::replace(stored.inputs, unstored, none);
        std::ranges::replace(stored.outputs, unstored, none);
        norm_operands_ = {stored, Norm(norm.problem()), memory_};
        memory_.place_outputs(stored);
        if (window.empty()) return;
        const std::int64_t width = norm.problem().output(0).shape[3];
        sites_ = {this->channels_, this->pixels_, width / window[1], window[1], window[0] * width};
        for (std::int64_t tap = 0; tap < window[0] * window[1]; ++tap) {
            taps_.push_back(tap / window[1] * width + tap % window[1]);
        }
        sites_.taps = taps_;
    }

    /// Null for a value that is left out or internal.
    template <class T = float>
    T* operand(const Launch& launch, std::int64_t value) const {
        return value != none && value < operand_count_ ? launch.operand<T>(static_cast<int>(value)) : nullptr;
    }

    std::int64_t site_pixels() const { return std::max<std::int64_t>(std::ssize(taps_), 1); }
    Range sites_of(int part) const { return share(this->pixels_ / site_pixels(), part, this->threads(), 16); }

    /// Calls `visit(sites, range)` to cover `mine`.
    template <class Visit>
    void for_sites_in(Range mine, const Visit& visit) const {
        if (taps_.empty() && mine.size() >= 2 * Sites::streams) {
            Sites spread = sites_;
            spread.apart = (mine.size() / Sites::streams - 1) | 1;  // odd, so that the streams seldom share cache sets
            visit(spread, Range{mine.begin, mine.begin + spread.apart});
            mine.begin += Sites::streams * spread.apart;
        }
        if (mine.size() > 0) visit(sites_, mine);
    }

    const RectifiedPasses rectified_ = rectified_passes();
    RegionMemory memory_;
    StepOperands norm_operands_;
    Sites sites_{this->channels_, this->pixels_, this->pixels_, 1, 0};

private:
    std::int64_t operand_count_;
    Dims taps_;
};

struct ForwardValues {
    std::int64_t residual = none;
    float top = 0;
    std::int64_t y = none;
    std::int64_t bits = none;
    std::int64_t pooled = none;
    std::int64_t argmax = none;
};

class ForwardPlan : public RectifiedPlan<NormPlan> {
public:
    ForwardPlan(const Problem& problem, const Region::Step& norm, const Dims& window, const ForwardValues& values)
        : RectifiedPlan(problem, norm, window, norm.outputs[0]), values_(values) {}

    void run(const Launch& launch) const override {
        const StepLaunch step(norm_operands_, memory_, launch);
        const Launch& norm = step;
        measure(norm);
        const RectifiedNorm operands{.x = norm.input<float>(0),
                                     .mean = array<float>(norm, 1),
                                     .scale = array<float>(norm, 2),
                                     .shift = array<float>(norm, 3),
                                     .residual = operand(launch, values_.residual),
                                     .top = values_.top,
                                     .y = operand(launch, values_.y),
                                     .bits = operand<std::uint8_t>(launch, values_.bits),
                                     .pooled = operand(launch, values_.pooled),
                                     .argmax = operand<std::uint8_t>(launch, values_.argmax)};
        parallel(threads(), [&](int part) {
            for_sites_in(sites_of(part),
                         [&](const Sites& sites, Range range) { rectified_.forward(sites, range, operands); });
        });
    }

private:
    ForwardValues values_;
};

struct BackwardValues {
    std::int64_t grad = none;
    std::int64_t other_grad = none;
    std::int64_t argmax = none;
    std::int64_t y = none;
    float top = 0;
    std::int64_t bits = none;
    std::int64_t derivatives = none;
};

class BackwardPlan : public RectifiedPlan<NormGradientPlan> {
public:
    BackwardPlan(const Problem& problem, const Region::Step& norm, const Dims& window, const BackwardValues& values)
        : RectifiedPlan(problem, norm, window, norm.inputs[0]),
          values_(values),
          partial_sums_at_(memory_.reserve(threads() * 2 * channels_ * sizeof(float))) {}

    void run(const Launch& launch) const override {
        const StepLaunch step(norm_operands_, memory_, launch);
        const Launch& norm = step;
        start(norm);
        const RectifiedDerivative derivative{.grad = operand(launch, values_.grad),
                                             .other_grad = operand(launch, values_.other_grad),
                                             .argmax = operand<std::uint8_t>(launch, values_.argmax),
                                             .y = operand(launch, values_.y),
                                             .top = values_.top,
                                             .bits = operand<std::uint8_t>(launch, values_.bits),
                                             .x = norm.input<float>(1),
                                             .mean = array<float>(norm, 0)};
        float* const stored = operand(launch, values_.derivatives);
        parallel(threads(), [&](int part) { add_up(launch, norm, derivative, stored, part); });
        conclude(norm);
        if (stored != nullptr) return write_input_gradient(norm, stored);
        const InputGradient result{array<float>(norm, 1), array<float>(norm, 2), array<float>(norm, 3),
                                   norm.output<float>(0)};
        parallel(threads(), [&](int part) {
            for_sites_in(sites_of(part), [&](const Sites& sites, Range range) {
                rectified_.input_gradient(sites, range, derivative, result);
            });
        });
    }

private:
    /// Sums are taken in f32 over a few sites, and in f64 from there.
    void add_up(const Launch& launch, const Launch& norm, const RectifiedDerivative& derivative, float* stored,
                int part) const {
        constexpr std::int64_t few_sites = 32;
        float* const partial = reinterpret_cast<float*>(launch.workspace() + partial_sums_at_) + part * 2 * channels_;
        const auto add = [&](const Sites& sites, Range mine) {
            for (std::int64_t first = mine.begin; first < mine.end; first += few_sites) {
                std::fill_n(partial, 2 * channels_, 0.0F);
                rectified_.sum_derivatives(sites, {first, std::min(mine.end, first + few_sites)}, derivative, partial,
                                           stored);
                for (const int which : {0, 1}) {
                    double* const totals = sums(norm, part, which);
                    const float* const terms = partial + which * channels_;
                    const std::int64_t count = channels_;
#pragma omp simd
                    for (std::int64_t channel = 0; channel < count; ++channel) totals[channel] += terms[channel];
                }
            }
        };
        clear_sums(norm, part);
        for_each_piece_backwards(sites_of(part), site_pixels() * channels_,
                                 [&](Range piece) { for_sites_in(piece, add); });
    }

    BackwardValues values_;
    std::size_t partial_sums_at_;
};

std::unique_ptr<Plan> prepare_forward(const Problem& problem, const FusedParts& parts) {
    const Region& region = parts.region;
    const Region::Step &norm = *parts.norm, &map = *parts.maps[0];
    const Dims image = norm.problem().output(0).shape;
    const std::optional<KnownMap::Ending> ending = KnownMap(map).as_topped_ending_of(norm.outputs[0]);
    if (parts.maps.size() != (parts.bits != nullptr ? 2 : 1) || !ending || !ending->has_relu ||
        !has_images_of(image, map) || !region.is_internal(norm.outputs[0]) ||
        (ending->addend != none && !region.is_input(ending->addend))) {
        return nullptr;
    }

    ForwardValues values{.residual = ending->addend, .top = static_cast<float>(ending->top), .y = map.outputs[0]};
    Dims window;
    for (const auto& [pool, value] : {std::pair{parts.pooling, &values.pooled}, {parts.argmax, &values.argmax}}) {
        if (pool == nullptr) continue;
        const Dims own = tiling_window(image, *pool);
        if (pool->inputs[0] != values.y || own.empty() || (!window.empty() && own != window)) return nullptr;
        window = own;
        *value = pool->outputs[0];
    }
    if (const Region::Step* pack = parts.bits) {
        const Region::Step& mask = *parts.maps[1];
        if (pack->inputs[0] != mask.outputs[0] || !region.is_internal(pack->inputs[0])) return nullptr;
        const KnownMap::ReluTest test = KnownMap(mask).as_relu_mask();
        const bool has_same_top = test.top == ending->top || (std::isnan(test.top) && std::isnan(ending->top));
        if (test.value != values.y || !has_same_top || !pack->problem().output(0).is_contiguous()) return nullptr;
        values.bits = pack->outputs[0];
    }
    return std::make_unique<ForwardPlan>(problem, norm, window, values);
}

std::unique_ptr<Plan> prepare_backward(const Problem& problem, const FusedParts& parts) {
    const Region& region = parts.region;
    const Region::Step &norm = *parts.norm, &map = *parts.maps[0];
    const Dims image = norm.problem().output(0).shape;
    const std::optional<KnownMap::ReluGradient> relu = KnownMap(map).as_relu_gradient();
    if (parts.maps.size() != 1 || !relu || !has_images_of(image, map) || map.outputs[0] != norm.inputs[0])
        return nullptr;

    BackwardValues values{.grad = relu->grad,
                          .other_grad = relu->other_grad,
                          .y = relu->result.value,
                          .top = static_cast<float>(relu->result.top),
                          .derivatives = map.outputs[0]};
    if (const Region::Step* unpack = parts.bits) {
        if (relu->mask != unpack->outputs[0] || !region.is_internal(relu->mask)) return nullptr;
        if (!unpack->problem().input(0).is_contiguous()) return nullptr;
        values.bits = unpack->inputs[0];
    }
    Dims window;
    if (const Region::Step* unpool = parts.pooling) {
        window = tiling_window(image, *unpool);
        if (window.empty() || unpool->outputs[0] != relu->grad || !region.is_internal(relu->grad) ||
            relu->other_grad != none)
            return nullptr;
        values.grad = unpool->inputs[0];
        values.argmax = unpool->inputs[1];
    }
    const bool reads_inputs = region.is_input(values.grad) && (values.bits != none || region.is_input(values.y)) &&
                              (values.other_grad == none || region.is_input(values.other_grad));
    return reads_inputs ? std::make_unique<BackwardPlan>(problem, norm, window, values) : nullptr;
}

}  // namespace

std::unique_ptr<Plan> prepare_rectified_norm(const Problem& problem) {
    const std::int64_t lanes = rectified_passes().lanes;
    const FusedParts parts(problem);
    const bool is_forward = parts.pattern == FusedParts::Pattern::batch_norm;
    if (lanes == 0 || (!is_forward && parts.pattern != FusedParts::Pattern::batch_norm_backward) || parts.maps.empty())
        return nullptr;
    const TensorInfo image = parts.norm->problem().output(0);
    if (!ChannelPlan::takes(parts.norm->problem()) || image.dtype != DType::f32 || image.shape[1] % lanes != 0)
        return nullptr;
    if (parts.pooling != nullptr &&
        parts.pooling_kind != (is_forward ? FusedParts::Pooling::by_maximum : FusedParts::Pooling::by_argmax))
        return nullptr;
    return (is_forward ? prepare_forward : prepare_backward)(problem, parts);
}

}  // namespace tenon::onednn
