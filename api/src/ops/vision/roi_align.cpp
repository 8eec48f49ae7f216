// Pooling boxes to one size. Each bin is a weighted sum of pixels, so the op is a product with a sparse matrix, which
// has an entry for each of the four pixels of each sample, and its gradient is the product with the transpose.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "ops/along_axis.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// A matrix of `rows` rows, to whose row `to[i]` has been added `weights[i]` times the row `from[i]` of `source`.
Tensor mix_rows(const Tensor& source, const Tensor& from, const Tensor& to, const Tensor& weights, std::int64_t rows) {
    const std::int64_t width = source.size(1), entries = from.numel();
    const Tensor result = zeros({rows, width}, {.dtype = source.dtype(), .device = source.device()});
    // All terms together would be many times larger than the result.
    const std::int64_t at_once = (source.device().is_cpu() ? 1 << 18 : 1 << 24) / std::max<std::int64_t>(width, 1) + 1;
    for (std::int64_t start = 0; start < entries; start += at_once) {
        const auto part = [&](const Tensor& all) { return all.slice(0, start, start + at_once); };
        const Tensor terms = index_select(source.detach(), 0, part(from)).mul_(part(weights).unsqueeze(1));
        write_along(result, slice_index(part(to), terms.shape(), 0), terms, {0}, true);
    }
    return record(result, {.name = "roi_align", .inputs = {source}, .saved = {from, to, weights}},
                  [](const Saved& saved, const Tensor& grad) {
                      return Grads{mix_rows(grad, saved[1], saved[0], saved[2], saved.input_shape(0)[0])};
                  });
}

/// The boxes along one axis of the image. Each tensor has an element for each box.
class Side {
public:
    Side(const Tensor& low, const Tensor& high, std::int64_t bins, const RoIAlignOptions& options) : bins_(bins) {
        const double shift = options.aligned ? 0.5 : 0;
        start_ = low * options.spatial_scale - shift;
        const Tensor length = (high * options.spatial_scale - shift) - start_;
        bin_ = (options.aligned ? length : maximum(length, 1)) / bins;
        samples_ = options.sampling_ratio > 0 ? full_like(bin_, options.sampling_ratio) : maximum(ceil(bin_), 0);
    }

    /// How many a bin has along this axis.
    const Tensor& samples() const { return samples_; }

    /// For each `box`, the two pixels around its sample of that `number` in every bin, and their weights in the bin's
    /// mean: `[boxes, 2, bins]`.
    std::pair<Tensor, Tensor> taps(const Tensor& box, const Tensor& number, std::int64_t pixels) const {
        const auto own = [&](const Tensor& each) { return index_select(each, 0, box).unsqueeze(1); };
        const auto formula = [](Value start, Value bin, Value count, Value which, Value sample, Value size) {
            const Value x = start + which * bin + (sample + 0.5) * bin / count;
            const Value is_inside = (x >= -1) & (x <= size);
            const Value place = where(is_inside, minimum(maximum(x, 0), size - 1), 0), low = floor(place);
            return Values{low.as(DType::i64), minimum(low + 1, size - 1).as(DType::i64),
                          where(is_inside, (1 - (place - low)) / count, 0), (place - low) / count};
        };
        const Arrays found =
            map_elements(bin_.dtype(),
                         {own(start_), own(bin_), own(samples_), arange(bins_, {.device = box.device()}),
                          number.unsqueeze(1), Array::immediate(pixels)},
                         formula);
        return {stack({Tensor(found[0]), Tensor(found[1])}, 1), stack({Tensor(found[2]), Tensor(found[3])}, 1)};
    }

private:
    std::int64_t bins_;
    Tensor start_;
    Tensor bin_;
    Tensor samples_;
};

