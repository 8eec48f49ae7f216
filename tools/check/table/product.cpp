// Matrix products.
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

void sample_matmul(Sampler& s) {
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

constexpr Row rows[] = {
    {"matmul", [](Arguments& a) -> Outputs { return matmul(a.input(), a.tensor("other")); }, sample_matmul, layer},
    {"dot", [](Arguments& a) -> Outputs { return dot(a.input(), a.tensor(a.has("other") ? "other" : "tensor")); },
     [](Sampler& s) {
         const Shape shape = s.shape(1, 1);
         s.input("input", s.numeric(), shape);
         s.input("tensor", s.numeric(), shape);
     }},
    {"linear", [](Arguments& a) -> Outputs { return linear(a.input(), a.tensor("weight"), a.optional_tensor("bias")); },
     sample_linear, layer},
};

}  // namespace

List<Row> product_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
