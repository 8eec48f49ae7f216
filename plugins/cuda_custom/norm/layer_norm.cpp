// `layer_norm` and its gradient, alone or with the maps around them.
#include <bit>

#include "elementwise/expression.hpp"
#include "fusion/region.hpp"
#include "layer_parameters.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

// The elements of a row that a thread holds. The backward kernel keeps up to six numbers for each, so it takes fewer
// unless the row is long.
constexpr i64 most_elements = 32;
constexpr i64 usual_backward_elements = 16;
constexpr i64 usual_packs = 8;

class LayerNormPlanner {
public:
    /// `inputs` and `outputs` hold the value of each of the norm's operands. Without a region all are in memory.
    LayerNormPlanner(const Problem& norm, Dims inputs, Dims outputs, const Region* region)
        : norm_(norm),
          inputs_(std::move(inputs)),
          outputs_(std::move(outputs)),
          region_(region),
          is_backward_(norm.op() == "layer_norm_backward"),
          result_(norm.output(0)),
          wide_(compute_type(result_.dtype)),
          length_(result_.shape[1]),
          map_(result_.shape) {}

    /// The map also runs before the norm's result is known, which must not make it report a fault.
    [[nodiscard]] bool add_map(const Region::Step& step) {
        return std::ranges::none_of(Program(step.problem()).instructions, may_fault) && map_.append(*region_, step);
    }

    [[nodiscard]] bool add_norm() {
        const int matrices = is_backward_ ? 2 : 1;
        for (int at = 0; at < matrices; ++at) {
            const TensorInfo matrix = norm_.input(at);
            const auto value =
                is_input(inputs_[at]) ? map_.read(matrix, operand(inputs_[at]), wide_) : map_.find(inputs_[at]);
            if (!value || !matrix.is_contiguous()) return false;
            handed_over_.push_back(map_.hand_over(*value, wide_));
        }
        for (int at = matrices; at < (is_backward_ ? 5 : 3); ++at) {
            const bool is_given = norm_.has_input(at);
            if (is_given && (!is_input(inputs_[at]) || !norm_.input(at).is_contiguous())) return false;
            buffers_.push_back(is_given ? operand(inputs_[at]) : Binding{});
        }
        for (const int at : {1, 2}) {
            const bool is_stored = norm_.has_output(at) && (region_ == nullptr || region_->is_output(outputs_[at]));
            if (is_stored && !norm_.output(at).is_contiguous()) return false;
            buffers_.push_back(is_stored ? operand(outputs_[at]) : Binding{});
        }

        result_operand_ = map_.input_count();
        const i64 result = map_.receive(wide_);
        if (region_ != nullptr) {
            map_.define(*region_, outputs_[0], result, result_);
        } else {
            map_.write(result, result_, operand(outputs_[0]));
        }
        return result_.is_contiguous();
    }

    /// A sum over the rows, such as the gradient of the bias before the norm, joins those for its own parameters.
    [[nodiscard]] bool add_column_sum(const Region::Step& step) {
        const Problem reduce = step.problem();
        const std::optional<i64> term = map_.find(step.inputs[0]);
        if (!is_backward_ || totals_ || !term || !region_->is_output(step.outputs[0])) return false;
        if (reduce.text("kind") != "sum" || reduce.integers("axes") != Dims{0}) return false;
        if (compute_type(reduce.input(0).dtype) != wide_ || !reduce.output(0).is_contiguous()) return false;
        totals_ = {operand(step.outputs[0]), reduce.output(0).dtype, map_.hand_over(*term, wide_)};
        return true;
    }

    std::optional<Recipe> recipe(const Gpu& gpu) const {
        if (length_ > block_size * most_elements) return std::nullopt;
        const int width = row_width();
        const i64 loads = length_ / width;
        const i64 usual = std::min(usual_packs, (is_backward_ ? usual_backward_elements : most_elements) / width);
        const auto team = std::min<i64>(static_cast<i64>(std::bit_ceil<u64>(ceil_divide(loads, usual))), block_size);
        const i64 packs = ceil_divide(loads, team);

        const Loop loop = map_.loop();
        Source source = Addressing(needs_wide_index(map_.tensors())).source("layer_norm.cu").type("Wide", wide_);
        source.constant("length", length_).constant("team_bits", std::countr_zero<u64>(team)).constant("packs", packs);
        source.macro("IS_BACKWARD", is_backward_ ? "1" : "0")
            .macro("RESULT", "operand" + std::to_string(result_operand_));
        source.macro("INPUT", map_.output_name(handed_over_.back()));
        source.flag("has_weight", norm_.has_input(is_backward_ ? 2 : 1));
        source.flag("is_centred", is_backward_ ? norm_.has_input(3) : norm_.has_output(1));
        map_.define_plane(source, loop.without({1}).coalesced(), loop.over({1}).coalesced(), width);

        const i64 blocks = blocks_for(result_.shape[0] * team);
        if (is_backward_) return backward_recipe(source, blocks, packs * width, gpu);
        Recipe recipe;
        recipe.launch(source.flag("has_bias", norm_.has_input(2)), "layer_norm", blocks, map_.bindings(buffers_),
                      RowNorm{static_cast<u64>(result_.shape[0]), norm_.real("eps")});
        return recipe;
    }

private:
    struct ColumnSum {
        Binding binding;
        DType dtype;
        /// Among the map's outputs.
        int term;
    };

