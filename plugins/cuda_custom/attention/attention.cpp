// `attention` and its gradient in 16 bits. Lengths and strides are arguments, so a new one compiles nothing.
#include <cmath>
#include <set>
#include <utility>

#include "attention_parameters.hpp"
#include "head_tiling.hpp"
#include "matmul/hopper_tiling.hpp"
#include "packed_mask.hpp"
#include "planning/geometry.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

enum Input { query_in, key_in, value_in, mask_in, seed_in, result_in, logsumexp_in, grad_in };

constexpr i64 largest_head = 256;

/// For so few queries, as in decoding, Hopper's tiles would be nearly empty.
constexpr i64 few_queries = 16;

/// Boxes of `rows` of one head.
TensorView view_of(const TensorInfo& tensor, Binding address, i64 rows) {
    Dims shape{tensor.shape[3]}, strides{1};
    for (const int axis : {2, 1, 0}) {
        const bool varies = tensor.shape[axis] > 1 && tensor.strides[axis] != 0;
        shape.push_back(varies ? tensor.shape[axis] : 1);
        strides.push_back(varies ? tensor.strides[axis] : 8);
    }
    return swizzled_view(address, tensor.dtype, shape, strides, {rows, 1, 1});
}

/// Whether every row can move in packs of 16 bytes.
bool has_packed_rows(const TensorInfo& tensor) {
    for (int axis = 0; axis < 3; ++axis) {
        if (tensor.shape[axis] > 1 && tensor.strides[axis] % 8 != 0) return false;
    }
    return tensor.strides[3] == 1 && tensor.shape[3] % 8 == 0 && tensor.shape[3] <= largest_head &&
           tensor.alignment >= 16;
}

class AttentionPlanner {
public:
    AttentionPlanner(const Problem& problem, const Gpu& gpu)
        : problem_(problem),
          gpu_(gpu),
          query_(problem.input(query_in)),
          value_(problem.input(value_in)),
          heads_(query_.shape[0] * query_.shape[1]),
          queries_(query_.shape[2]),
          keys_(value_.shape[2]),
          sizes_(query_.shape[3] + value_.shape[3]),
          dropout_(problem.real("dropout")),
          is_causal_(problem.integer("causal") != 0) {}

    /// `packed` are the further operands with rows of a head's size, and `dense` those that must have no gaps.
    bool fits(std::vector<TensorInfo> packed, const std::vector<TensorInfo>& dense) const {
        packed.insert(packed.end(), {query_, problem_.input(key_in), value_});
        const i64 mask_stride = problem_.has_input(mask_in) ? problem_.input(mask_in).strides[3] : 1;
        const bool is_countable = std::max({heads_, queries_, keys_ * std::max<i64>(mask_stride, 1)}) < i64{1} << 30;
        if (gpu_.architecture < 80 || !is_countable || !std::ranges::all_of(packed, has_packed_rows)) return false;
        const auto has_room = [&](HeadPass pass) {
            return std::cmp_less_equal(shared_bytes(pass, tiling_of(pass)), gpu_.shared_bytes);
        };
        return std::ranges::all_of(dense, &TensorInfo::is_contiguous) &&
               (is_backward() ? has_room(HeadPass::queries) && has_room(HeadPass::keys_and_values)
                              : has_room(HeadPass::forward));
    }

    Recipe forward() const {
        const HeadTiling tiling = tiling_of(HeadPass::forward);
        Attention shape = parameters(HeadPass::forward);
        shape.result = strides_of(problem_.output(0));
        const i64 blocks = heads_ * static_cast<i64>(shape.tiles.value);
        const i64 room = (tiling.is_on_hopper ? 1 : 2) * gpu_.multiprocessors;
        const i64 wanted_splits = is_causal_ ? 1 : std::clamp<i64>(room / blocks, 1, 64);
        const i64 chunk = ceil_divide(ceil_divide(keys_, wanted_splits), tiling.step) * tiling.step;
        const i64 splits = ceil_divide(keys_, chunk);
        shape.chunk = static_cast<u32>(chunk);
        shape.splits = make_divisor(splits);

        Recipe recipe;
        const std::optional<PackedMask> mask = reserve_mask(recipe);
        if (mask) mask->fill(recipe, operand(mask_in), false);
        std::vector<Binding> buffers = head_buffers(mask, kept_bits(recipe));
        for (int at = 0; at < 3; ++at) buffers.push_back(output(at));
        for (const i64 columns : Dims{value_.shape[3], 2})
            buffers.push_back(splits > 1 ? recipe.reserve(heads_ * splits * queries_ * columns * 4) : Binding{});
        const Source kernels = source(HeadPass::forward, tiling);
        complete(recipe.launch(kernels, "attention", blocks * splits, buffers, shape), HeadPass::forward, tiling);
        if (splits > 1)
            recipe.launch(kernels, "join_chunks", blocks_for(problem_.output(0).numel() / 4 * joining_team), buffers,
                          shape);
        return recipe;
    }

