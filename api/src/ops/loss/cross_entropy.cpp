// The losses over classes. Plain cross-entropy with class indices is one composite op, and `nll_loss` another; the rest
// is built from log_softmax.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

const Layout& checked_logits(const Signature& signature) {
    const Layout& logits = floating_input(signature);
    if (logits.rank() != 2 || logits.shape()[1] == 0) fail("the logits must be [n, classes], but are ", logits);
    expect_input(signature, 1, "target", DType::i64, logits.shape()[0]);
    return logits;
}

DType entropy_type(const Signature& signature, const Layout& logits) {
    return signature.attributes.integer("widens") != 0 ? compute_type(logits.dtype()) : logits.dtype();
}

const char* name_of(Reduction reduction) {
    return reduction == Reduction::none ? "none" : reduction == Reduction::sum ? "sum" : "mean";
}

LayoutPtr loss_layout(const Signature& signature, const Layout& logits) {
    const std::string& reduction = signature.attributes.text("reduction");
    if (reduction != "none" && reduction != "sum" && reduction != "mean") fail("'", reduction, "' is not a reduction");
    return Layout::contiguous(entropy_type(signature, logits), reduction == "none" ? logits.shape()[0] : Shape());
}

IndexRange range_of_targets(const Signature& signature) {
    return {1, 0, checked_logits(signature).shape()[1], signature.attributes.integer("ignore_index")};
}

Layouts forward_layouts(const Signature& signature) {
    const Layout& logits = checked_logits(signature);
    const DType wide = compute_type(logits.dtype());
    const Shape rows = logits.shape()[0];
    return {loss_layout(signature, logits), Layout::contiguous(wide, rows), Layout::contiguous(wide, rows),
            Layout::contiguous(wide, {})};
}

void decompose_forward(const Call& call) {
    const Tensor logits = input(call, 0);
    const Tensor counts = input(call, 1) != call.attributes.integer("ignore_index");
    const Tensor row_max = output(call, 1).copy_(amax(logits, 1));
    const Tensor shifted = widened(logits) - row_max.unsqueeze(1);
    const Tensor log_sum = output(call, 2).copy_(log(sum(exp(shifted), 1)));
    const Tensor picked = take_along(logits, where(counts, input(call, 1), 0).unsqueeze(1), {1}).squeeze(1);
    const Tensor losses = where(counts, log_sum - (picked - row_max), 0);

    const std::string& reduction = call.attributes.text("reduction");
    const Tensor divisor = reduction == "mean" ? output(call, 3).copy_(sum(counts)) : output(call, 3).fill_(1);
    output(call, 0).copy_(reduction == "none" ? losses : sum(losses) / divisor);
}

Layouts backward_layouts(const Signature& signature) {
    const Layout& logits = checked_logits(signature);
    const DType wide = compute_type(logits.dtype());
    expect_input(signature, 2, "gradient", entropy_type(signature, logits), logits.shape()[0]);
    expect_input(signature, 3, "row_max", wide, logits.shape()[0]);
    expect_input(signature, 4, "log_sum", wide, logits.shape()[0]);
    expect_input(signature, 5, "divisor", wide, {});
    return {Layout::contiguous(logits.dtype(), logits.shape())};
}

void decompose_backward(const Call& call) {
    const auto column = [&](std::size_t index) { return input(call, index).unsqueeze(1); };
    const Tensor logits = input(call, 0);
    const Tensor classes = arange(logits.size(1), {.device = logits.device()});
    const Array ignored = Array::immediate(call.attributes.integer("ignore_index"));
    map_elements(
        logits.dtype(), {logits, column(2), column(1), column(3), column(4), input(call, 5), classes, ignored},
        [](Value logit, Value grad, Value target, Value row_max, Value log_sum, Value divisor, Value label,
           Value ignore) {
            const Value is_target = where(target.as(DType::i64) == label.as(DType::i64), 1, 0);
            const Value derivative = (exp(logit - row_max - log_sum) - is_target) * (grad / divisor);
            return where(target.as(DType::i64) == ignore.as(DType::i64), 0, derivative);
        },
        call.outputs);
}

const Op& forward_op = define_op({
    .name = "cross_entropy",
    .shape_rule = forward_layouts,
    .decompose = decompose_forward,
    .fusion = Fusion::anywhere,
    .index_range = range_of_targets,
});
const Op& backward_op = define_op({
    .name = "cross_entropy_backward",
    .shape_rule = backward_layouts,
    .decompose = decompose_backward,
    .may_alias = [](const Signature&, std::size_t, std::size_t input) { return input == 0; },
    .fusion = Fusion::anywhere,
});

