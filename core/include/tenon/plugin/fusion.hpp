// The patterns that a `region` can be, with its steps by role, so that a kernel need compare no op's name.
#pragma once

#include <tenon/plugin/program.hpp>
#include <tenon/plugin/region.hpp>

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <utility>

namespace tenon::plugin {

/// A region, matched. A role that it lacks is null. It is valid during `prepare`.
class FusedParts {
public:
    using Step = Region::Step;

    enum class Pattern {
        none,
        /// `product`, then `maps`, and then perhaps `reduction`.
        product,
        /// `norm`, then `maps`, and among those perhaps `pooling`, `argmax` and `bits`, which packs a mask.
        batch_norm,
        /// `maps` and then `norm`. Before them `pooling` may spread a gradient, and `bits` unpack a mask, both from
        /// inputs.
        batch_norm_backward,
        /// `norm`, in either direction, among `maps` and perhaps a `reduction`.
        layer_norm,
        /// `loss` and then its own `loss_gradient`.
        cross_entropy,
        /// `norm`, in either direction, among `maps`.
        group_norm,
        /// As `product`, where that is a `quantized_linear`.
        quantized_product,
    };

    /// How `pooling` pools, or finds where a gradient goes.
    enum class Pooling { by_maximum, by_average, by_argmax };

    explicit FusedParts(const Problem& problem) : region(problem) {
        const bool has_each_role_once =
            std::ranges::all_of(region.steps(), [&](const Step& step) { return cast(step); });
        if (has_each_role_once) pattern = find_pattern();
    }

    const Region region;
    Pattern pattern = Pattern::none;

    std::vector<const Step*> maps;

    /// A matmul, with or without a bias, a convolution or one of its gradients, or a `quantized_linear`.
    const Step* product = nullptr;
    const Step* norm = nullptr;
    const Step* pooling = nullptr;
    const Step* argmax = nullptr;
    const Step* bits = nullptr;
    const Step* reduction = nullptr;
    const Step* loss = nullptr;
    const Step* loss_gradient = nullptr;

    Pooling pooling_kind = Pooling::by_maximum;

    bool is_matmul() const { return product != nullptr && product->op().starts_with("matmul"); }
    bool is_forward_convolution() const { return product != nullptr && product->op() == "convolution"; }

    /// Whether it is a product with one map after it, and nothing else.
    bool is_epilogue() const { return pattern == Pattern::product && maps.size() == 1 && reduction == nullptr; }

private:
    /// Gives a step its role, unless there is none for it or another has that.
    bool cast(const Step& step) {
        const std::string_view op = step.op();
        if (op == "map") return maps.push_back(&step), true;
        const Step** role = nullptr;
        if (op.starts_with("matmul") || op.starts_with("convolution") || op == "quantized_linear") role = &product;
        if (op.starts_with("batch_norm") || op.starts_with("layer_norm") || op.starts_with("group_norm")) role = &norm;
        if (op.starts_with("max_pool") || op.starts_with("avg_pool") || op == "max_unpool")
            role = op == "max_pool_winners" ? &argmax : &pooling;
        if (op == "pack_bits" || op == "unpack_bits") role = &bits;
        if (op == "reduce") role = &reduction;
        if (op == "cross_entropy") role = &loss;
        if (op == "cross_entropy_backward") role = &loss_gradient;
        if (role == &pooling && !op.starts_with("max_pool"))
            pooling_kind = op == "max_unpool" ? Pooling::by_argmax : Pooling::by_average;
        return role != nullptr && op.find('.') == op.npos && std::exchange(*role, &step) == nullptr;
    }

    /// Whether the region has maps and these alone.
    bool has_only(std::initializer_list<const Step*> roles) const {
        return maps.size() + std::ranges::count_if(roles, [](const Step* step) { return step != nullptr; }) ==
               region.steps().size();
    }

    bool reads_inputs(const Step* step, std::size_t first = 0) const {
        return step == nullptr || std::all_of(step->inputs.begin() + first, step->inputs.end(),
                                              [&](std::int64_t value) { return value < 0 || region.is_input(value); });
    }

    static bool goes(bool backwards, const Step* step) {
        return step == nullptr ||
               backwards == (step->op().ends_with("_backward") || step->op().find("unp") != std::string_view::npos);
    }

    bool is_own_gradient() const {
        const Dims partners{loss->inputs[0],  loss->inputs[1],  loss_gradient->inputs[2],
                            loss->outputs[1], loss->outputs[2], loss->outputs[3]};
        return loss_gradient->inputs == partners && region.is_input(partners[2]) &&
               loss_gradient->problem().integer("ignore_index") == loss->problem().integer("ignore_index");
    }

    Pattern find_pattern() const {
        const Step *first = &region.steps().front(), *last = &region.steps().back();
        if (product == first && has_only({product, reduction}) && (reduction == nullptr || reduction == last))
            return product->op() == "quantized_linear" ? Pattern::quantized_product : Pattern::product;
        if (loss == first && loss_gradient == last && region.steps().size() == 2 && is_own_gradient())
            return Pattern::cross_entropy;
        if (norm == nullptr) return Pattern::none;
        if (norm->op().starts_with("layer_norm"))
            return has_only({norm, reduction}) ? Pattern::layer_norm : Pattern::none;
        if (norm->op().starts_with("group_norm")) return has_only({norm}) ? Pattern::group_norm : Pattern::none;

        const bool is_backward = goes(true, norm);
        if (!goes(is_backward, pooling) || !goes(is_backward, bits)) return Pattern::none;
        if (!is_backward)
            return norm == first && has_only({norm, pooling, argmax, bits}) ? Pattern::batch_norm : Pattern::none;
        const bool fits = norm == last && has_only({norm, pooling, bits}) && reads_inputs(norm, 1) &&
                          reads_inputs(pooling) && reads_inputs(bits);
        return fits ? Pattern::batch_norm_backward : Pattern::none;
    }
};

/// The few maps that libraries and tuned kernels compute by themselves, in place of running their programs. Results
/// name values of the region, with -1 for one that is left out.
class KnownMap {
public:
    explicit KnownMap(const Region::Step& map) : map_(map), program_(map.problem()) {}