    Recipe backward() const {
        Recipe recipe;
        const std::optional<PackedMask> mask = reserve_mask(recipe);
        std::vector<Binding> buffers = head_buffers(mask, kept_bits(recipe));
        buffers.insert(buffers.end(), {operand(result_in), operand(logsumexp_in)});
        for (int at = 0; at < 4; ++at) buffers.push_back(output(at));
        buffers.push_back(recipe.reserve(heads_ * statistics_count() * 2 * sizeof(float)));
        if (mask) mask->fill(recipe, operand(mask_in), false);
        add_gradients(recipe, buffers, HeadPass::queries, true, false);
        if (mask) mask->fill(recipe, operand(mask_in), true);
        // The sums for both keys and values of a large head would not fit in registers.
        add_gradients(recipe, buffers, HeadPass::keys_and_values, true, sizes_ <= 256);
        if (sizes_ > 256) add_gradients(recipe, buffers, HeadPass::keys_and_values, false, true);
        return recipe;
    }

    /// Declines bits that would outweigh the operands, which are kept for as long.
    std::optional<Recipe> dropout() const {
        const i64 bytes = 2 * kept_words() * i64{sizeof(u32)};
        if (dropout_ == 0 || bytes > heads_ * (queries_ + keys_) * sizes_ * 2) return std::nullopt;
        Recipe recipe;
        recipe.opaque_size = bytes;
        draw_bits(recipe, operand(problem_.input_count()), true);
        return recipe;
    }

private:
    bool is_backward() const { return problem_.op() == "attention_backward"; }

    /// Whether there is a mask that is no mere padding of keys.
    bool reads_each_score() const {
        if (!problem_.has_input(mask_in)) return false;
        return problem_.input(mask_in).dtype != DType::boolean || strides_of(problem_.input(mask_in)).row != 0;
    }

    bool packs_mask() const { return reads_each_score() && PackedMask::suits(problem_.input(mask_in)); }

    void add_gradients(Recipe& recipe, const std::vector<Binding>& buffers, HeadPass pass, bool adds_scored,
                       bool adds_weighted) const {
        const bool has_keys = pass == HeadPass::keys_and_values;
        const HeadTiling tiling = tiling_of(pass);
        Attention shape = parameters(pass);
        shape.statistics = static_cast<u32>(statistics_count());
        shape.result = strides_of(problem_.input(result_in));
        shape.operands[grad_rows] = strides_of(problem_.input(grad_in));
        for (const int at : {query_in, key_in, value_in}) shape.gradients[at] = strides_of(problem_.output(at));
        Source kernel = source(pass, tiling).flag("has_keys", has_keys).constant("columns", tiling.columns);
        kernel.flag("adds_scored", adds_scored).flag("adds_weighted", adds_weighted);
        kernel.flag("writes_mask_grad", !has_keys && problem_.has_output(mask_in));
        const i64 blocks = heads_ * static_cast<i64>(shape.tiles.value);
        complete(recipe.launch(kernel, "attention_backward", blocks, buffers, shape), pass, tiling);
    }

    /// One for each row of the blocks that find them.
    i64 statistics_count() const {
        const i64 rows = tiling_of(HeadPass::queries).rows();
        return ceil_divide(queries_, rows) * rows;
    }

    HeadTiling tiling_of(HeadPass pass) const {
        const auto repeats_rows = [&](int at) {
            return problem_.has_input(at) && problem_.input(at).shape[2] > 1 && problem_.input(at).strides[2] == 0;
        };
        const bool has_views = std::ranges::none_of(Dims{query_in, key_in, value_in, grad_in}, repeats_rows);
        if (is_hopper(gpu_) && has_views && (is_backward() || queries_ > few_queries))
            return tiling_on_hopper(pass, query_.shape[3], value_.shape[3], reads_each_score());
        const i64 rows = pass == HeadPass::keys_and_values ? keys_ : queries_, tiles = ceil_divide(rows, 128);
        return tiling_for_warps(pass, sizes_, heads_ * tiles >= gpu_.multiprocessors && 4 * rows >= 3 * tiles * 128);
    }

