// Pooling boxes to one size. Each bin is a weighted sum of pixels, so the op is a product with a sparse matrix, which
// has an entry for each of the four pixels of each sample, and its gradient is the product with the transpose.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "array/recorder.hpp"
#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// The matrix's entries. A pixel or bin of -1 belongs to a sample outside the image.
struct Entries {
    Tensor pixels;
    Tensor bins;
    Tensor weights;
};

/// Fills the image `result`, to whose pixel `to[i]` goes `weights[i]` times the pixel `from[i]` of `image`.
void mix_pixels(const Tensor& result, const Tensor& image, const Tensor& from, const Tensor& to,
                const Tensor& weights) {
    const std::int64_t width = image.size(1);
    const auto pixels_in = [](const Tensor& x) { return x.size(0) * x.size(2) * x.size(3); };
    const Tensor source = pad(regrouped(widened(image).permute({0, 2, 3, 1}), {pixels_in(image), width}), {0, 0, 0, 1});
    const Tensor sums = zeros({pixels_in(result) + 1, width}, {.dtype = source.dtype(), .device = source.device()});
    // All terms together would be many times larger than the result.
    const std::int64_t at_once = (1 << 22) / std::max<std::int64_t>(width, 1) + 1;
    for (std::int64_t start = 0; start < from.numel(); start += at_once) {
        const auto part = [&](const Tensor& all) { return all.slice(0, start, start + at_once); };
        const auto rows = [&](const Tensor& all) { return slice_index(part(all), sums.shape(), 0); };
        const Tensor terms = take_along(source, rows(from), {0, true}).mul_(part(weights).unsqueeze(1));
        write_along(sums, rows(to), terms, {0, true}, true);
    }
    const Tensor target = result.permute({0, 2, 3, 1});
    target.copy_(regrouped(sums.slice(0, 0, -1), target.shape()));
}

/// The boxes along one axis of the image. Each tensor has an element for each box.
class Side {
public:
    /// `column` is that of the boxes' lower edge.
    Side(const Tensor& boxes, std::int64_t column, std::int64_t bins, const Attributes& attributes) : bins_(bins) {
        const bool is_aligned = attributes.integer("aligned") != 0;
        const auto edge = [&](std::int64_t at) {
            return boxes.select(1, at) * attributes.real("scale") - (is_aligned ? 0.5 : 0);
        };
        start_ = edge(column);
        const Tensor length = edge(column + 2) - start_;
        bin_ = (is_aligned ? length : maximum(length, 1)) / bins;
        const std::int64_t ratio = attributes.integer("ratio");
        samples_ = ratio > 0 ? full_like(bin_, ratio) : maximum(ceil(bin_), 0);
    }

    /// How many a bin has along this axis.
    const Tensor& samples() const { return samples_; }

