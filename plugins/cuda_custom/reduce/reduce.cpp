#include "planning/geometry.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

/// Teams exchange their states through shared memory, which has room for this many per thread.
constexpr int most_across = 8;

class ReducePlanner {
public:
    ReducePlanner(const Problem& problem, const Gpu& gpu)
        : gpu_(gpu),
          kind_(problem.text("kind")),
          input_(problem.input(0)),
          output_(problem.output(0)),
          is_wide_(needs_wide_index(problem)) {
        const Dims axes = problem.integers("axes");
        const Loop loop = broadcast_loop(input_.shape, problem.operands());
        kept_ = loop.without(axes).ordered_by(0).coalesced();
        reduced_ = loop.over(axes);
        if (finds_position()) reduced_.strides[1] = row_major_strides(reduced_.shape);
        reduced_ = reduced_.ordered_by(0).coalesced();
    }

    Recipe recipe() const {
        Recipe recipe;
        const LineWork work = first_pass();
        const Lines lines = share_lines(work, gpu_);
        const Binding partials =
            lines.splits > 1 ? recipe.reserve(lines.splits * lines.count * state_size()) : Binding{};
        launch(recipe, work, lines, kept_, reduced_, {operand(0), operand(1), partials});
        if (lines.splits == 1) return recipe;

        Loop outputs = kept_;
        outputs.strides[0] = row_major_strides(kept_.shape);
        const Loop splits{{lines.splits}, {{work.count}, {0}}};
        const LineWork rest{
            .count = work.count, .length = lines.splits, .runs_along = work.count < 8, .element_size = state_size()};
        launch(recipe, rest, share_lines(rest, gpu_), outputs, splits, {partials, operand(1), Binding{}});
        return recipe;
    }

private:
    bool finds_position() const { return kind_.starts_with("arg"); }

    DType value_type() const {
        if (is_floating(input_.dtype)) return compute_type(input_.dtype);
        return kind_ == "sum" || kind_ == "prod" || input_.dtype == DType::i64 ? DType::i64 : DType::i32;
    }

    int state_size() const {
        const auto value_size = static_cast<int>(size_of(value_type()));
        return finds_position() ? 2 * std::max(value_size, is_wide_ ? 8 : 4) : value_size;
    }

    /// Whether loads of `width` along the innermost axis of `inner` are aligned wherever `outer` starts them.
    bool packs(const Loop& inner, const Loop& outer, int width) const {
        return input_.numel() >= small_count && is_packed(inner, 0, input_, width) &&
               keeps_alignment(outer, outer.rank(), 0, input_, width);
    }

    LineWork first_pass() const {
        LineWork work{.count = kept_.count(), .length = reduced_.count(), .may_split = true};
        work.element_size = static_cast<int>(size_of(input_.dtype));
        work.runs_along = work.count == 1 ||
                          (work.length > 1 && reduced_.strides[0].back() <= std::max<i64>(kept_.strides[0].back(), 1));
        const int width = full_width(input_.dtype);
        if (work.runs_along) {
            const bool fits = reduced_.rank() == 1 || reduced_.shape.back() % width == 0;
            if (fits && packs(reduced_, kept_, width)) work.along = width;
        } else {
            const int across = std::min(width, most_across);
            if (kept_.shape.back() % across == 0 && packs(kept_, reduced_, across)) work.across = across;
        }
        return work;
    }

    void launch(Recipe& recipe, const LineWork& work, const Lines& lines, const Loop& kept, const Loop& reduced,
                std::vector<Binding> buffers) const {
        const bool needs_more_loads = work.along * work.across == 1 && input_.numel() >= small_count;
        const Addressing addressing(is_wide_, std::max(kept.rank(), reduced.rank()));
        Source source = addressing.source("reduce.cu");
        source.type("Element", input_.dtype).type("Value", value_type()).type("Output", output_.dtype);
        source.constant("kind", "Reduction::" + kind_).flag("is_second_pass", !recipe.steps.empty());
        source.constant("along", work.along)
            .constant("across", work.across)
            .constant("unroll", needs_more_loads ? 8 : 4);
        recipe.launch(source, "reduce", blocks_for(lines), std::move(buffers), lines, addressing.nest(kept),
                      addressing.nest(reduced));
    }

    Gpu gpu_;
    std::string kind_;
    TensorInfo input_;
    TensorInfo output_;
    bool is_wide_;
    /// Over the input and the output.
    Loop kept_;
    /// Over the input and, where it matters, the row-major position within the reduced axes.
    Loop reduced_;
};

}  // namespace

std::optional<Recipe> plan_reduce(const Problem& problem, const Gpu& gpu) {
    return ReducePlanner(problem, gpu).recipe();
}

}  // namespace tenon::cuda_custom
