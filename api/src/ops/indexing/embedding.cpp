#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>

#include <cmath>

#include "ops/along_axis.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

void limit_norms(const Tensor& weight, const Tensor& index, double max_norm, double norm_type) {
    const Tensor rows = internal::widened(internal::take_along(weight, index, {0}));
    const Tensor norms = norm(rows, norm_type, 1, true);
    const Tensor limited = where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows);
    internal::write_along(weight, index, limited.to(weight.dtype()), {0}, false);
}

/// For each of `count` indices, the number of its bag. Those after the last offset's end get one more than any.
Tensor bags_of(const Tensor& given, std::int64_t count, Device device) {
    if (given.dim() != 1 || given.numel() == 0) fail("offsets must be a vector with elements, but are ", given.shape());
    const Tensor offsets = internal::as_index(given).to(device);
    // A lookup out of range reports bad offsets without waiting for the device.
    const Tensor steps = offsets - cat({zeros_like(offsets.slice(0, 0, 1)), offsets.slice(0, 0, -1)});
    const Tensor is_sound = (steps >= 0) & (offsets <= count) & (offsets[0] == 0);
    try {
        const Tensor checked =
            index_select(arange(count + 1, {.device = device}), 0, where(is_sound, offsets, count + 1));
        return searchsorted(checked, arange(count, {.device = device}), {.right = true}) - 1;
    } catch (const OutOfMemory&) {
        throw;
    } catch (const Error&) {
        fail("offsets must ascend from 0 to at most ", count);
    }
}

/// The first of a bag's largest elements gets the whole gradient.
Tensor largest_in_bags(const Tensor& rows, const Tensor& bags, const Shape& shape) {
    const Tensor index = bags.unsqueeze(1).expand(rows.shape()), values = rows.detach();
    const TensorOptions like_rows{rows.dtype(), rows.device()};
    const Tensor top =
        gather(scatter_reduce(full(shape, -INFINITY, like_rows), 0, index, values, ScatterReduction::amax), 0, index);
    const std::int64_t none = rows.size(0);
    const Tensor places =
        where((values == top) | isnan(values), arange(none, {.device = rows.device()}).unsqueeze(1), none);
    const Tensor first =
        scatter_reduce(full(shape, none, {.device = rows.device()}), 0, index, places, ScatterReduction::amin);
    return gather(cat({rows, zeros({1, shape[1]}, like_rows)}), 0, first);
}

}  // namespace

Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingOptions& options) {
    return named("embedding", [&] {
        if (weight.dim() != 2) fail("the weight must be [count, width], but has shape ", weight.shape());
        const std::optional<std::int64_t> padding = options.padding_idx;
        if (padding && (*padding < -weight.size(0) || *padding >= weight.size(0)))
            fail("padding_idx ", *padding, " is out of range for weight ", weight.shape());
        const Tensor index = internal::slice_index(internal::as_index(input), weight.shape(), 0);
        if (options.max_norm) limit_norms(weight.detach(), index, *options.max_norm, options.norm_type);
        Shape shape = input.shape();
        shape.push_back(weight.size(1));
        return record(internal::take_along(weight.detach(), index, {0}).reshape(shape),
                      {.name = "embedding", .inputs = {weight}, .saved = {index}},
                      [padding, scales = options.scale_grad_by_freq](const Saved& saved, const Tensor& grad) {
                          const Tensor rows = saved[0];
                          const Tensor total =
                              internal::spread_along(grad.reshape(rows.shape()), rows, saved.input_shape(0), {0});
                          if (padding) total.select(0, *padding).zero_();
                          if (!scales) return Grads{total};
                          const Tensor column = rows.slice(1, 0, 1);
                          const Tensor counts = internal::spread_along(ones_like(column, {.dtype = total.dtype()}),
                                                                       column, {total.size(0), column.size(1)}, {0});
                          return Grads{total / clamp(counts, 1)};
                      });
    });
}

Tensor embedding_bag(const Tensor& input, const Tensor& weight, const EmbeddingBagFuncOptions& options) {
    return named("embedding_bag", [&] {
        if (input.dim() != (options.offsets.defined() ? 1 : 2))
            fail("the input must be [bags, n], or a vector with offsets, but has shape ", input.shape());
        const Tensor& factors = options.per_sample_weights;
        if (factors.defined() && (options.mode != BagMode::sum || factors.shape() != input.shape()))
            fail("per_sample_weights need the mode sum and the input's shape ", input.shape(), ", but have ",
                 factors.shape());
        const Tensor indices = internal::as_index(input).flatten();
        Tensor rows = internal::widened(embedding(indices, weight, {options.padding_idx}));
        if (factors.defined()) rows = rows * factors.reshape({indices.numel(), 1});

        const bool is_matrix = input.dim() == 2;
        const std::int64_t count =
            is_matrix ? input.size(0) : options.offsets.numel() - (options.include_last_offset ? 1 : 0);
        Tensor bags = is_matrix ? repeat_interleave(arange(count, {.device = rows.device()}), input.size(1))
                                : bags_of(options.offsets, indices.numel(), rows.device());
        // What counts for no bag goes to a spare one.
        if (const auto padding = options.padding_idx)
            bags = where(indices == (*padding < 0 ? *padding + weight.size(0) : *padding), count, bags);
        const Shape shape{count + 1, weight.size(1)};
        const TensorOptions like_rows{rows.dtype(), rows.device()};
        Tensor result = options.mode == BagMode::max ? largest_in_bags(rows, bags, shape)
                                                     : index_add(zeros(shape, like_rows), 0, bags, rows);
        if (options.mode == BagMode::mean)
            result =
                result /
                clamp(index_add(zeros(count + 1, like_rows), 0, bags, ones(bags.shape(), like_rows)), 1).unsqueeze(1);
        return result.slice(0, 0, count).to(weight.dtype());
    });
}

}  // namespace tenon