    i64 shared_bytes(HeadPass pass, const HeadTiling& tiling) const {
        const i64 query = tiling.row_bytes(query_.shape[3]), both = query + tiling.row_bytes(value_.shape[3]);
        const i64 streamed = tiling.stages * tiling.step,
                  signals = tiling.is_on_hopper ? tiling.stages * 2 * sizeof(u64) : 0;
        if (pass == HeadPass::forward) return query * tiling.rows() + both * streamed + signals;
        const i64 statistics = (pass == HeadPass::queries ? tiling.step : streamed) * 2 * sizeof(float);
        return both * (tiling.rows() + streamed) + statistics + signals;
    }

    /// Gives a launch its threads, its shared memory and its `Maps`.
    void complete(Step& step, HeadPass pass, const HeadTiling& tiling) const {
        step.threads = 32 * tiling.block_warps;
        step.shared_bytes = shared_bytes(pass, tiling);
        if (!tiling.is_on_hopper) return step.parameters.push_back({0});
        for (const int at : {query_in, key_in, value_in, is_backward() ? grad_in : query_in}) {
            const bool is_own = (at == key_in || at == value_in) == (pass == HeadPass::keys_and_values);
            step.tensor_maps.push_back(view_of(problem_.input(at), operand(at), is_own ? tiling.rows() : tiling.step));
        }
    }

    Binding input(int at) const { return input_or_null(problem_, at); }
    Binding output(int at) const { return output_or_null(problem_, at); }

    std::optional<PackedMask> reserve_mask(Recipe& recipe) const {
        if (!packs_mask()) return std::nullopt;
        return PackedMask(recipe, problem_.input(mask_in));
    }

    std::vector<Binding> head_buffers(const std::optional<PackedMask>& mask, Binding bits) const {
        std::vector<Binding> buffers{input(query_in), input(key_in), input(value_in),
                                     is_backward() ? operand(grad_in) : Binding{}, input(mask_in)};
        buffers.insert(buffers.end(), {mask ? mask->kinds : Binding{}, mask ? mask->tiles : Binding{}, bits});
        return buffers;
    }

    KeptShape kept_shape() const {
        return {static_cast<u32>(ceil_divide(queries_, 64) * 64),
                static_cast<u32>(ceil_divide(keys_, kept_strip) * kept_strip)};
    }

    /// Of one of dropout's two arrays.
    i64 kept_words() const { return heads_ * (kept_shape().queries / 32) * kept_shape().keys; }

    /// Dropout's bits: those that `attention_dropout` has left, or else new ones.
    Binding kept_bits(Recipe& recipe) const {
        const int given = 1 + (is_backward() ? grad_in : seed_in);
        if (dropout_ == 0 || problem_.has_input(given)) return input(given);
        const Binding bits = recipe.reserve((is_backward() ? 2 : 1) * kept_words() * sizeof(u32));
        draw_bits(recipe, bits, is_backward());
        return bits;
    }

    void draw_bits(Recipe& recipe, Binding bits, bool has_both_arrays) const {
        // A draw is a word's upper 24 bits.
        const auto threshold = static_cast<u64>(std::max(std::ceil(static_cast<float>(dropout_) * 0x1p24), 1.0));
        const KeptBits drawing{make_divisor(kept_shape().queries / 32), make_divisor(kept_shape().keys / kept_strip),
                               static_cast<u32>((threshold << 8) - 1), has_both_arrays};
        recipe.launch(with_masks("kept_bits.cu"), "kept_bits", blocks_for(kept_words() * 32 / kept_strip),
                      {operand(seed_in), input(mask_in), bits}, parameters(HeadPass::forward), drawing);
    }

    /// The more there are, the shorter the last blocks to start. What they stream must stay in the cache, though.
    i64 grouped_heads() const {
        constexpr i64 cached_bytes = 8 << 20;
        i64 count = std::clamp<i64>(cached_bytes / (2 * sizes_ * std::max(queries_, keys_)), 1, heads_);
        while (heads_ % count != 0) --count;
        return count;
    }

