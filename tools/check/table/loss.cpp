// Losses.
#include "../table.hpp"

namespace tenon::check {
namespace {

constexpr Fill weights{.low = 0.2, .high = 2, .specials = Specials::none};
constexpr Fill probabilities{.low = 0.01, .high = 0.99, .specials = Specials::none};

Reduction reduction(Arguments& a) {
    return static_cast<Reduction>(a.choice("reduction", {"none", "sum", "mean"}, 2));
}

void add_reduction(Sampler& s) {
    if (s.chance(0.75)) s.set("reduction", s.pick({"none", "sum", "mean"}));
}

/// Adds scores and their classes or, if `is_soft`, probabilities. Only the plainest form reaches a fused kernel.
void add_classes(Sampler& s, bool is_plain, bool is_soft) {
    const Shape shape =
        is_plain ? s.nonempty_shape(2, 2) : s.sizes(s.between(1, 4), s.between(2, s.by_size(60, 2000, 9000)));
    const std::size_t axis = shape.size() > 1 ? 1 : 0;
    s.input("input", s.floating(), shape);
    if (is_soft) {
        s.input("target", s.floating(), shape, probabilities);
    } else {
        Shape samples = shape;
        samples.erase(axis);
        s.set("target", s.positions(samples, shape[axis]));
        s.maybe("ignore_index", s.between(0, std::min<std::int64_t>(shape[axis] - 1, 3)));
    }
    if (!is_plain) s.maybe("weight", s.tensor(s.floating(), shape[axis], weights));
    add_reduction(s);
}

Outputs call_cross_entropy(Arguments& a) {
    return cross_entropy(a.input(), a.tensor("target"),
                         {.weight = a.optional_tensor("weight"),
                          .ignore_index = a.integer("ignore_index", -100),
                          .reduction = reduction(a),
                          .label_smoothing = a.real("label_smoothing", 0)});
}

void sample_cross_entropy(Sampler& s) {
    const bool is_plain = s.chance(0.6);
    add_classes(s, is_plain, !is_plain && s.chance(0.4));
    if (!is_plain) s.maybe("label_smoothing", s.real(0, 1));
}

Outputs call_nll(Arguments& a) {
    return nll_loss(a.input(), a.tensor("target"),
                    {.weight = a.optional_tensor("weight"),
                     .ignore_index = a.integer("ignore_index", -100),
                     .reduction = reduction(a)});
}

Shape add_pair(Sampler& s, const Fill& input = {}, const Fill& target = {}) {
    const Shape shape = s.shape();
    s.input("input", s.floating(), shape, input);
    s.input("target", s.floating(), shape, target);
    add_reduction(s);
    return shape;
}

void sample_pair(Sampler& s) {
    add_pair(s);
}

Outputs call_with_logits(Arguments& a) {
    return binary_cross_entropy_with_logits(a.input(), a.tensor("target"),
                                            {.weight = a.optional_tensor("weight"),
                                             .reduction = reduction(a),
                                             .pos_weight = a.optional_tensor("pos_weight")});
}

Outputs call_kl_div(Arguments& a) {
    const auto kind = static_cast<KLDivReduction>(a.choice("reduction", {"none", "sum", "mean", "batchmean"}, 2));
    return kl_div(a.input(), a.tensor("target"), {.reduction = kind, .log_target = a.flag("log_target")});
}

void sample_kl_div(Sampler& s) {
    const Shape shape = s.shape();
    s.input("input", s.floating(), shape);
    s.input("target", s.floating(), shape, s.maybe("log_target", true) ? Fill{} : probabilities);
    s.maybe("reduction", s.pick({"none", "sum", "batchmean"}));
}

Outputs call_cosine_similarity(Arguments& a) {
    return cosine_similarity(a.tensor("x1"), a.tensor("x2"), a.integer("dim", 1), a.real("eps", 1e-8));
}

/// Vectors of one element have cosines of 1 or -1 and no gradient, which says nothing.
Shape some_vectors(Sampler& s) {
    return {s.between(1, s.by_size(4, 30, 200)), s.between(2, s.by_size(5, 60, 300))};
}

void sample_cosine_similarity(Sampler& s) {
    const Shape shape = some_vectors(s);
    s.input("x1", s.floating(), shape);
    s.input("x2", s.floating(), s.chance(0.3) ? shape.part(1, 2) : shape);
    s.maybe("dim", -1);
}

Outputs call_cosine_embedding(Arguments& a) {
    return cosine_embedding_loss(a.tensor("input1"), a.tensor("input2"), a.tensor("target"),
                                 {.margin = a.real("margin", 0), .reduction = reduction(a)});
}

void sample_cosine_embedding(Sampler& s) {
    const Shape shape = some_vectors(s);
    for (const char* name : {"input1", "input2"}) s.input(name, s.floating(), shape);
    s.set("target", s.tensor(DType::i64, shape[0], {.low = -1, .high = 1}));
    s.maybe("margin", s.real(-0.5, 0.5));
    add_reduction(s);
}

Outputs call_triplet(Arguments& a) {
    return triplet_margin_loss(a.tensor("anchor"), a.tensor("positive"), a.tensor("negative"),
                               {.margin = a.real("margin", 1),
                                .p = a.real("p", 2),
                                .eps = a.real("eps", 1e-6),
                                .swap = a.flag("swap"),
                                .reduction = reduction(a)});
}

void sample_triplet(Sampler& s) {
    const Shape shape = some_vectors(s);
    for (const char* name : {"anchor", "positive", "negative"}) s.input(name, s.floating(), shape);
    s.maybe("margin", s.real(0.1, 3));
    s.maybe("p", 1.0);
    s.maybe("swap", true);
    add_reduction(s);
}

Outputs call_ctc(Arguments& a) {
    return ctc_loss(a.tensor("log_probs"), a.tensor("targets"), a.tensor("input_lengths"), a.tensor("target_lengths"),
                    {a.integer("blank", 0), reduction(a), a.flag("zero_infinity")});
}

void sample_ctc(Sampler& s) {
    const std::int64_t steps = s.between(2, s.by_size(7, 20, 20)), count = s.between(1, 4), classes = s.between(3, 6);
    const std::int64_t width = s.between(1, steps / 2);
    const auto integers = [&](const Shape& shape, std::int64_t least, std::int64_t most) {
        return s.tensor(s.pick({DType::i64, DType::i32}), shape,
                        {.low = static_cast<double>(least) - 0.25, .high = static_cast<double>(most) + 0.25});
    };
    s.input("log_probs", s.floating(), {steps, count, classes}, {.low = -4, .high = 0, .specials = Specials::none});
    const std::int64_t first = s.maybe("blank", classes - 1) ? 0 : 1;
    const bool is_padded = s.chance(0.7);
    s.set("targets", integers(is_padded ? Shape(count, width) : Shape(count * width), first, first + classes - 2));
    s.set("input_lengths", integers(count, s.maybe("zero_infinity", true) ? 0 : 2 * width - 1, steps));
    s.set("target_lengths", integers(count, is_padded ? 0 : width, width));
    add_reduction(s);
}

constexpr Row rows[] = {
    {"cross_entropy", call_cross_entropy, sample_cross_entropy, layer},
    {"nll_loss", call_nll, [](Sampler& s) { add_classes(s, false, false); }},
    {"mse_loss", [](Arguments& a) -> Outputs { return mse_loss(a.input(), a.tensor("target"), {reduction(a)}); },
     sample_pair},
    {"l1_loss", [](Arguments& a) -> Outputs { return l1_loss(a.input(), a.tensor("target"), {reduction(a)}); },
     sample_pair},
    {"huber_loss",
     [](Arguments& a) -> Outputs {
         return huber_loss(a.input(), a.tensor("target"), {.reduction = reduction(a), .delta = a.real("delta", 1)});
     },
     [](Sampler& s) {
         add_pair(s);
         s.maybe("delta", s.real(0.2, 3));
     }},
    {"smooth_l1_loss",
     [](Arguments& a) -> Outputs {
         return smooth_l1_loss(a.input(), a.tensor("target"), {.reduction = reduction(a), .beta = a.real("beta", 1)});
     },
     [](Sampler& s) {
         add_pair(s);
         s.maybe("beta", s.pick({0.0, 0.3, 2.5}));
     }},
    {"kl_div", call_kl_div, sample_kl_div},
    {"ctc_loss", call_ctc, sample_ctc, once_differentiable | checks_values},
    {"cosine_similarity", call_cosine_similarity, sample_cosine_similarity},
    {"cosine_embedding_loss", call_cosine_embedding, sample_cosine_embedding},
    {"triplet_margin_loss", call_triplet, sample_triplet},
    {"binary_cross_entropy",
     [](Arguments& a) -> Outputs {
         return binary_cross_entropy(a.input(), a.tensor("target"),
                                     {.weight = a.optional_tensor("weight"), .reduction = reduction(a)});
     },
     [](Sampler& s) {
         const Shape shape = add_pair(s, probabilities, probabilities);
         s.maybe("weight", s.tensor(s.floating(), s.broadcastable(shape), weights));
     }},
    {"binary_cross_entropy_with_logits", call_with_logits,
     [](Sampler& s) {
         const Shape shape = add_pair(s, {}, probabilities);
         s.maybe("weight", s.tensor(s.floating(), s.broadcastable(shape), weights));
         s.maybe("pos_weight", s.tensor(s.floating(), s.broadcastable(shape), weights));
     }},
};

}  // namespace

List<Row> loss_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