    /// The top of a relu that has none. It is NaN, so that nothing compares as above it.
    static constexpr double no_top = std::numeric_limits<double>::quiet_NaN();

    struct Ending {
        std::int64_t addend = -1;
        bool has_relu = false;
        /// Where the relu stops rising, as relu6 does.
        double top = no_top;
    };

    /// If the map is `relu(source + addend)`, in which either function may be missing. The relu has no top.
    std::optional<Ending> as_ending_of(std::int64_t source) const {
        return result() != nullptr ? ending(*result(), source) : std::nullopt;
    }

    /// The same for a kernel whose relu can have a top.
    std::optional<Ending> as_topped_ending_of(std::int64_t source) const {
        const Instruction* step = result();
        if (step == nullptr || step->opcode != TENON_OP_MIN || !is_top(step->b)) return as_ending_of(source);
        const std::optional<Ending> inner = ending(at(step->a), source);
        return inner && inner->has_relu ? std::optional(Ending{inner->addend, true, at(step->b).real()}) : std::nullopt;
    }

    /// A test of where a relu is flat: `value <= 0`, or that `| value >= top`.
    struct ReluTest {
        std::int64_t value = -1;
        double top = no_top;
    };

    ReluTest as_relu_mask() const { return result() != nullptr ? test_of(*result()) : ReluTest(); }

    struct ReluGradient {
        std::int64_t grad;
        std::int64_t other_grad;

        /// One of these says where the gradient is 0: a test of the relu's result, or a bool that is true there.
        ReluTest result;
        std::int64_t mask;
    };

    /// If the map is the gradient of a relu, for `grad + other_grad`.
    std::optional<ReluGradient> as_relu_gradient() const {
        const Instruction* select = result();
        if (select == nullptr || select->opcode != TENON_OP_SELECT || !is_zero(select->b)) return std::nullopt;
        const auto [grad, other_grad] = terms(at(select->c));
        const ReluGradient found{grad, other_grad, test_of(at(select->a)), value_of(at(select->a), DType::boolean)};
        return grad >= 0 && (found.result.value >= 0 || found.mask >= 0) ? std::optional(found) : std::nullopt;
    }

private:
    const Instruction* result() const { return program_.results.size() == 1 ? &at(program_.results[0]) : nullptr; }

    /// That of the map's floating values: its output's, or for a mask its first input's.
    DType dtype() const {
        const DType output = map_.problem().output(0).dtype;
        return is_floating(output) || map_.inputs.empty() ? output : map_.problem().input(0).dtype;
    }

    /// Looks through roundings to that dtype, which commute with relu.
    const Instruction& at(std::int64_t position) const {
        const Instruction& step = program_.instructions.at(position);
        const bool only_rounds =
            step.opcode == TENON_OP_CAST && (step.dtype == dtype() || step.dtype == compute_type(dtype()));
        return only_rounds ? at(step.a) : step;
    }

    bool is_zero(std::int64_t position) const {
        return at(position) == Instruction{TENON_OP_CONSTANT, compute_type(dtype())};
    }

    std::int64_t value_of(const Instruction& load, DType type) const {
        const bool is_plain = load.opcode == TENON_OP_INPUT && load.dtype == type &&
                              compute_type(map_.problem().input(static_cast<int>(load.a)).dtype) == type;
        return is_plain ? map_.inputs.at(load.a) : -1;
    }
    std::int64_t value_of(const Instruction& load) const { return value_of(load, compute_type(dtype())); }

    /// A value and -1, or two that are added; else twice -1.
    std::array<std::int64_t, 2> terms(const Instruction& step) const {
        const bool is_sum = step.opcode == TENON_OP_ADD && value_of(at(step.a)) >= 0 && value_of(at(step.b)) >= 0;
        return {value_of(is_sum ? at(step.a) : step), is_sum ? value_of(at(step.b)) : -1};
    }

    std::optional<Ending> ending(const Instruction& step, std::int64_t source) const {
        const bool has_relu = step.opcode == TENON_OP_MAX && (is_zero(step.a) || is_zero(step.b));
        auto [first, second] = terms(has_relu ? at(is_zero(step.a) ? step.b : step.a) : step);
        if (second == source) std::swap(first, second);
        return first == source && second != source ? std::optional(Ending{second, has_relu}) : std::nullopt;
    }

    bool is_top(std::int64_t position) const {
        const Instruction& step = at(position);
        return step.opcode == TENON_OP_CONSTANT && step.dtype == compute_type(dtype()) && step.real() > 0;
    }

    ReluTest test_of(const Instruction& test) const {
        if (test.opcode == TENON_OP_LE && is_zero(test.b)) return {value_of(at(test.a))};
        if (test.opcode != TENON_OP_OR || at(test.a).opcode != TENON_OP_LE) return {};
        const Instruction& above = at(test.b);
        const std::int64_t value = test_of(at(test.a)).value;
        const bool has_top = above.opcode == TENON_OP_LE && is_top(above.a) && value_of(at(above.b)) == value;
        return has_top ? ReluTest{value, at(above.a).real()} : ReluTest();
    }

    const Region::Step& map_;
    Program program_;
};

}  // namespace tenon::plugin
