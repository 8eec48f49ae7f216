// Batch norm and its gradient on channels-last images, alone or with the maps, the max pooling and the packing of bits
// next to them.
#include <array>
#include <bit>

#include "fusion/region.hpp"
#include "norm_parameters.hpp"
#include "planning/planners.hpp"
#include "pooling/pooling.hpp"

namespace tenon::cuda_custom {
namespace {

constexpr int word_bits = 32;

/// A pooling as pooled_rows.cuh takes it. The default is none.
struct Windows {
    std::string axes = initializer_of({1, 1, 1, 1, 0, 1});
    i64 taps = 1;
    i64 covers = 1;
    i64 sites = 0;
    i64 rows_per_site = 1;
    std::optional<TensorInfo> pooled;

    bool operator==(const Windows& other) const { return axes == other.axes; }
};

/// Nothing unless the windows are small, leave no gaps and overlap little, since each computes its rows anew.
std::optional<Windows> windows_of(const Problem& pool, const TensorInfo& x, const TensorInfo& pooled) {
    constexpr i64 most_taps = 9;
    constexpr i64 most_covers = 4;
    const Dims window = pool.integers("window");
    const Dims stride = pool.integers("stride");
    const Dims padding = pool.integers("padding");
    if (pool.integers("dilation") != Dims(window.size(), 1) || needs_wide_index({&x, 1})) return std::nullopt;
    Windows windows{.axes = "", .sites = x.shape[0], .pooled = pooled};
    for (int axis = x.rank() - 3; axis >= 0; --axis) {
        if (window.at(axis) > most_taps / windows.taps || stride.at(axis) > window[axis]) return std::nullopt;
        const WindowAxis along{static_cast<i32>(x.shape[axis + 2]), static_cast<i32>(pooled.shape[axis + 2]),
                               static_cast<i32>(window[axis]), static_cast<i32>(stride[axis]),
                               static_cast<i32>(padding.at(axis))};
        windows.taps *= along.window;
        windows.covers *= covers_along(along);
        windows.sites *= sites_along(along);
        windows.rows_per_site *= along.stride;
        windows.axes +=
            initializer_of({along.input, along.output, along.window, along.stride, along.padding, 1}) + ", ";
    }
    return windows.covers <= most_covers ? std::optional(windows) : std::nullopt;
}

/// The launch that channel_tiles.cuh describes.
class NormPlanner {
public:
    /// `inputs` holds the operand number of each of the norm's inputs.
    NormPlanner(const Problem& problem, const Dims& inputs, const Gpu& gpu)
        : problem_(problem),
          gpu_(gpu),
          is_forward_(problem.op() == "batch_norm"),
          x_(problem.input(is_forward_ ? 0 : 1)),
          width_(full_width(x_.dtype)) {
        for (int at = 0; at < 5; ++at) {
            buffers_.push_back(problem.has_input(at) ? operand(inputs[at]) : Binding{});
            if (problem.has_input(at)) admit_own(problem.input(at));
            if (problem.has_output(at)) admit_own(problem.output(at));
        }
    }

    const TensorInfo& x() const { return x_; }

    /// Notes an image that the kernel reads or writes beside the maps.
    void admit(const TensorInfo& image) {
        is_supported_ = is_supported_ && image.is_channels_last();
        if (image.alignment < 16 || image.shape[1] % width_ != 0) width_ = 1;
    }

    void admit_bits(const TensorInfo& words) {
        is_supported_ = is_supported_ && words.is_contiguous();
        has_bits_ = true;
    }

    void admit_pooling(const std::optional<Windows>& windows) {
        is_supported_ = is_supported_ && windows;
        if (!windows) return;
        windows_ = *windows;
        if (windows->pooled) admit(*windows->pooled);
    }

    DType pooled_dtype() const { return windows_.pooled ? windows_.pooled->dtype : x_.dtype; }

    /// Starts the source with what only one direction needs.
    Source source(const FusedMap& map) const {
        return Addressing(needs_wide_index({&x_, 1}) || needs_wide_index(map.tensors()))
            .source(is_forward_ ? "batch_norm.cu" : "batch_norm_backward.cu");
    }

    /// For a gradient that has no memory.
    void drop_grad() { buffers_[0] = {}; }

