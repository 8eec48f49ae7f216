// Searching, counting and order statistics.
#include "../table.hpp"

namespace tenon::check {
namespace {

/// The rows need not ascend for every backend to take the same turns in them.
void sample_searchsorted(Sampler& s) {
    Shape shape = s.shape(1, 3);
    s.set("sorted_sequence", s.tensor(s.numeric(), shape));
    shape.back() = s.between(1, 6);
    s.set("input", s.tensor(s.numeric(), shape.size() == 1 ? s.shape() : shape));
    s.maybe("right", true);
}

void sample_bucketize(Sampler& s) {
    s.set("input", s.tensor(s.numeric(), s.shape()));
    s.set("boundaries", s.tensor(s.numeric(), s.between(0, 9)));
    s.maybe("right", true);
}

Outputs call_bincount(Arguments& a) {
    return bincount(a.input(), {.weights = a.optional_tensor("weights"), .minlength = a.integer("minlength", 0)});
}

void sample_bincount(Sampler& s) {
    const Shape shape = s.shape(1, 1);
    s.set("input", s.positions(shape, s.between(1, 40), false, false));
    s.maybe("weights", s.tensor(s.floating(), shape));
    s.maybe("minlength", s.between(0, 50));
}

template <UniqueValues (*Function)(const Tensor&, const UniqueOptions&)>
Outputs distinct(Arguments& a) {
    const auto [values, inverse, counts] =
        Function(a.input(), {.return_inverse = a.flag("return_inverse"), .return_counts = a.flag("return_counts")});
    Tensors results{values, inverse, counts};
    std::erase_if(results, [](const Tensor& each) { return !each.defined(); });
    return results;
}

void sample_unique(Sampler& s) {
    s.set("input", s.tensor(s.any_dtype(), s.shape()));
    s.maybe("return_inverse", true);
    s.maybe("return_counts", true);
}

/// Returns the size of the axis that is ranked.
std::int64_t add_ranked(Sampler& s, DType dtype, bool needs_axis) {
    const Shape shape = s.nonempty_shape(1, 3);
    const std::int64_t axis = s.axis(shape);
    s.input("input", dtype, shape);
    if (!needs_axis && s.chance(0.3)) return shape.numel();
    s.set("dim", s.spell(axis, shape));
    s.maybe("keepdim", true);
    return shape[axis];
}

Outputs call_median(Arguments& a) {
    if (!a.has("dim")) return median(a.input());
    return median(a.input(), a.integer("dim"), a.flag("keepdim"));
}

Outputs call_quantile(Arguments& a) {
    const int choice = a.choice("interpolation", {"linear", "lower", "higher", "nearest", "midpoint"});
    const QuantileOptions options{a.optional_integer("dim"), a.flag("keepdim"), static_cast<Interpolation>(choice)};
    if (a.raw("q").kind == Argument::Kind::tensor) return quantile(a.input(), a.tensor("q"), options);
    return quantile(a.input(), a.real("q"), options);
}

void sample_quantile(Sampler& s) {
    add_ranked(s, s.floating(), false);
    const Fill shares{.low = 0, .high = 1, .specials = Specials::none};
    s.set("q", s.chance(0.7) ? Argument(s.real(0, 1)) : Argument(s.tensor(s.floating(), s.between(1, 3), shares)));
    s.maybe("interpolation", s.pick({"lower", "higher", "nearest", "midpoint"}));
}

constexpr Row rows[] = {
    {"searchsorted",
     [](Arguments& a) -> Outputs { return searchsorted(a.tensor("sorted_sequence"), a.input(), {a.flag("right")}); },
     sample_searchsorted},
    {"bucketize",
     [](Arguments& a) -> Outputs { return bucketize(a.input(), a.tensor("boundaries"), {a.flag("right")}); },
     sample_bucketize},
    {"count_nonzero", [](Arguments& a) -> Outputs { return count_nonzero(a.input(), a.integers("dim", {})); },
     [](Sampler& s) {
         const Shape shape = s.shape(1);
         s.set("input", s.tensor(s.any_dtype(), shape));
         s.maybe("dim", s.axes(shape));
     }},
    {"bincount", call_bincount, sample_bincount},
    {"histc",
     [](Arguments& a) -> Outputs {
         return histc(a.input(), a.integer("bins", 100), a.real("min", 0), a.real("max", 0));
     },
     [](Sampler& s) {
         // No ties, since those lie on the edges of bins, where rounding may choose either side.
         const bool has_range = s.maybe("min", s.real(-3, 0));
         if (has_range) s.set("max", s.real(0.5, 3));
         s.set("input", s.tensor(s.floating(), s.shape(),
                                 {.low = -3, .high = 3, .specials = has_range ? Specials::all : Specials::none}));
         s.maybe("bins", s.between(1, 20));
     }},
    {"unique", distinct<unique>, sample_unique},
    {"unique_consecutive", distinct<unique_consecutive>, sample_unique},
    {"kthvalue",
     [](Arguments& a) -> Outputs {
         return kthvalue(a.input(), a.integer("k"), a.integer("dim", -1), a.flag("keepdim"));
     },
     [](Sampler& s) { s.set("k", s.between(1, add_ranked(s, s.numeric(), true))); }},
    {"median", call_median, [](Sampler& s) { add_ranked(s, s.numeric(), false); }},
    {"quantile", call_quantile, sample_quantile},
};

}  // namespace

List<Row> statistics_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