    Attention parameters(HeadPass pass) const {
        const bool has_keys = pass == HeadPass::keys_and_values;
        Attention shape{.heads = make_divisor(query_.shape[1]),
                        .grouped_heads = make_divisor(grouped_heads()),
                        .tiles = make_divisor(ceil_divide(has_keys ? keys_ : queries_, tiling_of(pass).rows())),
                        .splits = make_divisor(1),
                        .head_count = static_cast<u64>(heads_),
                        .queries = static_cast<u32>(queries_),
                        .keys = static_cast<u32>(keys_),
                        .kept = kept_shape(),
                        .scale = static_cast<float>(problem_.real("scale")),
                        .dropout_factor = dropout_ < 1 ? static_cast<float>(1 / (1 - dropout_)) : 0,
                        .operands = {strides_of(query_), strides_of(problem_.input(key_in)), strides_of(value_)}};
        if (problem_.has_input(mask_in)) {
            shape.mask = strides_of(problem_.input(mask_in));
            shape.mask_key_stride = problem_.input(mask_in).strides[3];
        }
        if (packs_mask()) PackedMask::describe(problem_.input(mask_in), has_keys, shape);
        return shape;
    }

    Source with_masks(const char* file) const {
        const bool has_mask = problem_.has_input(mask_in);
        Source source = Addressing(false).source(file).flag("is_causal", is_causal_).flag("has_mask", has_mask);
        source.type("Mask", has_mask ? problem_.input(mask_in).dtype : DType::boolean);
        return source.flag("mask_has_rows", has_mask && strides_of(problem_.input(mask_in)).row != 0);
    }

    Source source(HeadPass pass, const HeadTiling& tiling) const {
        Source source = with_masks(pass == HeadPass::forward ? "attention.cu" : "attention_backward.cu");
        source.type("Element", query_.dtype).flag("has_dropout", dropout_ != 0).flag("mask_is_packed", packs_mask());
        source.constant("key_size", query_.shape[3]).constant("value_size", value_.shape[3]);
        source.constant("stack", tiling.stack).constant("step", tiling.step).constant("stages", tiling.stages);
        source.constant("block_warps", tiling.block_warps).constant("resident_blocks", tiling.resident_blocks);
        source.constant("shared_bytes", shared_bytes(pass, tiling)).macro("ON_HOPPER", tiling.is_on_hopper ? "1" : "0");
        if (!tiling.is_on_hopper) return source;
        define_multiply_async(source,
                              {query_.dtype, tiling.columns, AsyncProduct::along_depth, AsyncProduct::along_depth});
        for (const i64 size : std::set{query_.shape[3], value_.shape[3]})
            define_multiply_async(source, {query_.dtype, size, AsyncProduct::in_registers, AsyncProduct::across_depth});
        return source;
    }

    const Problem& problem_;
    const Gpu& gpu_;
    TensorInfo query_;
    TensorInfo value_;
    i64 heads_;
    i64 queries_;
    i64 keys_;
    /// Of a key and a value together.
    i64 sizes_;
    double dropout_;
    bool is_causal_;
};

}  // namespace

std::optional<Recipe> plan_attention(const Problem& problem, const Gpu& gpu) {
    const AttentionPlanner planner(problem, gpu);
    std::vector<TensorInfo> dense{problem.output(1)};
    if (problem.has_output(2)) dense.push_back(problem.output(2));
    if (!planner.fits({problem.output(0)}, dense)) return std::nullopt;
    return planner.forward();
}

std::optional<Recipe> plan_attention_dropout(const Problem& problem, const Gpu& gpu) {
    const AttentionPlanner planner(problem, gpu);
    return planner.fits({}, {}) ? planner.dropout() : std::nullopt;
}

std::optional<Recipe> plan_attention_backward(const Problem& problem, const Gpu& gpu) {
    const AttentionPlanner planner(problem, gpu);
    std::vector<TensorInfo> dense{problem.input(logsumexp_in)};
    if (problem.has_output(mask_in) && problem.output(mask_in).alignment < 8) return std::nullopt;
    if (problem.has_output(mask_in)) dense.push_back(problem.output(mask_in));
    const std::vector packed{problem.input(result_in), problem.input(grad_in), problem.output(query_in),
                             problem.output(key_in), problem.output(value_in)};
    if (!planner.fits(packed, dense)) return std::nullopt;
    return planner.backward();
}

}  // namespace tenon::cuda_custom
