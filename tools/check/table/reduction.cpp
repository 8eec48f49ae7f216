// Reductions, and the other ops that work along an axis.
#include <cmath>

#include "../table.hpp"

namespace tenon::check {
namespace {

/// PyTorch's `dtype` converts the input first.
Tensor converted_input(Arguments& a) {
    return a.dtype() ? a.input().to(*a.dtype()) : a.input();
}

template <Tensor (*Function)(const Tensor&, const Axes&, Flag)>
Outputs reduction(Arguments& a) {
    return Function(a.input(), a.integers("dim", {}), a.flag("keepdim"));
}

template <Tensor (*Function)(const Tensor&, const Axes&, Flag)>
Outputs accumulation(Arguments& a) {
    const Tensor result = Function(converted_input(a), a.integers("dim", {}), a.flag("keepdim"));
    return result.to(a.dtype().value_or(result.dtype()));
}

template <Tensor (*Function)(const Tensor&, const Axes&, const VarianceOptions&)>
Outputs variance(Arguments& a) {
    const double correction = a.real("correction", a.flag("unbiased", true) ? 1 : 0);
    return Function(a.input(), a.integers("dim", {}), {.correction = correction, .keepdim = a.flag("keepdim")});
}

template <Tensor (*OfAll)(const Tensor&), ValuesAndIndices (*Along)(const Tensor&, Axis, Flag)>
Outputs extreme(Arguments& a) {
    if (!a.has("dim")) return OfAll(a.input());
    return Along(a.input(), a.integer("dim"), a.flag("keepdim"));
}

void add_reduced(Sampler& s, DType dtype, const Shape& shape, const Fill& fill = {}) {
    s.input("input", dtype, shape, fill);
    if (!shape.empty() && s.chance(0.8)) s.set("dim", s.axes(shape));
    s.maybe("keepdim", true);
}

/// Adds an input and its "dim", and returns the length of that axis.
std::int64_t add_axis(Sampler& s, DType dtype, const Shape& shape) {
    const std::int64_t axis = s.chance(0.4) ? static_cast<std::int64_t>(shape.size()) - 1 : s.axis(shape);
    s.input("input", dtype, shape);
    s.set("dim", s.spell(axis, shape));
    return shape[axis];
}

void any_elements(Sampler& s) {
    add_reduced(s, s.any_dtype(), s.shape());
}

void some_elements(Sampler& s) {
    add_reduced(s, s.numeric(), s.nonempty_shape());
}

void reals(Sampler& s) {
    add_reduced(s, s.floating(), s.shape());
}

/// Mostly true or mostly false, so that the answer hangs on a few elements.
void truths(Sampler& s) {
    const Shape shape = s.shape();
    const auto most = static_cast<double>(std::min<std::int64_t>(shape.numel(), 250));
    add_reduced(s, s.any_dtype(), shape,
                s.chance(0.5) ? Fill{.low = 0, .high = most + 1} : Fill{.low = -0.25, .high = 0.25});
}

/// Many factors stay in range, in any order, only if they are near 1.
void sample_prod(Sampler& s) {
    const Shape shape = s.shape();
    const double spread = std::min(0.5, 30.0 / static_cast<double>(shape.numel() + 1));
    const bool is_long = shape.numel() > 20 && is_floating(s.any_dtype());
    add_reduced(s, s.any_dtype(), shape, is_long ? Fill{.low = 1 - spread, .high = 1 + spread} : Fill{});
}

/// A large mean shows a variance that is taken as a difference of squares.
void sample_variance(Sampler& s) {
    const bool is_shifted = !s.is_smooth() && size_of(s.floating()) > 2 && s.chance(0.25);
    add_reduced(s, s.floating(), s.shape(), is_shifted ? Fill{.low = 298, .high = 302} : Fill{});
    s.maybe("correction", s.between(0, 2));
}

void sample_extreme(Sampler& s) {
    if (s.chance(0.3)) return s.input("input", s.any_dtype(), s.nonempty_shape());
    add_axis(s, s.any_dtype(), s.nonempty_shape(1));
    s.maybe("keepdim", true);
}

void sample_sort(Sampler& s) {
    add_axis(s, s.any_dtype(), s.shape(1, 3));
    s.maybe("descending", true);
}

void sample_softmax(Sampler& s) {
    add_axis(s, s.floating(), s.shape(1, 3));
}

Outputs call_norm(Arguments& a) {
    const double p = a.raw("p").text == "fro" ? 2 : a.real("p", 2);
    return norm(a.input(), p, a.integers("dim", {}), a.flag("keepdim"));
}

void sample_cumprod(Sampler& s) {
    const Shape shape = s.shape(1, 3);
    const std::int64_t axis = s.axis(shape);
    const double spread = std::min(0.5, 8.0 / static_cast<double>(shape[axis] + 1));
    const bool is_long = shape[axis] > 8 && is_floating(s.any_dtype());
    s.input("input", s.any_dtype(), shape, is_long ? Fill{.low = 1 - spread, .high = 1 + spread} : Fill{});
    s.set("dim", s.spell(axis, shape));
}

void along_any_axis(Sampler& s) {
    add_axis(s, s.any_dtype(), s.shape(1, 3));
}

Outputs call_cdist(Arguments& a) {
    const int mode = a.choice("compute_mode", {"use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist",
                                               "donot_use_mm_for_euclid_dist"});
    return cdist(a.tensor("x1"), a.tensor("x2"), a.real("p", 2), static_cast<CdistMode>(mode));
}

void sample_cdist(Sampler& s) {
    const Shape batch = s.sizes(s.between(0, 2), 3);
    const std::int64_t width = s.between(2, s.by_size(4, 9, 9));
    for (const char* name : {"x1", "x2"}) {
        Shape shape = s.broadcastable(batch);
        shape.append(Shape(s.between(0, s.by_size(4, 30, 30)), width));
        s.input(name, s.floating(), shape);
    }
    if (!s.maybe("p", s.pick({0.0, 1.0, 3.0, HUGE_VAL}))) s.maybe("compute_mode", "use_mm_for_euclid_dist");
}

constexpr Row rows[] = {
    {"sum", accumulation<sum>, any_elements, layer},
    {"prod", accumulation<prod>, sample_prod},
    {"mean", accumulation<mean>, reals},
    {"sum_to_size", [](Arguments& a) -> Outputs { return sum_to(a.input(), a.integers("size")); },
     [](Sampler& s) {
         const Shape shape = s.shape();
         s.input("input", s.floating(), shape);
         s.set("size", s.broadcastable(s.broadcastable(shape)));
     }},
    {"var", variance<var>, sample_variance},
    {"std", variance<stddev>, sample_variance},
    {"amax", reduction<amax>, some_elements, heavy},
    {"amin", reduction<amin>, some_elements},
    {"max", extreme<max, max>, sample_extreme},
    {"min", extreme<min, min>, sample_extreme},
    {"argmax", reduction<argmax>, some_elements, heavy},
    {"argmin", reduction<argmin>, some_elements},
    {"any", reduction<any>, truths},
    {"all", reduction<all>, truths},
    {"norm", call_norm,
     [](Sampler& s) {
         add_reduced(s, s.floating(), s.nonempty_shape());
         if (s.chance(0.8)) s.set("p", s.pick({1.0, 1.0, HUGE_VAL, -HUGE_VAL, 0.0, 3.0, 2.5}));
     }},
    {"logsumexp", reduction<logsumexp>, reals},
    {"cumsum",
     [](Arguments& a) -> Outputs {
         const Tensor result = cumsum(converted_input(a), a.integer("dim"));
         return result.to(a.dtype().value_or(result.dtype()));
     },
     along_any_axis, heavy},
    {"cumprod", [](Arguments& a) -> Outputs { return cumprod(a.input(), a.integer("dim")); }, sample_cumprod},
    {"cummax", [](Arguments& a) -> Outputs { return cummax(a.input(), a.integer("dim")); }, along_any_axis},
    {"cummin", [](Arguments& a) -> Outputs { return cummin(a.input(), a.integer("dim")); }, along_any_axis},
    {"logcumsumexp", [](Arguments& a) -> Outputs { return logcumsumexp(a.input(), a.integer("dim")); }, sample_softmax},
    {"cdist", call_cdist, sample_cdist},
    {"sort", [](Arguments& a) -> Outputs { return sort(a.input(), a.integer("dim", -1), a.flag("descending")); },
     sample_sort, heavy},
    {"argsort", [](Arguments& a) -> Outputs { return argsort(a.input(), a.integer("dim", -1), a.flag("descending")); },
     sample_sort},
    {"topk",
     [](Arguments& a) -> Outputs {
         return topk(a.input(), a.integer("k"), a.integer("dim", -1), a.flag("largest", true));
     },
     [](Sampler& s) {
         const std::int64_t size = add_axis(s, s.numeric(), s.shape(1));
         s.set("k", s.between(0, s.chance(0.5) ? size : std::min<std::int64_t>(size, 9)));
         s.maybe("largest", false);
     },
     heavy},
    {"softmax", [](Arguments& a) -> Outputs { return softmax(converted_input(a), a.integer("dim")); }, sample_softmax,
     heavy},
    {"log_softmax", [](Arguments& a) -> Outputs { return log_softmax(converted_input(a), a.integer("dim")); },
     sample_softmax, heavy},
};

}  // namespace

List<Row> reduction_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
