// Random tensors. Each takes one argument that PyTorch lacks, "seed", and must give the same draws on every backend.
// Also what distributions compute, which is not random.
#include <tenon/distributions.hpp>
#include <tenon/ops/channel_dropout.hpp>

#include "with_seed.hpp"

namespace tenon::check {
namespace {

Tensor call_rand(Arguments& a) {
    return rand(a.integers("size"), {.dtype = a.dtype()});
}

Tensor call_randn(Arguments& a) {
    return randn(a.integers("size"), {.dtype = a.dtype()});
}

Tensor call_rand_like(Arguments& a) {
    return rand_like(a.input());
}

Tensor call_randn_like(Arguments& a) {
    return randn_like(a.input());
}

Tensor call_uniform(Arguments& a) {
    return uniform(a.real("low"), a.real("high"), a.integers("size"), {.dtype = a.dtype()});
}

Tensor call_normal(Arguments& a) {
    return normal(a.real("mean"), a.real("std"), a.integers("size"), {.dtype = a.dtype()});
}

Tensor call_uniform_in_place(Arguments& a) {
    return a.target().uniform_(a.real("from", 0), a.real("to", 1));
}

Tensor call_normal_in_place(Arguments& a) {
    return a.target().normal_(a.real("mean", 0), a.real("std", 1));
}

Tensor call_randint(Arguments& a) {
    return randint(a.integer("low", 0), a.integer("high"), a.integers("size"), {.dtype = a.dtype()});
}

Tensor call_randperm(Arguments& a) {
    return randperm(a.integer("n"), {.dtype = a.dtype()});
}

Tensor call_bernoulli(Arguments& a) {
    return bernoulli(a.input());
}

Tensor call_multinomial(Arguments& a) {
    return multinomial(a.input(), a.integer("num_samples"), {.replacement = a.flag("replacement")});
}

using Dropout = Tensor (*)(const Tensor&, double, bool);

template <Dropout Function>
Tensor call_dropout(Arguments& a) {
    return Function(a.input(), a.real("p", 0.5), a.flag("training", true));
}

/// Without training, or at either end of `p`, dropout has one answer and needs no seed.
template <Dropout Function>
Outputs call_dropout_with_any_seed(Arguments& a) {
    return a.has("seed") ? with_seed<call_dropout<Function>>(a) : call_dropout<Function>(a);
}

void add_seed(Sampler& s) {
    s.set("seed", static_cast<std::int64_t>(s.bits()));
    s.maybe("counter", static_cast<std::int64_t>(s.bits() >> s.between(1, 62)));
}

void sample_size(Sampler& s) {
    add_seed(s);
    s.set("size", s.shape());
    s.set("dtype", name_of(s.floating()));
}

void sample_model(Sampler& s) {
    add_seed(s);
    s.set("input", s.tensor(s.floating(), s.shape(), {.writable = true}));
}

void add_parameters(Sampler& s, const char* first, const char* second) {
    s.set(first, s.real(-3, 0));
    s.set(second, s.real(0.5, 4));
}

void sample_multinomial(Sampler& s) {
    add_seed(s);
    const Shape shape = s.sizes(s.between(1, 2), s.between(1, s.by_size(30, 300, 300)));
    s.set("input", s.tensor(s.floating(), shape, {.low = 0.1, .high = 3, .specials = Specials::none}));
    s.set("num_samples", s.between(1, s.maybe("replacement", true) ? 20 : shape.back()));
}

/// `Rank` is the number of spatial axes, or 0 for the dropout of single elements.
template <int Rank>
void sample_dropout(Sampler& s) {
    add_seed(s);
    const Shape shape = Rank == 0 ? s.shape() : s.sizes(Rank + s.between(1, 2), s.by_size(60, 3000, 3000));
    s.input("input", s.floating(), shape, {.image = s.chance(0.5)});
    s.maybe("p", s.pick({0.1, 0.3, 0.9, 0.0, 1.0}));
}

Tensor call_gumbel_softmax(Arguments& a) {
    return gumbel_softmax(a.tensor("logits"), {a.real("tau", 1), a.flag("hard"), a.integer("dim", -1)});
}

/// The gradient of a hard draw is not its derivative, so finite differences do without one.
void sample_gumbel_softmax(Sampler& s) {
    add_seed(s);
    const Shape shape = s.shape(1, 3);
    s.input("logits", s.floating(), shape, {.specials = Specials::none});
    s.maybe("tau", s.real(0.5, 2));
    if (!s.is_smooth()) s.maybe("hard", true);
    s.maybe("dim", s.axis(shape));
}

/// The member of a family whose parameters are the list `name`.
template <class Family>
Family member(Arguments& a, const char* name) {
    const Tensors given = a.tensors(name);
    if constexpr (std::is_same_v<Family, distributions::Dirichlet>) {
        return Family(given.at(0), {.validate_args = false});  // so that the value may be any positive numbers
    } else if constexpr (std::is_same_v<Family, distributions::MultivariateNormal>) {
        // The second parameter is any matrix, from which the form is made.
        const Tensor factor = tril(given.at(1)), product = matmul(factor, factor.transpose(-2, -1));
        const int form = a.choice("form", {"covariance_matrix", "precision_matrix", "scale_tril"});
        return Family(given.at(0), {form == 0 ? product : Tensor(), form == 1 ? product : Tensor(),
                                    form == 2 ? factor : Tensor(), false});
    } else if constexpr (std::is_constructible_v<Family, Tensor, Tensor>) {
        return Family(given.at(0), given.at(1));
    } else {
        using distributions::ProbsOrLogits;
        return Family(a.flag("logits") ? ProbsOrLogits{.logits = given.at(0)} : ProbsOrLogits{.probs = given.at(0)});
    }
}

/// Of the member "p": `log_prob(value)`, the entropy, the divergence from "q", and the moments if it has any.
template <class Family>
Outputs facts(Arguments& a) {
    for (const char* name : {"q", "value", "logits"}) a.has(name);  // before any check can throw
    const Family p = member<Family>(a, "p"), q = member<Family>(a, "q");
    Tensors results{p.log_prob(a.tensor("value")), p.entropy(), kl_divergence(p, q)};
    if (!std::is_same_v<Family, distributions::Categorical>) results.insert(results.end(), {p.mean(), p.variance()});
    return results;
}

constexpr Fill within(double low, double high) {
    return {.low = low, .high = high, .specials = Specials::none};
}

/// Adds the parameters of a member, one for each of `fills`. All but the first may broadcast.
void add_member(Sampler& s, const char* name, const Shape& shape, std::initializer_list<Fill> fills) {
    std::vector<Argument> parameters;
    for (const Fill& fill : fills)
        parameters.emplace_back(s.tensor(s.floating(), parameters.empty() ? shape : s.broadcastable(shape), fill));
    s.input(name, parameters);
}

Shape add_members(Sampler& s, std::initializer_list<Fill> fills) {
    const Shape shape = s.sizes(s.between(1, 3), s.by_size(8, 200, 200));
    for (const char* name : {"p", "q"}) add_member(s, name, shape, fills);
    return shape;
}

void sample_positive_pair(Sampler& s) {
    s.input("value", s.floating(), add_members(s, {within(0.3, 6), within(0.3, 6)}), within(0.05, 0.95));
}

void sample_uniform(Sampler& s) {
    const Shape shape = s.sizes(s.between(0, 2), s.by_size(8, 200, 200));
    add_member(s, "p", shape, {within(-2, -1), within(1, 2)});
    add_member(s, "q", shape, {within(-4, -3), within(3, 4)});
    s.set("value", s.tensor(s.floating(), s.broadcastable(shape), within(-0.9, 0.9)));
}

Shape add_discrete(Sampler& s) {
    return add_members(s, {s.maybe("logits", true) ? within(-3, 3) : within(0.1, 0.9)});
}

void sample_categorical(Sampler& s) {
    const Shape shape = add_discrete(s);
    s.set("value", s.positions(shape.part(0, shape.size() - 1), shape.back()));
}

constexpr Row rows[] = {
    {"rand", with_seed<call_rand>, sample_size, seeded | heavy},
    {"randn", with_seed<call_randn>, sample_size, seeded},
    {"rand_like", with_seed<call_rand_like>, sample_model, seeded},
    {"randn_like", with_seed<call_randn_like>, sample_model, seeded},
    {"uniform", with_seed<call_uniform>,
     [](Sampler& s) {
         sample_size(s);
         add_parameters(s, "low", "high");
     },
     seeded},
    {"normal", with_seed<call_normal>,
     [](Sampler& s) {
         sample_size(s);
         add_parameters(s, "mean", "std");
     },
     seeded},
    {"uniform_", with_seed<call_uniform_in_place>,
     [](Sampler& s) {
         sample_model(s);
         add_parameters(s, "from", "to");
     },
     seeded},
    {"normal_", with_seed<call_normal_in_place>,
     [](Sampler& s) {
         sample_model(s);
         add_parameters(s, "mean", "std");
     },
     seeded},
    {"randint", with_seed<call_randint>,
     [](Sampler& s) {
         add_seed(s);
         s.maybe("low", -s.between(0, 1000));
         s.set("high", std::int64_t{3} << s.between(0, s.maybe("dtype", "i32") ? 28 : 60));
         s.set("size", s.shape());
     },
     seeded},
    {"randperm", with_seed<call_randperm>,
     [](Sampler& s) {
         add_seed(s);
         s.set("n", s.shape(1, 1)[0]);
     },
     seeded},
    {"bernoulli", with_seed<call_bernoulli>,
     [](Sampler& s) {
         add_seed(s);
         s.set("input", s.tensor(s.floating(), s.shape(), {.low = 0, .high = 1, .specials = Specials::none}));
     },
     seeded},
    {"multinomial", with_seed<call_multinomial>, sample_multinomial, seeded},
    {"gumbel_softmax", with_seed<call_gumbel_softmax>, sample_gumbel_softmax, seeded},
    {"Normal", facts<distributions::Normal>, sample_positive_pair, checks_values},
    {"Uniform", facts<distributions::Uniform>, sample_uniform, checks_values},
    {"Gamma", facts<distributions::Gamma>, sample_positive_pair, checks_values},
    {"Beta", facts<distributions::Beta>, sample_positive_pair, checks_values},
    {"Dirichlet", facts<distributions::Dirichlet>,
     [](Sampler& s) { s.input("value", s.floating(), add_members(s, {within(0.3, 6)}), within(0.05, 0.95)); },
     checks_values},
    {"MultivariateNormal", facts<distributions::MultivariateNormal>,
     [](Sampler& s) {
         const std::int64_t size = s.between(1, 3), batch = s.between(1, s.by_size(2, 50, 5000));
         const DType dtype = compute_type(s.floating());
         for (const char* name : {"p", "q"}) {
             const Shape matrices = s.chance(0.5) ? Shape(size, size) : Shape(batch, size, size);
             s.input(name, std::vector<Argument>{s.tensor(dtype, {batch, size}, within(-1, 1)),
                                                 s.tensor(dtype, matrices, within(1, 1.5))});
         }
         s.input("value", dtype, {batch, size}, within(-2, 2));
         s.set("form", s.pick({"covariance_matrix", "precision_matrix", "scale_tril"}));
     },
     checks_values},
    {"Bernoulli", facts<distributions::Bernoulli>,
     [](Sampler& s) { s.set("value", s.tensor(DType::boolean, add_discrete(s))); }, checks_values},
    {"Categorical", facts<distributions::Categorical>, sample_categorical, checks_values},
    {"dropout", call_dropout_with_any_seed<dropout>, sample_dropout<0>},
    {"dropout1d", call_dropout_with_any_seed<dropout1d>, sample_dropout<1>},
    {"dropout2d", call_dropout_with_any_seed<dropout2d>, sample_dropout<2>},
    {"dropout3d", call_dropout_with_any_seed<dropout3d>, sample_dropout<3>},
};

}  // namespace

List<Row> random_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
