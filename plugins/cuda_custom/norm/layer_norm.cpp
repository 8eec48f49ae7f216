// `layer_norm` and its gradient, alone or with the maps around them.
#include <bit>

#include "layer_parameters.hpp"
#include "mapped_norm.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

// The elements of a row that a thread holds. The backward kernel keeps up to six numbers for each, so it takes fewer
// unless the row is long.
constexpr i64 most_elements = 32;
constexpr i64 usual_backward_elements = 16;
constexpr i64 usual_packs = 8;

/// So few, as in decoding, take the time of one row, which all threads of a block then share.
constexpr i64 few_rows = 64;

/// With fewer, rounding a team up to a power of two could leave a member without any.
constexpr i64 fewest_packs = 2;

class LayerNormPlanner : MappedNorm {
public:
    LayerNormPlanner(MappedNorm mapped, bool is_fused)
        : MappedNorm(std::move(mapped)), length_(result.shape[1]), is_fused_(is_fused) {}

    /// A sum over the rows, such as the gradient of the bias before the norm, joins those for its own parameters.
    [[nodiscard]] bool add_column_sum(const Region& region, const Region::Step& step) {
        const Problem reduce = step.problem();
        const std::optional<i64> term = map.find(step.inputs[0]);
        if (!is_backward || !term || !region.is_output(step.outputs[0])) return false;
        if (reduce.text("kind") != "sum" || reduce.integers("axes") != Dims{0}) return false;
        if (compute_type(reduce.input(0).dtype) != wide || !reduce.output(0).is_contiguous()) return false;
        totals_ = {operand(step.outputs[0]), reduce.output(0).dtype, map.hand_over(*term, wide)};
        return true;
    }

    std::optional<Recipe> recipe(const Gpu& gpu) const {
        if (length_ > block_size * most_elements) return std::nullopt;
        const int width = row_width();
        const i64 loads = length_ / width;
        const bool is_short = !is_backward && result.shape[0] <= few_rows;
        const i64 usual = is_short
                              ? fewest_packs
                              : std::min(usual_packs, (is_backward ? usual_backward_elements : most_elements) / width);
        const auto team = std::min<i64>(static_cast<i64>(std::bit_ceil<u64>(ceil_divide(loads, usual))), block_size);
        const i64 packs = ceil_divide(loads, team);

        Source source = MappedNorm::source("layer_norm.cu", width).macro("IS_BACKWARD", is_backward ? "1" : "0");
        source.constant("length", length_).constant("team_bits", std::countr_zero<u64>(team)).constant("packs", packs);
        source.flag("has_weight", norm.has_input(is_backward ? 2 : 1));
        source.flag("is_centred", is_backward ? norm.has_input(3) : norm.has_output(1));

        const i64 blocks = blocks_for(result.shape[0] * team);
        if (is_backward) return backward_recipe(source, blocks, packs * width, gpu);
        Recipe recipe;
        recipe.launch(source.flag("has_bias", norm.has_input(2)).flag("is_short", is_short), "layer_norm", blocks,
                      map.bindings(buffers), RowNorm{static_cast<u64>(result.shape[0]), norm.real("eps")});
        return recipe;
    }

private:
    struct ColumnSum {
        Binding binding;
        DType dtype;
        /// Among the map's outputs.
        int term;
    };

    /// Half types move only four at a time too, since their parameters and sums are f32.
    int row_width() const {
        const int width = full_width(wide);
        for (int at = is_backward ? 2 : 1; at <= 2; ++at) {
            if (norm.has_input(at) && norm.input(at).alignment < 16) return 1;
        }
        return length_ % width == 0 ? width : 1;
    }

    /// As many blocks as have registers at once, each with the same number of rows.
    Recipe backward_recipe(Source source, i64 blocks, i64 elements, const Gpu& gpu) const {
        const auto wide_size = static_cast<i64>(size_of(wide));
        const i64 words = elements * wide_size / 4 * (is_fused_ ? 6 : 4);
        const i64 resident_blocks = words <= 48 ? 3 : words <= 96 ? 2 : 1;
        blocks = ceil_divide(blocks, ceil_divide(blocks, resident_blocks * gpu.multiprocessors));
        const bool has_parameter_grads = norm.has_output(1) || norm.has_output(2);
        const i64 sums = totals_ ? 3 : has_parameter_grads ? 2 : 0;
        source.constant("resident_blocks", resident_blocks).constant("column_sums", sums);
        source.type("Total", totals_ ? totals_->dtype : wide);
        source.macro("TERM", totals_ ? map.output_name(totals_->term) : "GRAD");

        Recipe recipe;
        std::vector<Binding> buffers = MappedNorm::buffers;
        buffers.push_back(totals_ ? totals_->binding : Binding{});
        buffers.push_back(sums > 0 ? recipe.reserve(blocks * sums * length_ * wide_size) : Binding{});
        buffers = map.bindings(buffers);
        recipe.launch(source, "layer_norm_backward", blocks, buffers, RowNorm{static_cast<u64>(result.shape[0])});
        if (sums == 0) return recipe;
        const Lines lines = share_lines({.count = sums * length_, .length = blocks, .runs_along = false}, gpu);
        recipe.launch(source, "sum_blocks", blocks_for(lines), buffers, lines);
        return recipe;
    }

    i64 length_;
    bool is_fused_;
    std::optional<ColumnSum> totals_;
};

}  // namespace

std::optional<Recipe> plan_layer_norm(const Problem& problem, const Gpu& gpu) {
    const std::optional<MappedNorm> mapped = MappedNorm::of(problem);
    return mapped ? LayerNormPlanner(*mapped, false).recipe(gpu) : std::nullopt;
}

std::optional<Recipe> plan_fused_layer_norm(const FusedParts& parts, const Gpu& gpu) {
    const std::optional<MappedNorm> mapped = MappedNorm::of(parts);
    if (!mapped) return std::nullopt;
    LayerNormPlanner planner(*mapped, true);
    if (parts.reduction != nullptr && !planner.add_column_sum(parts.region, *parts.reduction)) return std::nullopt;
    return planner.recipe(gpu);
}

}  // namespace tenon::cuda_custom
