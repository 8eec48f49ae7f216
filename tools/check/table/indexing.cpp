// Reading and writing by index.
#include <charconv>

#include <tenon/ops/embedding.hpp>

#include "../table.hpp"
#include "testing/host_array.hpp"

namespace tenon::check {
namespace {

[[noreturn]] void reject_indices() {
    Arguments::reject("indices", R"(a list of integers, tensors, null, "..." and slices such as "1:-1:2")");
}

Slice parse_slice(std::string_view text) {
    std::optional<std::int64_t> parts[3];
    const char* next = text.data();
    const char* end = text.data() + text.size();
    for (std::optional<std::int64_t>& part : parts) {
        std::int64_t value = 0;
        const auto [stop, failure] = std::from_chars(next, end, value);
        if (failure == std::errc()) part = value;
        if (failure == std::errc()) next = stop;
        if (next != end && *next == ':' && &part != &parts[2]) ++next;
    }
    if (next != end || text.find(':') == std::string_view::npos) reject_indices();
    return Slice(parts[0], parts[1], parts[2].value_or(1));
}

std::vector<Index> indices_of(Arguments& a) {
    using enum Argument::Kind;
    if (a.raw("indices").kind != list) reject_indices();
    std::vector<Index> indices;
    for (const Argument& item : a.raw("indices").items) {
        switch (item.kind) {
            case none: indices.emplace_back(new_axis); break;
            case integer: indices.emplace_back(item.integer); break;
            case tensor: indices.emplace_back(a.at(text_of("indices/", indices.size()))); break;
            case text: indices.push_back(item.text == "..." ? Index(ellipsis) : Index(parse_slice(item.text))); break;
            default: reject_indices();
        }
    }
    return indices;
}

/// Sets "indices" to a mix of every kind of entry. The last axis is left whole.
void add_indices(Sampler& s, const Shape& shape) {
    std::vector<Argument> indices;
    const bool uses_mask = s.chance(0.25);
    const bool uses_positions = !uses_mask && s.chance(0.6);
    const Shape picked = s.sizes(s.between(1, 2), s.between(1, 6));
    bool has_mask = false;
    for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
        if (s.chance(0.1)) indices.emplace_back();
        if (uses_mask && !has_mask && s.chance(0.7)) {
            indices.emplace_back(s.tensor(DType::boolean, shape[axis]));
            has_mask = true;
        } else if (uses_positions && s.chance(0.6)) {
            indices.emplace_back(s.positions(s.broadcastable(picked), shape[axis], true));
        } else if (s.chance(0.3)) {
            indices.emplace_back(s.between(-shape[axis], shape[axis] - 1));
        } else {
            indices.emplace_back(s.pick({":", "::2", "-2:", "0:3", "-5::3"}));
        }
    }
    if (s.chance(0.3)) indices.emplace_back("...");
    s.set("indices", indices);
}

void sample_index_put(Sampler& s) {
    const Shape shape = s.nonempty_shape(2);
    const DType dtype = s.numeric();
    s.input("input", dtype, shape, {.writable = true});
    add_indices(s, shape);
    s.input("values", s.chance(0.2) ? s.number(dtype) : Argument(s.tensor(dtype, s.broadcastable(shape.back()))));
    s.maybe("accumulate", true);
}

/// Adds the input, "dim" and an "index" that may be shorter off that axis. Returns the index's shape.
Shape add_index(Sampler& s, DType dtype) {
    Shape shape = s.nonempty_shape(1);
    const std::int64_t axis = s.axis(shape);
    const std::int64_t length = shape[axis];
    s.input("input", dtype, shape);
    s.set("dim", s.spell(axis, shape));
    if (s.chance(0.3)) {
        for (std::int64_t& size : shape) size = s.between((size + 1) / 2, size);
    }
    shape[axis] = s.between(s.by_size(0, 1, 1), length + 3);
    s.set("index", s.positions(shape, length));
    return shape;
}

Outputs call_scatter(Arguments& a) {
    return scatter(a.input(), a.integer("dim"), a.tensor("index"), a.operand(a.has("value") ? "value" : "src"));
}

Outputs call_scatter_reduce(Arguments& a) {
    const auto kind = static_cast<ScatterReduction>(a.choice("reduce", {"sum", "prod", "mean", "amax", "amin"}));
    return scatter_reduce(a.input(), a.integer("dim"), a.tensor("index"), a.tensor("src"), kind,
                          {a.flag("include_self", true)});
}

/// A long product stays in range only if its factors are near 1.
void sample_scatter_reduce(Sampler& s) {
    const std::string kind = s.pick({"sum", "prod", "mean", "amax", "amin"});
    const Shape shape = add_index(s, s.numeric());
    const double spread = 8.0 / static_cast<double>(shape.numel() + 1);
    s.input("src", s.numeric(), shape,
            kind == "prod" && spread < 0.5 ? Fill{.low = 1 - spread, .high = 1 + spread} : Fill{});
    s.set("reduce", kind);
    s.maybe("include_self", false);
}

Outputs call_embedding(Arguments& a) {
    return embedding(
        a.input(), a.tensor("weight"),
        {a.optional_integer("padding_idx"), a.has("max_norm") ? std::optional(a.real("max_norm")) : std::nullopt,
         a.real("norm_type", 2), a.flag("scale_grad_by_freq")});
}

Outputs call_embedding_bag(Arguments& a) {
    return embedding_bag(
        a.input(), a.tensor("weight"),
        {a.optional_tensor("offsets"), static_cast<BagMode>(a.choice("mode", {"sum", "mean", "max"}, 1)),
         a.optional_tensor("per_sample_weights"), a.flag("include_last_offset"), a.optional_integer("padding_idx")});
}

void sample_embedding_bag(Sampler& s) {
    const std::int64_t count = s.between(1, s.by_size(6, 60, 9000)), bags = s.between(1, s.by_size(3, 20, 500));
    const std::int64_t longest = s.by_size(3, 8, 30);
    std::vector<double> offsets{0};
    while (std::ssize(offsets) <= bags) offsets.push_back(offsets.back() + static_cast<double>(s.between(0, longest)));
    const bool is_matrix = s.chance(0.3);
    const Shape shape =
        is_matrix ? Shape(bags, s.between(1, longest)) : Shape(static_cast<std::int64_t>(offsets.back()));
    s.set("input", s.positions(shape, count));
    s.input("weight", s.floating(), {count, s.between(1, s.by_size(4, 40, 130))});
    if (!is_matrix)
        s.set("offsets",
              differential::host_array(DType::i64, s.maybe("include_last_offset", true) ? bags + 1 : bags, offsets));
    const std::string mode = s.pick({"sum", "mean", "max"});
    s.set("mode", mode);
    if (mode == "sum" && s.chance(0.5)) s.input("per_sample_weights", s.floating(), shape);
    s.maybe("padding_idx", s.between(-count, count - 1));
}

/// The padding row's gradient is not its derivative, so finite differences do without one.
void sample_embedding(Sampler& s) {
    const std::int64_t count = s.between(1, s.by_size(6, 60, 900));
    const std::int64_t width = s.between(1, s.by_size(4, 40, 130));
    s.set("input", s.positions(s.sizes(s.between(0, 3), s.between(1, s.by_size(12, 100, 700))), count));
    s.input("weight", s.floating(), {count, width});
    if (!s.is_smooth()) s.maybe("padding_idx", s.between(-count, count - 1));
    if (!s.is_smooth() && s.chance(0.2)) s.set("scale_grad_by_freq", true);
}

/// Adds the input, "dim" and a vector "index". Returns the shape of the slices that it picks.
Shape add_slices(Sampler& s, DType dtype, bool may_be_negative = false) {
    Shape shape = s.nonempty_shape(1, 3);
    const std::int64_t axis = s.axis(shape), count = s.between(0, shape[axis] + 3);
    s.input("input", dtype, shape);
    s.set("dim", s.spell(axis, shape));
    s.set("index", s.positions(count, shape[axis], may_be_negative));
    shape[axis] = count;
    return shape;
}

template <Tensor (*Function)(const Tensor&, std::int64_t, const Tensor&, const Tensor&)>
Outputs with_slices(Arguments& a) {
    return Function(a.input(), a.integer("dim"), a.tensor("index"), a.tensor("source"));
}

void sample_take_along_dim(Sampler& s) {
    Shape shape = s.nonempty_shape(1);
    const std::int64_t axis = s.axis(shape),
                       length = s.maybe("dim", s.spell(axis, shape)) ? shape[axis] : shape.numel();
    s.input("input", s.any_dtype(), shape);
    for (std::int64_t& size : shape) size = s.chance(0.3) ? 1 : size;
    shape[axis] = s.between(1, 5);
    s.set("indices", s.positions(shape, length, true));
}

void sample_masked_scatter(Sampler& s) {
    const Shape shape = s.shape();
    s.input("input", s.any_dtype(), shape);
    s.set("mask", s.tensor(DType::boolean, s.broadcastable(shape)));
    s.input("source", s.any_dtype(), shape);
}

constexpr Row rows[] = {
    {"embedding", call_embedding, sample_embedding, heavy},
    {"embedding_bag", call_embedding_bag, sample_embedding_bag},
    {"index", [](Arguments& a) -> Outputs { return index(a.input(), indices_of(a)); },
     [](Sampler& s) {
         const Shape shape = s.nonempty_shape(2);
         s.input("input", s.any_dtype(), shape);
         add_indices(s, shape);
     }},
    {"index_put_",
     [](Arguments& a) -> Outputs {
         const Tensor target = a.target();
         index_put_(target, indices_of(a), a.operand("values"), a.flag("accumulate"));
         return target;
     },
     sample_index_put},
    {"index_select",
     [](Arguments& a) -> Outputs { return index_select(a.input(), a.integer("dim"), a.tensor("index")); },
     [](Sampler& s) {
         const Shape shape = s.nonempty_shape(1, 3);
         const std::int64_t axis = s.axis(shape);
         s.input("input", s.any_dtype(), shape);
         s.set("dim", s.spell(axis, shape));
         s.set("index", s.positions(s.chance(0.1) ? Shape() : Shape(s.between(0, shape[axis] + 3)), shape[axis]));
     },
     heavy},
    {"gather", [](Arguments& a) -> Outputs { return gather(a.input(), a.integer("dim"), a.tensor("index")); },
     [](Sampler& s) { add_index(s, s.any_dtype()); }, heavy},
    {"scatter", call_scatter,
     [](Sampler& s) {
         const Shape shape = add_index(s, s.any_dtype());
         s.chance(0.2) ? s.set("value", s.number(s.any_dtype())) : s.input("src", s.any_dtype(), shape);
     },
     heavy},
    {"scatter_add",
     [](Arguments& a) -> Outputs {
         return scatter_add(a.input(), a.integer("dim"), a.tensor("index"), a.tensor("src"));
     },
     [](Sampler& s) { s.input("src", s.numeric(), add_index(s, s.numeric())); }, heavy},
    {"scatter_reduce", call_scatter_reduce, sample_scatter_reduce},
    {"masked_fill",
     [](Arguments& a) -> Outputs { return masked_fill(a.input(), a.tensor("mask"), a.operand("value")); },
     [](Sampler& s) {
         const Shape shape = s.shape();
         s.input("input", s.any_dtype(), shape);
         s.set("mask", s.tensor(DType::boolean, s.broadcastable(shape)));
         s.input("value", s.chance(0.7) ? s.number(s.any_dtype()) : Argument(s.tensor(s.any_dtype(), {})));
     }},
    {"masked_scatter",
     [](Arguments& a) -> Outputs { return masked_scatter(a.input(), a.tensor("mask"), a.tensor("source")); },
     sample_masked_scatter},
    {"index_add", with_slices<index_add>,
     [](Sampler& s) { s.input("source", s.numeric(), add_slices(s, s.numeric())); }},
    {"index_copy", with_slices<index_copy>,
     [](Sampler& s) { s.input("source", s.any_dtype(), add_slices(s, s.any_dtype())); }},
    {"index_fill",
     [](Arguments& a) -> Outputs {
         return index_fill(a.input(), a.integer("dim"), a.tensor("index"), a.operand("value"));
     },
     [](Sampler& s) {
         add_slices(s, s.any_dtype(), true);
         s.input("value", s.chance(0.7) ? s.number(s.any_dtype()) : Argument(s.tensor(s.any_dtype(), {})));
     }},
    {"take_along_dim",
     [](Arguments& a) -> Outputs { return take_along_dim(a.input(), a.tensor("indices"), a.optional_integer("dim")); },
     sample_take_along_dim},
    {"nonzero", [](Arguments& a) -> Outputs { return nonzero(a.input()); },
     [](Sampler& s) { s.set("input", s.tensor(s.chance(0.5) ? DType::boolean : s.any_dtype(), s.shape())); }},
};

}  // namespace

List<Row> indexing_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