    /// For each `box`, the two pixels around its sample of that `number` in every bin, and their weights in the bin's
    /// mean: `[boxes, 2, bins]`. The pixels are -1 if the sample is outside.
    std::pair<Tensor, Tensor> taps(const Tensor& box, const Tensor& number, std::int64_t pixels) const {
        const auto own = [&](const Tensor& each) { return index_select(each, 0, box).unsqueeze(1); };
        const auto formula = [](Value start, Value bin, Value count, Value which, Value sample, Value size) {
            const Value x = start + which * bin + (sample + 0.5) * bin / count;
            const Value is_inside = (x >= -1) & (x <= size);
            const Value place = where(is_inside, minimum(maximum(x, 0), size - 1), 0), low = floor(place);
            return Values{where(is_inside, low, -1).as(DType::i64),
                          where(is_inside, minimum(low + 1, size - 1), -1).as(DType::i64),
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

/// The samples in one bin of each box, all told. Unless their ratio is fixed, it waits for the device.
std::int64_t count_samples(const Tensor& boxes, const Shape& bins, const Attributes& attributes) {
    const std::int64_t ratio = attributes.integer("ratio");
    if (ratio > 0) return boxes.size(0) * ratio * ratio;
    const Tensor counts = Side(boxes, 1, bins[1], attributes).samples() * Side(boxes, 2, bins[0], attributes).samples();
    if (!all(counts < INT32_MAX).item<bool>()) fail("a box is not finite, or far too large");
    return sum(counts.to(DType::i64)).item<std::int64_t>();
}

Entries entries_of(const Tensor& boxes, const Shape& image, const Shape& pooled, const Attributes& attributes) {
    const std::int64_t rows = pooled[2], columns = pooled[3], height = image[2], width = image[3];
    const TensorOptions here{.device = boxes.device()};
    const Side across(boxes, 1, columns, attributes), down(boxes, 2, rows, attributes);

    // The samples of one bin of each box, box after box.
    const std::int64_t known = attributes.integer("samples");
    const std::int64_t count = known >= 0 ? known : count_samples(boxes, {rows, columns}, attributes);
    const Tensor in_row = across.samples().to(DType::i64), in_bin = down.samples().to(DType::i64) * in_row;
    const Tensor ends = cumsum(in_bin, 0), box = bounds_passed(ends, count);
    const auto own = [&](const Tensor& each) { return index_select(each, 0, box); };
    const Tensor number = arange(count, here) - own(ends - in_bin);
    const auto [y, y_weight] = down.taps(box, floor_divide(number, own(in_row)), height);
    const auto [x, x_weight] = across.taps(box, remainder(number, own(in_row)), width);

    // The entries, as [samples, 2, 2, rows, columns]. Looking an image's number up reports a bad one.
    const Shape as_y{count, 2, 1, rows, 1}, as_x{count, 1, 2, 1, columns}, as_box{count, 1, 1, 1, 1};
    const Tensor plane = own(index_select(arange(image[0], here), 0, boxes.select(1, 0).to(DType::i64)));
    const Tensor is_inside = minimum(y.reshape(as_y), x.reshape(as_x)) >= 0;
    const Tensor pixels = (plane.reshape(as_box) * height + y.reshape(as_y)) * width + x.reshape(as_x);
    const Tensor bins = box.reshape(as_box) * (rows * columns) + arange(rows * columns, here).reshape({rows, columns});
    const auto flat = [&](const Tensor& each) { return regrouped(each, each.numel()); };
    return {flat(where(is_inside, pixels, -1)), flat(where(is_inside, bins, -1)),
            flat(y_weight.reshape(as_y) * x_weight.reshape(as_x))};
}

/// The result's shape for an image of this one.
Shape pooled_shape(const Signature& signature, const Shape& image) {
    const Layout& boxes = signature.input(1);
    if (image.size() != 4 || std::min(image[2], image[3]) < 1 || boxes.rank() != 2 || boxes.shape()[1] != 5)
        fail("the input must be [N, C, H, W] and the boxes [K, 5], not ", image, " and ", boxes.shape());
    expect_input(signature, 1, "boxes", compute_type(floating_input(signature).dtype()), boxes.shape());
    const Shape& bins = signature.attributes.integers("size");
    if (bins.size() != 2 || std::ranges::min(bins) < 1)
        fail("output_size must be one or two positive numbers, but is ", bins);
    if (const std::int64_t ratio = signature.attributes.integer("ratio"); ratio > INT16_MAX)
        fail("a sampling_ratio of ", ratio, " is far too large");
    return {boxes.shape()[0], image[1], bins[0], bins[1]};
}

const Op& align_op = define_op({
    .name = "roi_align",
    .shape_rule = [](const Signature& signature) -> Layouts {
        const Layout& image = signature.input(0);
        return {Layout::channels_last(image.dtype(), pooled_shape(signature, image.shape()))};
    },
    .decompose =
        [](const Call& call) {
            const Tensor image = input(call, 0), result = output(call, 0);
            const auto [pixels, bins, weights] =
                entries_of(input(call, 1), image.shape(), result.shape(), call.attributes);
            mix_pixels(result, image, pixels, bins, weights);
        },
});
const Op& roi_backward_op = define_op({
    .name = "roi_align_backward",
    .shape_rule = [](const Signature& signature) -> Layouts {
        const Shape& image = signature.attributes.integers("shape");
        const DType dtype = signature.input(0).dtype();
        expect_input(signature, 0, "gradient", dtype, pooled_shape(signature, image));
        return {Layout::channels_last(compute_type(dtype), image)};
    },
    .decompose =
        [](const Call& call) {
            const Tensor grad = input(call, 0), result = output(call, 0);
            const auto [pixels, bins, weights] =
                entries_of(input(call, 1), result.shape(), grad.shape(), call.attributes);
            mix_pixels(result, grad, bins, pixels, weights);
        },
});

/// Either op is linear in `x`, with the other as its gradient.
Tensor apply_to_boxes(const Op& op, const Tensor& x, const Tensor& boxes, Attributes attributes) {
    // A graph is decomposed without its values.
    if (Recorder::active() != nullptr && attributes.integer("ratio") == 0 && attributes.integer("samples") < 0) {
        op.shape_rule({{x, boxes}, attributes, {}});
        attributes = attributes.with({"samples", count_samples(boxes, attributes.integers("size"), attributes)});
    }
    return record(
        run(op, {x, boxes}, attributes), {.name = "roi_align", .inputs = {x}, .saved = {boxes}},
        [&op, attributes](const Saved& saved, const Tensor& grad) {
            return Grads{apply_to_boxes(&op == &align_op ? roi_backward_op : align_op, grad, saved[0], attributes)};
        });
}

}  // namespace

Tensor roi_align(const Tensor& input, const Tensor& boxes, const Shape& output_size, const RoIAlignOptions& options) {
    require_floating("roi_align", input);
    return named("roi_align", [&] {
        return apply_to_boxes(align_op, input, boxes.detach().to(compute_type(input.dtype())),
                              {{"size", output_size.size() == 1 ? Shape::filled(2, output_size[0]) : output_size},
                               {"scale", options.spatial_scale},
                               {"ratio", std::max<std::int64_t>(options.sampling_ratio, 0)},
                               {"aligned", options.aligned},
                               {"shape", input.shape()},
                               {"samples", -1}});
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