/// The gradient in ordinary ops, for second derivatives.
Tensor differentiable_gradient(const Tensor& grad, const Tensor& logits, const Tensor& target, const Tensor& divisor,
                               std::int64_t ignored) {
    const Tensor labels = target.unsqueeze(1);
    const Tensor is_target = labels == arange(logits.size(1), {.device = logits.device()});
    const Tensor scale = where(labels == ignored, 0, widened(grad).unsqueeze(1)) / maximum(divisor, 1);
    return where(labels == ignored, 0, (softmax(widened(logits), 1) - is_target.to(scale.dtype())) * scale);
}

/// With `widens`, 16-bit logits give a loss in f32, without the copy of them that converting would make.
Tensor fused_cross_entropy(const Tensor& logits, const Tensor& target, std::int64_t ignored, Reduction reduction,
                           bool widens) {
    const Attributes attributes{{"reduction", name_of(reduction)}, {"ignore_index", ignored}, {"widens", widens}};
    const Arrays results = apply(forward_op, {logits, target}, attributes);
    return record(
        Tensor(results[0]),
        {.name = "cross_entropy",
         .inputs = {logits},
         .saved = {logits, target, Tensor(results[1]), Tensor(results[2]), Tensor(results[3])}},
        [attributes, ignored](const Saved& saved, const Tensor& incoming) {
            const Tensor grad = incoming.expand(saved.input_shape(0)[0]);
            if (grad_enabled()) return Grads{differentiable_gradient(grad, saved[0], saved[1], saved[4], ignored)};
            return Grads{run(backward_op, {saved[0], saved[1], grad, saved[2], saved[3], saved[4]}, attributes)};
        });
}

/// What each row's label picks, and what that counts for. `weight` may be undefined.
struct Picks {
    Picks(const Tensor& labels, const Tensor& weight, std::int64_t ignored)
        : counts(labels != ignored),
          classes(where(counts, labels, 0)),
          shares(weight.defined() ? where(counts, widened(take_along(weight, classes, {0})), 0) : counts) {}

    Tensor weighted(const Tensor& values) const {
        const Tensor counted = where(counts, values, 0);
        return is_floating(shares.dtype()) ? counted * shares : counted;
    }

    Tensor losses(const Tensor& log_probabilities) const {
        return weighted(-widened(take_along(log_probabilities, classes.unsqueeze(1), {1}).squeeze(1)));
    }

    Tensor counts;
    Tensor classes;
    Tensor shares;
};

Layouts likelihood_layouts(const Signature& signature) {
    const Layout& scores = checked_logits(signature);
    const DType wide = compute_type(scores.dtype());
    if (signature.has_input(2)) expect_input(signature, 2, "weight", wide, scores.shape()[1]);
    return {loss_layout(signature, scores), Layout::contiguous(wide, {})};
}

void decompose_likelihood(const Call& call) {
    const Picks picks(input(call, 1), input(call, 2), call.attributes.integer("ignore_index"));
    const Tensor losses = picks.losses(input(call, 0));
    const std::string& reduction = call.attributes.text("reduction");
    const Tensor divisor = reduction == "mean" ? output(call, 1).copy_(sum(picks.shares)) : output(call, 1).fill_(1);
    output(call, 0).copy_(reduction == "none" ? losses : sum(losses) / divisor);
}

const Op& likelihood_op = define_op({
    .name = "nll_loss",
    .shape_rule = likelihood_layouts,
    .decompose = decompose_likelihood,
    .index_range = range_of_targets,
});

/// The weight, if there is one, has the wide type and gets no gradient.
Tensor fused_likelihood_loss(const Tensor& scores, const Tensor& labels, const Tensor& weight,
                             const CrossEntropyOptions& options) {
    const Arrays results = apply(likelihood_op, {scores, labels, weight},
                                 {{"reduction", name_of(options.reduction)},
                                  {"ignore_index", options.ignore_index},
                                  {"widens", autocast_up(scores.dtype()) != scores.dtype()}});
    return record(
        Tensor(results[0]), {.name = "nll_loss", .inputs = {scores}, .saved = {labels, weight, Tensor(results[1])}},
        [ignored = options.ignore_index](const Saved& saved, const Tensor& grad) {
            const Picks picks(saved[0], saved[1], ignored);
            // With every row ignored the divisor is 0, by which a second derivative would divide.
            const Tensor terms = picks.weighted(-widened(grad) / where(picks.counts, saved[2], 1));
            return Grads{spread_along(terms.unsqueeze(1), picks.classes.unsqueeze(1), saved.input_shape(0), {1})};
        });
}

/// Scores of shape `[C]` or `[N, C, ...]`, seen as one row for each sample.
class Samples {
public:
    Samples(const Tensor& scores, const Tensor& weight) : shape_(scores.shape()), dtype_(autocast_up(scores.dtype())) {
        if (!is_floating(dtype_) || shape_.empty())
            fail("the input must be floating, [C] or [N, C, ...], but is ", scores.array().layout());
        class_axis_ = shape_.size() == 1 ? 0 : 1;
        classes_ = shape_[class_axis_];
        shape_.erase(class_axis_);
        if (weight.defined() && weight.shape() != Shape(classes_))
            fail("the weight is ", weight.shape(), " for ", classes_, " classes");
    }