    /// `outputs` are the kernel's buffers before the partial sums, and `others` those after them.
    std::optional<Recipe> finish(Recipe recipe, Source source, const FusedMap& map, std::vector<Binding> outputs,
                                 const std::array<Binding, 3>& others) const {
        if (!is_supported_) return std::nullopt;
        source.type("Element", x_.dtype).constant("across", across());
        source.constant("unroll", unroll()).flag("has_bits", has_bits_).flag("is_pooled", windows_.pooled.has_value());
        source.type("Pooled", pooled_dtype()).constant("taps", windows_.taps).constant("covers", windows_.covers);
        source.macro("WINDOW_AXES", windows_.axes);
        const Loop loop = map.loop();
        map.define_plane(source, loop.without({1}).coalesced(), loop.over({1}).coalesced(), width_);

        const NormTiling tiles = tiling();
        outputs.insert(outputs.begin(), buffers_.begin(), buffers_.end());
        outputs.push_back(recipe.reserve(tiles.splits * channels() * sums_size()));
        outputs.insert(outputs.end(), others.begin(), others.end());
        Step& step = recipe.launch(source, std::string(problem_.op()), i64{tiles.splits} * tiles.tiles_per_round,
                                   map.bindings(outputs), tiles);
        if (is_forward_)
            step.parameters.push_back(words_of(NormOptions{problem_.real("eps"), problem_.real("momentum")}));
        step.threads = norm_threads;
        step.shared_bytes = tiles.kept_steps * step_bytes();
        step.static_shared_bytes = static_bytes();
        step.is_cooperative = tiles.splits > 1;
        return recipe;
    }

private:
    void admit_own(const TensorInfo& tensor) {
        if (tensor.rank() > 1) return admit(tensor);
        is_supported_ = is_supported_ && tensor.is_contiguous() && tensor.dtype == compute_type(x_.dtype);
    }

    i64 channels() const { return x_.shape[1]; }
    i64 sums_size() const { return 2 * static_cast<i64>(size_of(compute_type(x_.dtype))); }
    i64 unroll() const { return is_forward_ ? 4 : windows_.pooled ? windows_.rows_per_site : 2; }

    /// A tile spans a cache line, and whole words of bits.
    i64 across() const {
        const i64 most = std::max(8, width_ == 1 || has_bits_ ? word_bits / width_ : 1);
        return std::min(most, static_cast<i64>(std::bit_ceil(static_cast<u64>(channels() / width_))));
    }

    /// What a block keeps of one step.
    i64 step_bytes() const {
        return (is_forward_ ? 1 : 2) * unroll() * norm_threads * width_ * static_cast<i64>(size_of(x_.dtype));
    }

    /// For each channel of a tile, every warp's sums and three vectors.
    i64 static_bytes() const { return (norm_threads / 32 + 2) * across() * width_ * sums_size() + 64; }

    NormTiling tiling() const {
        const i64 rows = x_.numel() / channels();
        const i64 tile_channels = across() * width_;
        const i64 tiles = ceil_divide(channels(), tile_channels);
        const i64 shares = windows_.pooled && !is_forward_ ? windows_.sites : ceil_divide(rows, unroll());
        const i64 tile_steps = ceil_divide(shares, norm_threads / across());
        const i64 room = (static_cast<i64>(gpu_.shared_bytes) - static_bytes()) / step_bytes();

        // The cache holds about as much again, and a further round costs a further wait.
        const i64 fitting = 2 * gpu_.multiprocessors * room / tile_steps;
        const i64 rounds = ceil_divide(tiles, std::clamp<i64>(fitting, 1, gpu_.multiprocessors));
        const i64 tiles_per_round = ceil_divide(tiles, rounds);
        const i64 steps = ceil_divide(tile_steps, gpu_.multiprocessors / tiles_per_round);
        const i64 splits = std::min(tile_steps, gpu_.multiprocessors / tiles_per_round);
        // Pooling reads other threads' rows, and single elements would waste the accesses to shared memory.
        const bool keeps = width_ > 1 && !(is_forward_ && windows_.pooled);
        return {.rows = static_cast<u64>(rows),
                .channels = static_cast<u64>(channels()),
                .sites = static_cast<u64>(windows_.sites),
                .rounds = static_cast<u64>(rounds),
                .tiles_per_round = static_cast<u32>(tiles_per_round),
                .splits = static_cast<u32>(splits),
                .steps = static_cast<u32>(steps),
                .kept_steps = static_cast<u32>(keeps ? std::min(steps, room) : 0)};
    }

