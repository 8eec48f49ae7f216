// Matrix products.
#include <tenon/ops/quantized.hpp>

#include "../table.hpp"

namespace tenon::check {
namespace {

/// Rows, depth and columns: mostly near a cube, so that several tiles meet, and else as thin as they come.
Shape product_sizes(Sampler& s, std::int64_t batches) {
    if (s.size() == Sampler::Size::small) {
        Shape sizes{s.between(1, 7), s.between(1, 9), s.between(1, 7)};
        if (s.chance(0.12)) sizes[s.between(0, 2)] = 0;
        return sizes;
    }
    // A few rows and long weights, as in decoding.
    if (s.size() != Sampler::Size::small && batches == 1 && s.chance(0.2))
        return {s.between(1, s.pick({4, 16})), 8 * s.between(32, s.by_size(0, 50, 300)), s.between(64, 90)};
    // Few tiles with a long sum, which is split, or many with a short one, of which a block takes several.
    if (s.size() == Sampler::Size::large && s.chance(0.3)) {
        const std::int64_t unit = s.pick({1, 4});
        const auto whole = [&](std::int64_t size) { return size / unit * unit; };
        if (s.chance(0.5))
            return {whole(s.between(20, 70)), whole(s.between(2000, 6000) / batches), whole(s.between(20, 70))};
        return {s.between(500, 1100) / batches, s.pick({17, 24, 40}), s.pick({192, 256, 381, 520})};
    }
    if (s.chance(0.4)) {
        Shape sizes = s.sizes(3, s.by_size(0, 20'000, 400'000) / batches);
        if (s.size() == Sampler::Size::large && s.chance(0.4))
            sizes = {s.between(1, 20), s.between(1000, 5000), s.between(1, 20)};
        return sizes;
    }
    const std::int64_t most = s.by_size(0, 70, 270) / (batches > 1 ? 2 : 1);
    Shape sizes{s.between(most / 4, most), s.between(most / 4, most), s.between(most / 4, most)};
    if (s.chance(0.4)) {
        for (std::int64_t& size : sizes) size = (size + 7) / 8 * 8;
    }
    return sizes;
}

/// A matrix whose usual layout is, half of the time, transposed.
Array matrices(Sampler& s, DType dtype, Shape shape) {
    const std::size_t last = shape.size() - 1;
    if (shape.size() < 2 || s.chance(0.5)) return s.tensor(dtype, shape);
    std::swap(shape[last - 1], shape[last]);
    const Array stored = s.tensor(dtype, shape);
    Strides strides = stored.strides();
    std::swap(shape[last - 1], shape[last]);
    std::swap(strides[last - 1], strides[last]);
    return stored.view(shape, strides);
}

/// A few rows and long weights, as in decoding. Even one row is work enough for a special kernel.
void sample_decoding(Sampler& s) {
    s.keep_tidy();
    const std::int64_t depth = 8 * s.between(32, 140), columns = (1 << 16) / depth + s.between(6, 30);
    s.input("input", s.floating(), {s.between(1, s.pick({4, 16})), depth});
    const Array stored = s.tensor(s.floating(), {columns, depth});
    s.input("other", stored.view({depth, columns}, {stored.strides()[1], stored.strides()[0]}));
}

void sample_matmul(Sampler& s) {
    if (s.size() != Sampler::Size::small && s.chance(0.15)) return sample_decoding(s);
    const DType dtype = s.chance(0.15) ? s.numeric() : s.floating();
    const Shape batch = s.chance(0.5) ? Shape() : s.sizes(s.between(1, 2), s.between(2, 6));
    const Shape sizes = product_sizes(s, batch.numel());
    Shape left = s.broadcastable(batch);
    Shape right = s.broadcastable(batch);
    left.append(sizes.part(0, 2));
    right.append(sizes.part(1, 3));
    s.input("input", matrices(s, dtype, s.chance(0.1) ? Shape(sizes[1]) : left));
    s.input("other", matrices(s, dtype, s.chance(0.1) ? Shape(sizes[1]) : right));
}

void sample_linear(Sampler& s) {
    Shape shape = s.chance(0.7) ? Shape() : Shape(s.between(2, 3));
    const Shape sizes = product_sizes(s, shape.numel());
    shape.append(sizes.part(s.chance(0.1) ? 1 : 0, 2));
    s.input("input", s.floating(), shape);
    s.input("weight", s.floating(), {sizes[2], sizes[1]});
    if (s.chance(0.8)) s.input("bias", s.floating(), sizes[2]);
}

/// A few rows, as in decoding, or many, as in a prompt.
void sample_quantized_linear(Sampler& s) {
    if (s.chance(0.7)) s.keep_tidy();
    const std::int64_t rows = s.chance(0.5) ? s.between(1, 5) : s.between(1, s.by_size(2, 30, 70));
    const std::int64_t groups = s.between(1, s.by_size(1, 4, rows > 5 ? 6 : 70)),
                       outputs = s.between(1, s.by_size(5, 40, 70));
    const std::int64_t depth = groups * QuantizedMatrix::group_size - (s.chance(0.8) ? 0 : s.between(1, 31));
    const bool is_wide = s.chance(0.5);
    s.input("input", s.floating(), rows == 1 && s.chance(0.5) ? Shape(depth) : Shape(rows, depth),
            {.specials = Specials::nan});
    s.set("codes", is_wide ? s.tensor(DType::i8, {outputs, 32 * groups}, {.low = -128, .high = 127})
                           : s.tensor(DType::u8, {outputs, 16 * groups}, {.low = 0, .high = 255}));
    s.set("scales", s.tensor(DType::bf16, {outputs, groups}, {.low = -0.01, .high = 0.01, .specials = Specials::none}));
    if (s.chance(0.3)) s.input("bias", s.floating(), outputs);
}

std::int64_t side(Sampler& s) {
    return s.between(1, s.by_size(4, 12, 20));
}

/// Adds two factors under those names, and returns the shape of their product.
Shape add_factors(Sampler& s, const Shape& batch, const char* left, const char* right) {
    const Shape sizes = product_sizes(s, batch.numel());
    const auto batched = [&](std::int64_t rows, std::int64_t columns) {
        Shape shape = batch;
        shape.append(Shape{rows, columns});
        return shape;
    };
    s.input(left, matrices(s, s.floating(), batched(sizes[0], sizes[1])));
    s.input(right, matrices(s, s.floating(), batched(sizes[1], sizes[2])));
    return batched(sizes[0], sizes[2]);
}

void add_addend(Sampler& s, const Shape& product) {
    s.input("input", s.floating(), s.broadcastable(product));
    s.maybe("beta", s.pick({0.0, 0.5, -2.0}));
    s.maybe("alpha", s.real(-2, 2));
}

AddProductOptions scales(Arguments& a) {
    return {.beta = a.real("beta", 1), .alpha = a.real("alpha", 1)};
}

void sample_kron(Sampler& s) {
    for (const char* name : {"input", "other"}) s.input(name, s.numeric(), s.sizes(s.between(0, 3), 3 * side(s)));
}

void sample_cross(Sampler& s) {
    Shape shape = s.shape(1, 3);
    const std::int64_t axis = s.axis(shape);
    shape[axis] = 3;
    for (const char* name : {"input", "other"}) s.input(name, s.floating(), shape);
    s.set("dim", s.spell(axis, shape));
}

Outputs call_tensordot(Arguments& a) {
    if (!a.has("a_dims")) return tensordot(a.tensor("a"), a.tensor("b"), a.integer("dims", 2));
    return tensordot(a.tensor("a"), a.tensor("b"), a.integers("a_dims"), a.integers("b_dims"));
}

void sample_tensordot(Sampler& s) {
    const Shape left{side(s), side(s), side(s)};
    const std::int64_t count = s.between(1, 2);
    const Axes summed = s.permutation(3).part(0, count);
    Shape right = side(s);
    for (const std::int64_t axis : summed) right.push_back(left[axis]);
    s.input("a", s.floating(), left);
    s.input("b", s.floating(), right);
    s.set("a_dims", summed);
    s.set("b_dims", Axes{1, -1}.part(0, count));
}

Outputs call_einsum(Arguments& a) {
    if (a.raw("equation").kind != Argument::Kind::text) Arguments::reject("equation", "a string");
    return einsum(a.raw("equation").text, a.tensors("operands"));
}

/// Draws the letters of each operand, which may repeat, and keeps some of them.
void sample_einsum(Sampler& s) {
    const Shape sizes{side(s), side(s), side(s), side(s)};
    std::string equation;
    std::vector<Argument> operands;
    for (std::int64_t count = s.between(1, 3); count > 0; --count) {
        Shape shape;
        for (std::int64_t rank = s.between(1, 3); rank > 0; --rank) {
            equation += static_cast<char>('a' + s.between(0, 3));
            shape.push_back(sizes[equation.back() - 'a']);
        }
        operands.emplace_back(s.tensor(s.floating(), shape, {.specials = Specials::nan}));
        equation += count > 1 ? "," : "";
    }
    std::string kept = "->";
    for (const std::int64_t letter : s.permutation(4)) {
        const auto label = static_cast<char>('a' + letter);
        if (equation.find(label) != std::string::npos && s.chance(0.6)) kept += label;
    }
    s.set("equation", (s.chance(0.8) ? equation + kept : equation).c_str());
    s.input("operands", operands);
}

constexpr Row rows[] = {
    {"mm", [](Arguments& a) -> Outputs { return mm(a.input(), a.tensor("mat2")); },
     [](Sampler& s) { add_factors(s, {}, "input", "mat2"); }},
    {"bmm", [](Arguments& a) -> Outputs { return bmm(a.input(), a.tensor("mat2")); },
     [](Sampler& s) { add_factors(s, s.between(1, 4), "input", "mat2"); }},
    {"addmm", [](Arguments& a) -> Outputs { return addmm(a.input(), a.tensor("mat1"), a.tensor("mat2"), scales(a)); },
     [](Sampler& s) { add_addend(s, add_factors(s, {}, "mat1", "mat2")); }},
    {"baddbmm",
     [](Arguments& a) -> Outputs { return baddbmm(a.input(), a.tensor("batch1"), a.tensor("batch2"), scales(a)); },
     [](Sampler& s) { add_addend(s, add_factors(s, s.between(1, 4), "batch1", "batch2")); }},
    {"outer", [](Arguments& a) -> Outputs { return outer(a.input(), a.tensor("vec2")); },
     [](Sampler& s) {
         for (const char* name : {"input", "vec2"}) s.input(name, s.numeric(), 3 * side(s));
     }},
    {"kron", [](Arguments& a) -> Outputs { return kron(a.input(), a.tensor("other")); }, sample_kron},
    {"cross", [](Arguments& a) -> Outputs { return cross(a.input(), a.tensor("other"), a.integer("dim", -1)); },
     sample_cross},
    {"tensordot", call_tensordot, sample_tensordot},
    {"einsum", call_einsum, sample_einsum},
    {"matmul", [](Arguments& a) -> Outputs { return matmul(a.input(), a.tensor("other")); }, sample_matmul, layer},
    {"dot", [](Arguments& a) -> Outputs { return dot(a.input(), a.tensor(a.has("other") ? "other" : "tensor")); },
     [](Sampler& s) {
         const Shape shape = s.shape(1, 1);
         s.input("input", s.numeric(), shape);
         s.input("tensor", s.numeric(), shape);
     }},
    {"linear", [](Arguments& a) -> Outputs { return linear(a.input(), a.tensor("weight"), a.optional_tensor("bias")); },
     sample_linear, layer},
    {"quantized_linear",
     [](Arguments& a) -> Outputs {
         return quantized_linear(a.input(), {a.tensor("codes"), a.tensor("scales")}, a.optional_tensor("bias"));
     },
     sample_quantized_linear, layer},
};

}  // namespace

List<Row> product_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