    std::int64_t classes() const { return classes_; }

    Tensor rows(const Tensor& scores) const {
        if (scores.dim() == 2) return scores;
        return internal::regrouped(scores.permute(moving_axis(scores.dim(), class_axis_, scores.dim() - 1)),
                                   {shape_.numel(), classes_});
    }

    Tensor labels(const Tensor& target) const {
        if (target.shape() != shape_)
            fail("the target is ", target.shape(), ", but the input needs class indices of shape ", shape_);
        const Tensor indices = target.dtype() == DType::u8 ? target.to(DType::i64) : as_index(target);
        return target.dim() == 1 ? indices : indices.flatten();
    }

    Tensor rounded(const Tensor& loss) const { return loss.to(dtype_); }
    Tensor shaped(const Tensor& losses) const { return rounded(losses.reshape(shape_)); }

    /// A mean divides by `total_weight`.
    Tensor reduced(const Tensor& losses, Reduction reduction, const Operand& total_weight) const {
        if (reduction == Reduction::none) return shaped(losses);
        return rounded(reduction == Reduction::sum ? sum(losses) : sum(losses) / total_weight);
    }

private:
    Shape shape_;
    DType dtype_;
    std::int64_t class_axis_ = 0;
    std::int64_t classes_ = 0;
};

Tensor likelihood_loss(const Samples& samples, const Tensor& log_probabilities, const Tensor& labels,
                       const CrossEntropyOptions& options) {
    const Tensor& weight = options.weight;
    const DType wide = compute_type(log_probabilities.dtype());
    const bool has_plain_weight =
        !weight.defined() || (compute_type(weight.dtype()) == wide && !needs_recording({weight}));
    if (options.label_smoothing == 0 && has_plain_weight && samples.classes() > 0) {
        const Tensor loss =
            fused_likelihood_loss(log_probabilities, labels, weight.defined() ? weight.to(wide) : weight, options);
        return options.reduction == Reduction::none ? samples.shaped(loss) : samples.rounded(loss);
    }
    const Picks picks(labels, weight, options.ignore_index);
    Tensor losses = picks.losses(log_probabilities);
    if (const double smoothing = options.label_smoothing; smoothing > 0) {
        const Tensor spread = sum(weight.defined() ? log_probabilities * weight : log_probabilities, 1);
        losses = (1 - smoothing) * losses - spread * (smoothing / static_cast<double>(samples.classes()));
    }
    return samples.reduced(where(picks.counts, losses, 0), options.reduction, sum(picks.shares));
}

Tensor soft_target_loss(const Samples& samples, const Tensor& logits, const Tensor& target,
                        const CrossEntropyOptions& options) {
    if (target.shape() != logits.shape()) {
        fail("a floating target holds probabilities, and needs the input's shape ", logits.shape(), ", but is ",
             target.array().layout(), "; class indices must be integers");
    }
    if (options.ignore_index >= 0)
        fail("ignore_index is ", options.ignore_index, ", but the target holds probabilities");
    Tensor shares = widened(samples.rows(target));
    if (const double smoothing = options.label_smoothing; smoothing > 0) {
        shares = shares * (1 - smoothing) + smoothing / static_cast<double>(samples.classes());
    }
    if (options.weight.defined()) shares = shares * options.weight;
    const Tensor losses = -sum(log_softmax(widened(samples.rows(logits)), 1) * shares, 1);
    return samples.reduced(losses, options.reduction, losses.numel());
}

}  // namespace

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options) {
    return named("cross_entropy", [&] {
        if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1))
            fail("label_smoothing must be in [0, 1], but is ", options.label_smoothing);
        const Samples samples(input, options.weight);
        if (is_floating(target.dtype())) return soft_target_loss(samples, input, target, options);
        const Tensor labels = samples.labels(target);
        const Tensor rows = samples.rows(input);
        if (options.weight.defined() || options.label_smoothing > 0) {
            return likelihood_loss(samples, log_softmax(widened(rows), 1), labels, options);
        }
        const bool widens = autocast_up(rows.dtype()) != rows.dtype();
        const Tensor loss = fused_cross_entropy(rows.strides()[1] == 1 ? rows : rows.contiguous(), labels.contiguous(),
                                                options.ignore_index, options.reduction, widens);
        return options.reduction == Reduction::none ? samples.shaped(loss) : loss;
    });
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const NLLLossOptions& options) {
    return named("nll_loss", [&] {
        const Samples samples(input, options.weight);
        return likelihood_loss(
            samples, samples.rows(input), samples.labels(target),
            {.weight = options.weight, .ignore_index = options.ignore_index, .reduction = options.reduction});
    });
}

}  // namespace tenon