    Problem problem_;
    Gpu gpu_;
    bool is_forward_;
    TensorInfo x_;
    int width_;
    std::vector<Binding> buffers_;
    Windows windows_;
    bool has_bits_ = false;
    bool is_supported_ = true;
};

/// Where a step's outputs from `first` to `last` go. The kernels skip those that are null.
std::vector<Binding> homes_of(const Region& region, const Region::Step& step, std::size_t first, std::size_t last) {
    std::vector<Binding> homes;
    for (std::size_t at = first; at <= last; ++at) {
        const bool is_stored = at < step.outputs.size() && region.is_output(step.outputs[at]);
        homes.push_back(is_stored ? operand(step.outputs[at]) : Binding{});
    }
    return homes;
}

bool has_alias(const Region::Step* step) {
    const Problem problem = step->problem();
    for (int at = 0; at < problem.output_count(); ++at) {
        if (problem.output(at).alias >= 0) return true;
    }
    return false;
}

}  // namespace

std::optional<Recipe> plan_batch_norm(const Problem& problem, const Gpu& gpu) {
    const NormPlanner norm(problem, {0, 1, 2, 3, 4}, gpu);
    const DType wide = compute_type(norm.x().dtype);
    std::vector<Binding> outputs;
    for (int at = 0; at < 5; ++at) outputs.push_back(output_or_null(problem, at));

    // The kernel itself reads and writes, since the source of a map that did would depend on the number of channels.
    FusedMap map(norm.x().shape);
    map.receive(wide);
    map.receive(DType::boolean);
    Source source = norm.source(map).flag("is_alone", true).macro("RESULT", "operand0");
    if (problem.op() != "batch_norm")
        return norm.finish({}, source.flag("is_stored", true), map, {outputs.begin(), outputs.begin() + 3}, {});
    source.macro("BITS", "operand1").flag("has_argmax", false);
    return norm.finish({}, source, map, {outputs.begin() + 1, outputs.end()}, {outputs[0]});
}

std::optional<Recipe> plan_fused_batch_norm(const FusedParts& parts, const Gpu& gpu) {
    const Region& region = parts.region;
    const Region::Step &step = *parts.norm, *pool = parts.pooling, *argmax = parts.argmax, *pack = parts.bits;
    NormPlanner norm(step.problem(), step.inputs, gpu);
    FusedMap map(norm.x().shape);
    map.define(region, step.outputs[0], map.receive(compute_type(norm.x().dtype)), step.problem().output(0));
    if (!append_maps(parts, map)) return std::nullopt;
    const std::optional<i64> unpooled = map.find(pool != nullptr ? pool->inputs[0] : step.outputs[0]);
    const std::optional<i64> truth = map.find(pack != nullptr ? pack->inputs[0] : step.outputs[0]);
    if (!unpooled || !truth) return std::nullopt;

    const auto windows = [&](const Region::Step& of) {
        return windows_of(of.problem(), norm.x(), of.problem().output(0));
    };
    if (pool != nullptr) {
        // A window reads the rows that its neighbours write.
        if (std::ranges::any_of(parts.maps, has_alias)) return std::nullopt;
        norm.admit_pooling(windows(*pool));
    }
    if (argmax != nullptr) {
        if (pool == nullptr || argmax->inputs != pool->inputs || windows(*argmax) != windows(*pool))
            return std::nullopt;
        norm.admit(argmax->problem().output(0));
    }
    if (pack != nullptr) norm.admit_bits(pack->problem().output(0));

    const int result = map.hand_over(*unpooled, compute_type(norm.pooled_dtype()));
    const int bits = map.hand_over(*truth, DType::boolean);
    Source source = norm.source(map).flag("is_alone", false).flag("has_argmax", argmax != nullptr);
    source.macro("RESULT", map.output_name(result)).macro("BITS", map.output_name(bits));
    Recipe recipe;
    const auto home = [&](const Region::Step* of) {
        return of != nullptr ? home_of(region, *of, 0, recipe) : Binding{};
    };
    const std::array others{home(pool), home(argmax), home(pack)};
    return norm.finish(recipe, source, map, homes_of(region, step, 1, 4), others);
}

std::optional<Recipe> plan_fused_batch_norm_backward(const FusedParts& parts, const Gpu& gpu) {
    const Region& region = parts.region;
    const Region::Step &step = *parts.norm, *pool = parts.pooling, *unpack = parts.bits;
    for (const Region::Step* other : {pool, unpack}) {
        if (other != nullptr && other->problem().output(0).shape != step.problem().input(1).shape) return std::nullopt;
    }

    NormPlanner norm(step.problem(), step.inputs, gpu);
    Recipe recipe;
    std::array<Binding, 3> others;
    if (pool != nullptr) {
        const Problem problem = pool->problem();
        norm.admit_pooling(windows_of(problem, norm.x(), problem.input(0)));
        norm.admit(problem.input(1));
        const std::optional<Binding> argmax = parts.pooling_kind == FusedParts::Pooling::by_maximum
                                                  ? add_argmax(recipe, problem, operand(pool->inputs[1]))
                                                  : operand(pool->inputs[1]);
        if (!argmax) return std::nullopt;
        others = {operand(pool->inputs[0]), *argmax};
    }
    if (unpack != nullptr) {
        norm.admit_bits(unpack->problem().input(0));
        others[2] = operand(unpack->inputs[0]);
    }

    FusedMap map(norm.x().shape);
    for (const auto& [from, dtype] : {std::pair(pool, norm.pooled_dtype()), std::pair(unpack, DType::boolean)}) {
        const i64 received = map.receive(compute_type(dtype));
        if (from != nullptr) map.define(region, from->outputs[0], received, from->problem().output(0));
    }
    const std::optional<i64> grad = append_maps(parts, map) ? map.find(step.inputs[0]) : std::nullopt;
    // Rows that do not stay on the chip are read back if they were stored, and else computed again.
    const bool is_stored = region.is_output(step.inputs[0]);
    if (!grad || (!is_stored && std::ranges::any_of(parts.maps, has_alias))) return std::nullopt;
    if (!is_stored) norm.drop_grad();

    const int result = map.hand_over(*grad, compute_type(norm.x().dtype));
    const Source source =
        norm.source(map).flag("is_alone", false).macro("RESULT", map.output_name(result)).flag("is_stored", is_stored);
    return norm.finish(recipe, source, map, homes_of(region, step, 0, 2), others);
}

}  // namespace tenon::cuda_custom
