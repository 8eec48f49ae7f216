// Views, and the ops that rearrange elements.
#include "../table.hpp"

namespace tenon::check {
namespace {

Shape add_input(Sampler& s, const Shape& shape) {
    s.input("input", s.any_dtype(), shape);
    return shape;
}

/// Adds an input and its "dim", and returns the length of that axis.
std::int64_t add_axis(Sampler& s, const Shape& shape, const char* name = "input") {
    const std::int64_t axis = s.axis(shape);
    s.input(name, s.any_dtype(), shape);
    s.set("dim", s.spell(axis, shape));
    return shape[axis];
}

/// Few enough pieces to check each of them.
Shape short_shape(Sampler& s) {
    return s.sizes(s.between(1, 3), s.between(1, 40));
}

void sample_reshape(Sampler& s) {
    Shape shape = add_input(s, s.shape());
    if (shape.size() > 1 && s.chance(0.7)) {
        const std::int64_t axis = s.between(1, static_cast<std::int64_t>(shape.size()) - 1);
        shape[axis - 1] *= shape[axis];
        shape.erase(axis);
    }
    if (!shape.empty() && shape.back() % 2 == 0) {
        shape.back() /= 2;
        shape.push_back(2);
    }
    if (shape.numel() > 0 && !shape.empty() && s.chance(0.5)) shape[s.axis(shape)] = -1;
    s.set("shape", shape);
}

void sample_slice(Sampler& s) {
    const std::int64_t length = add_axis(s, s.shape(1));
    s.maybe("start", s.between(-length - 1, length / 2));
    s.maybe("end", s.between(-length / 2, length + 1));
    s.maybe("step", s.between(1, 3));
}

Outputs call_split(Arguments& a) {
    const Tensor input = a.has("input") ? a.input() : a.tensor("tensor");
    const char* name = "split_size_or_sections";
    if (a.raw(name).kind == Argument::Kind::list) return split(input, a.integers(name), a.integer("dim", 0));
    return split(input, a.integer(name), a.integer("dim", 0));
}

void sample_split(Sampler& s) {
    const std::int64_t length = add_axis(s, s.nonempty_shape(1), "tensor");
    const std::int64_t first = s.between(0, length);
    s.set("split_size_or_sections",
          s.chance(0.5) ? Argument(Shape{first, 0, length - first}) : Argument(s.between((length + 3) / 4, length)));
}

void sample_join(Sampler& s, bool is_cat) {
    Shape shape = s.shape(is_cat ? 1 : 0, 3);
    const std::int64_t axis = s.between(0, static_cast<std::int64_t>(shape.size()) - (is_cat ? 1 : 0));
    const std::int64_t length = is_cat ? shape[axis] : 0;
    std::vector<Argument> tensors;
    for (std::int64_t left = s.between(1, 4); left > 0; --left) {
        if (is_cat) shape[axis] = s.between(0, (length + 1) / 2 + 1);
        tensors.emplace_back(s.tensor(s.mostly(s.any_dtype()), shape));
    }
    s.input("tensors", tensors);
    s.set("dim", is_cat ? s.spell(axis, shape) : axis);
}

Outputs call_pad(Arguments& a) {
    const auto mode = static_cast<PadMode>(a.choice("mode", {"constant", "reflect", "replicate", "circular"}));
    return pad(a.input(), a.integers("pad"), {.mode = mode, .value = a.scalar("value", 0)});
}

void sample_pad(Sampler& s) {
    const bool copies = s.chance(0.6);
    const Shape shape = add_input(s, copies ? s.nonempty_shape(3, 3) : s.shape(1, 3));
    Shape amounts;
    for (std::int64_t axes = s.between(1, copies ? 2 : static_cast<std::int64_t>(shape.size())); axes > 0; --axes) {
        const std::int64_t length = shape[shape.size() - 1 - amounts.size() / 2];
        const std::int64_t most = copies ? std::min<std::int64_t>(3, length - 1) : 3;
        amounts.push_back(s.between(length > 4 ? -1 : 0, most));
        amounts.push_back(s.between(length > 4 ? -1 : 0, most));
    }
    s.set("pad", amounts);
    if (copies) s.set("mode", s.pick({"reflect", "replicate", "circular"}));
    if (!copies) s.maybe("value", s.number(s.any_dtype()));
}

void sample_triangle(Sampler& s) {
    add_input(s, s.shape(2));
    s.maybe("diagonal", s.between(-4, 4));
}

constexpr Row rows[] = {
    {"reshape", [](Arguments& a) -> Outputs { return reshape(a.input(), a.integers("shape")); }, sample_reshape},
    {"flatten",
     [](Arguments& a) -> Outputs { return flatten(a.input(), a.integer("start_dim", 0), a.integer("end_dim", -1)); },
     [](Sampler& s) {
         const Shape shape = add_input(s, s.shape(1));
         const std::int64_t last = s.axis(shape);
         s.maybe("start_dim", s.between(0, last));
         s.maybe("end_dim", s.spell(last, shape));
     }},
    {"transpose", [](Arguments& a) -> Outputs { return transpose(a.input(), a.integer("dim0"), a.integer("dim1")); },
     [](Sampler& s) {
         const Shape shape = add_input(s, s.shape(1));
         s.set("dim0", s.axis(shape));
         s.set("dim1", s.spell(s.axis(shape), shape));
     }},
    {"t", [](Arguments& a) -> Outputs { return a.input().t(); }, [](Sampler& s) { add_input(s, s.shape(2, 2)); }},
    {"permute", [](Arguments& a) -> Outputs { return permute(a.input(), a.integers("dims")); },
     [](Sampler& s) { s.set("dims", s.permutation(add_input(s, s.shape()).size())); }},
    {"squeeze", [](Arguments& a) -> Outputs { return squeeze(a.input(), a.integers("dim", {})); },
     [](Sampler& s) { s.maybe("dim", s.axes(add_input(s, s.shape(1)))); }},
    {"unsqueeze", [](Arguments& a) -> Outputs { return unsqueeze(a.input(), a.integer("dim")); },
     [](Sampler& s) {
         const auto rank = static_cast<std::int64_t>(add_input(s, s.shape()).size());
         s.set("dim", s.between(-rank - 1, rank));
     }},
    {"expand", [](Arguments& a) -> Outputs { return expand(a.input(), a.integers("size")); },
     [](Sampler& s) {
         const Shape shape = s.shape();
         add_input(s, s.broadcastable(shape));
         s.set("size", shape);
     }},
    {"select", [](Arguments& a) -> Outputs { return select(a.input(), a.integer("dim"), a.integer("index")); },
     [](Sampler& s) {
         const std::int64_t length = add_axis(s, s.nonempty_shape(1));
         s.set("index", s.between(-length, length - 1));
     }},
    {"slice",
     [](Arguments& a) -> Outputs {
         return slice(a.input(), a.integer("dim", 0), a.optional_integer("start"), a.optional_integer("end"),
                      a.integer("step", 1));
     },
     sample_slice},
    {"narrow",
     [](Arguments& a) -> Outputs {
         return narrow(a.input(), a.integer("dim"), a.integer("start"), a.integer("length"));
     },
     [](Sampler& s) {
         const std::int64_t length = add_axis(s, s.shape(1));
         const std::int64_t start = s.between(0, length / 2);
         s.set("start", start);
         s.set("length", s.between(0, length - start));
     }},
    {"split", call_split, sample_split},
    {"chunk", [](Arguments& a) -> Outputs { return chunk(a.input(), a.integer("chunks"), a.integer("dim", 0)); },
     [](Sampler& s) {
         add_axis(s, s.shape(1));
         s.set("chunks", s.between(1, 5));
     }},
    {"unbind", [](Arguments& a) -> Outputs { return unbind(a.input(), a.integer("dim", 0)); },
     [](Sampler& s) { add_axis(s, short_shape(s)); }},
    {"cat", [](Arguments& a) -> Outputs { return cat(a.tensors("tensors"), a.integer("dim", 0)); },
     [](Sampler& s) { sample_join(s, true); }, heavy},
    {"stack", [](Arguments& a) -> Outputs { return stack(a.tensors("tensors"), a.integer("dim", 0)); },
     [](Sampler& s) { sample_join(s, false); }},
    {"repeat", [](Arguments& a) -> Outputs { return repeat(a.input(), a.integers("repeats")); },
     [](Sampler& s) { s.set("repeats", s.sizes(add_input(s, s.shape(0, 3)).size() + s.between(0, 1), 6)); }},
    {"pad", call_pad, sample_pad},
    {"flip", [](Arguments& a) -> Outputs { return flip(a.input(), a.integers("dims")); },
     [](Sampler& s) { s.set("dims", s.axes(add_input(s, s.shape(1)))); }},
    {"tril", [](Arguments& a) -> Outputs { return tril(a.input(), a.integer("diagonal", 0)); }, sample_triangle},
    {"triu", [](Arguments& a) -> Outputs { return triu(a.input(), a.integer("diagonal", 0)); }, sample_triangle},
};

}  // namespace

List<Row> shape_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
