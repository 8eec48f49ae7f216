// Rearrangements that are a few views and one copy.
#include "../table.hpp"

namespace tenon::check {
namespace {

/// Small enough to be repeated several times over.
Shape modest_shape(Sampler& s, std::int64_t least_rank, std::int64_t most_rank) {
    return s.sizes(s.between(least_rank, most_rank), s.between(1, s.by_size(12, 300, 3000)));
}

Shape numbers(Sampler& s, std::size_t count, std::int64_t low, std::int64_t high) {
    Shape all;
    while (all.size() < count) all.push_back(s.between(low, high));
    return all;
}

void sample_movedim(Sampler& s) {
    const Shape shape = s.shape(1);
    const std::int64_t count = s.between(1, std::ssize(shape));
    s.input("input", s.any_dtype(), shape);
    s.set("source", s.permutation(shape.size()).part(0, count));
    s.set("destination", s.permutation(shape.size()).part(0, count));
}

void sample_roll(Sampler& s) {
    const Shape shape = s.shape(1);
    const Axes dims = s.permutation(shape.size()).part(0, s.between(1, std::ssize(shape)));
    s.input("input", s.any_dtype(), shape);
    s.set("shifts", numbers(s, s.maybe("dims", dims) ? dims.size() : 1, -20, 20));
}

void sample_rot90(Sampler& s) {
    const Shape shape = s.shape(2);
    s.input("input", s.any_dtype(), shape);
    s.maybe("k", s.between(-5, 5));
    s.maybe("dims", s.permutation(shape.size()).part(0, 2));
}

Outputs call_repeat_interleave(Arguments& a) {
    if (a.raw("repeats").kind == Argument::Kind::tensor)
        return repeat_interleave(a.input(), a.tensor("repeats"), a.optional_integer("dim"));
    return repeat_interleave(a.input(), a.integer("repeats"), a.optional_integer("dim"));
}

void sample_repeat_interleave(Sampler& s) {
    const Shape shape = modest_shape(s, 1, 3);
    const std::int64_t axis = s.axis(shape), size = s.maybe("dim", s.spell(axis, shape)) ? shape[axis] : shape.numel();
    s.input("input", s.any_dtype(), shape);
    s.set("repeats", s.chance(0.5) ? Argument(s.between(0, 3)) : Argument(s.positions(size, 4, false, false)));
}

Outputs call_meshgrid(Arguments& a) {
    return meshgrid(a.tensors("tensors"), static_cast<GridIndexing>(a.choice("indexing", {"ij", "xy"})));
}

void sample_meshgrid(Sampler& s) {
    std::vector<Argument> vectors;
    for (const std::int64_t size : modest_shape(s, 1, 3)) vectors.emplace_back(s.tensor(s.any_dtype(), size));
    s.input("tensors", vectors);
    s.maybe("indexing", "xy");
}

void sample_diag(Sampler& s) {
    s.input("input", s.any_dtype(), s.chance(0.5) ? s.shape(2, 2) : Shape(s.between(0, s.by_size(5, 40, 200))));
    s.maybe("diagonal", s.between(-4, 4));
}

template <bool Spreads>
void sample_shuffle(Sampler& s) {
    Shape shape = modest_shape(s, 3, 5);
    const std::int64_t factor = s.between(1, 3);
    shape[Spreads ? -3 : -2] *= factor;
    shape[Spreads ? -3 : -1] *= factor;
    s.input("input", s.any_dtype(), shape, {.image = shape.size() == 4});
    s.set(Spreads ? "upscale_factor" : "downscale_factor", factor);
}

constexpr Row rows[] = {
    {"movedim",
     [](Arguments& a) -> Outputs { return movedim(a.input(), a.integers("source"), a.integers("destination")); },
     sample_movedim},
    {"roll", [](Arguments& a) -> Outputs { return roll(a.input(), a.integers("shifts"), a.integers("dims", {})); },
     sample_roll},
    {"rot90", [](Arguments& a) -> Outputs { return rot90(a.input(), a.integer("k", 1), a.integers("dims", {0, 1})); },
     sample_rot90},
    {"tile", [](Arguments& a) -> Outputs { return tile(a.input(), a.integers("dims")); },
     [](Sampler& s) {
         s.input("input", s.any_dtype(), modest_shape(s, 0, 3));
         s.set("dims", numbers(s, s.between(1, 3), 1, 3));
     }},
    {"repeat_interleave", call_repeat_interleave, sample_repeat_interleave},
    {"meshgrid", call_meshgrid, sample_meshgrid},
    {"diag", [](Arguments& a) -> Outputs { return diag(a.input(), a.integer("diagonal", 0)); }, sample_diag},
    {"pixel_shuffle", [](Arguments& a) -> Outputs { return pixel_shuffle(a.input(), a.integer("upscale_factor")); },
     sample_shuffle<true>},
    {"pixel_unshuffle",
     [](Arguments& a) -> Outputs { return pixel_unshuffle(a.input(), a.integer("downscale_factor")); },
     sample_shuffle<false>},
};

}  // namespace

List<Row> pattern_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