    bool is_input(i64 value) const { return region_ == nullptr || region_->is_input(value); }

    /// Half types move only four at a time too, since their parameters and sums are f32.
    int row_width() const {
        const int width = full_width(wide_);
        for (int at = is_backward_ ? 2 : 1; at <= 2; ++at) {
            if (norm_.has_input(at) && norm_.input(at).alignment < 16) return 1;
        }
        return length_ % width == 0 ? width : 1;
    }

    /// As many blocks as have registers at once, each with the same number of rows.
    Recipe backward_recipe(Source source, i64 blocks, i64 elements, const Gpu& gpu) const {
        const auto wide_size = static_cast<i64>(size_of(wide_));
        const i64 words = elements * wide_size / 4 * (region_ != nullptr ? 6 : 4);
        const i64 resident_blocks = words <= 48 ? 3 : words <= 96 ? 2 : 1;
        blocks = ceil_divide(blocks, ceil_divide(blocks, resident_blocks * gpu.multiprocessors));
        const bool has_parameter_grads = norm_.has_output(1) || norm_.has_output(2);
        const i64 sums = totals_ ? 3 : has_parameter_grads ? 2 : 0;
        source.constant("resident_blocks", resident_blocks).constant("column_sums", sums);
        source.type("Total", totals_ ? totals_->dtype : wide_).macro("GRAD", map_.output_name(handed_over_[0]));
        source.macro("TERM", map_.output_name(totals_ ? totals_->term : handed_over_[0]));

        Recipe recipe;
        std::vector<Binding> buffers = buffers_;
        buffers.push_back(totals_ ? totals_->binding : Binding{});
        buffers.push_back(sums > 0 ? recipe.reserve(blocks * sums * length_ * wide_size) : Binding{});
        buffers = map_.bindings(buffers);
        recipe.launch(source, "layer_norm_backward", blocks, buffers, RowNorm{static_cast<u64>(result_.shape[0])});
        if (sums == 0) return recipe;
        const Lines lines = share_lines({.count = sums * length_, .length = blocks, .runs_along = false}, gpu);
        recipe.launch(source, "sum_blocks", blocks_for(lines), buffers, lines);
        return recipe;
    }

    Problem norm_;
    Dims inputs_;
    Dims outputs_;
    const Region* region_;
    bool is_backward_;
    TensorInfo result_;
    DType wide_;
    i64 length_;
    FusedMap map_;
    /// The norm's vectors, in the op's order, with null for those that are left out or that nothing reads.
    std::vector<Binding> buffers_;
    /// The map's outputs that are the norm's matrices, and its input that is the norm's result.
    std::vector<int> handed_over_;
    int result_operand_ = 0;
    std::optional<ColumnSum> totals_;
};

}  // namespace

std::optional<Recipe> plan_layer_norm(const Problem& problem, const Gpu& gpu) {
    const i64 first = problem.input_count();
    LayerNormPlanner planner(problem, {0, 1, 2, 3, 4}, {first, first + 1, first + 2}, nullptr);
    return planner.add_norm() ? planner.recipe(gpu) : std::nullopt;
}

std::optional<Recipe> plan_fused_layer_norm(const FusedParts& parts, const Gpu& gpu) {
    const Region& region = parts.region;
    const Region::Step& norm = *parts.norm;
    LayerNormPlanner planner(norm.problem(), norm.inputs, norm.outputs, &region);
    for (const Region::Step& step : region.steps()) {
        const bool fits = &step == &norm             ? planner.add_norm()
                          : &step == parts.reduction ? planner.add_column_sum(step)
                                                     : planner.add_map(step);
        if (!fits) return std::nullopt;
    }
    return planner.recipe(gpu);
}

}  // namespace tenon::cuda_custom