/// `boxes` are five columns in the dtype of the arithmetic.
Tensor pooled(const Tensor& input, const Tensors& boxes, std::int64_t rows, std::int64_t columns,
              const RoIAlignOptions& options) {
    const std::int64_t count = boxes[0].numel(), channels = input.size(1), height = input.size(2),
                       width = input.size(3);
    const TensorOptions here{.device = input.device()};
    const Side across(boxes[1], boxes[3], columns, options), down(boxes[2], boxes[4], rows, options);

    // The samples of one bin of each box, box after box.
    const bool is_fixed = options.sampling_ratio > 0;
    if (!is_fixed && !all(down.samples() * across.samples() < INT32_MAX).item<bool>())
        fail("a box is not finite, or far too large");
    const Tensor in_row = across.samples().to(DType::i64), in_bin = down.samples().to(DType::i64) * in_row;
    const Tensor box = is_fixed
                           ? repeat_interleave(arange(count, here), Shape::filled(2, options.sampling_ratio).numel())
                           : repeat_interleave(arange(count, here), in_bin);
    const auto own = [&](const Tensor& each) { return index_select(each, 0, box); };
    const Tensor number = arange(box.numel(), here) - own(cumsum(in_bin, 0) - in_bin);
    const auto [y, y_weight] = down.taps(box, floor_divide(number, own(in_row)), height);
    const auto [x, x_weight] = across.taps(box, remainder(number, own(in_row)), width);

    // The entries, as [samples, 2, 2, rows, columns]. Looking an image's number up reports a bad one.
    const Shape as_y{box.numel(), 2, 1, rows, 1}, as_x{box.numel(), 1, 2, 1, columns}, as_box{box.numel(), 1, 1, 1, 1};
    const Tensor image = own(index_select(arange(input.size(0), here), 0, boxes[0].to(DType::i64)));
    const Tensor from = (image.reshape(as_box) * height + y.reshape(as_y)) * width + x.reshape(as_x);
    const Tensor to = box.reshape(as_box) * (rows * columns) + arange(rows * columns, here).reshape({rows, columns});
    const Tensor weights = y_weight.reshape(as_y) * x_weight.reshape(as_x);

    const auto flat = [&](const Tensor& each) { return regrouped(each.expand(from.shape()), from.numel()); };
    const Tensor pixels = regrouped(widened(input).permute({0, 2, 3, 1}), {input.size(0) * height * width, channels});
    const Tensor bins = mix_rows(pixels.contiguous(), flat(from), flat(to), flat(weights), count * rows * columns);
    return regrouped(bins, {count, rows, columns, channels}).permute({0, 3, 1, 2});
}

}  // namespace

Tensor roi_align(const Tensor& input, const Tensor& boxes, const Shape& output_size, const RoIAlignOptions& options) {
    require_floating("roi_align", input);
    return named("roi_align", [&] {
        if (input.dim() != 4 || input.size(2) * input.size(3) == 0 || boxes.dim() != 2 || boxes.size(1) != 5)
            fail("the input must be [N, C, H, W] and the boxes [K, 5], not ", input.shape(), " and ", boxes.shape());
        if (output_size.empty() || output_size.size() > 2 || std::ranges::min(output_size) < 1)
            fail("output_size must be one or two positive numbers, but is ", output_size);
        const Tensors columns = unbind(boxes.detach().to(compute_type(input.dtype())), 1);
        return pooled(input, columns, output_size[0], output_size[-1], options).to(input.dtype());
    });
}

Tensor roi_align(const Tensor& input, const Tensors& boxes, const Shape& output_size, const RoIAlignOptions& options) {
    Tensors numbered;
    for (const Tensor& own : boxes) {
        if (own.dim() != 2 || own.size(1) != 4) fail("roi_align: an image's boxes must be [L, 4], not ", own.shape());
        numbered.push_back(pad(widened(own.detach()), {1, 0}, {.value = numbered.size()}));
    }
    return roi_align(input, named("roi_align", [&] { return cat(numbered); }), output_size, options);
}

}  // namespace tenon
