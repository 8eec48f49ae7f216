#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "ops/along_axis.hpp"
#include "ops/core_ops.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

void check_table(const Tensor& weight, std::optional<std::int64_t> padding) {
    if (weight.dim() != 2) fail("the weight must be [count, width], but has shape ", weight.shape());
    if (padding && (*padding < -weight.size(0) || *padding >= weight.size(0)))
        fail("padding_idx ", *padding, " is out of range for weight ", weight.shape());
}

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
    // A place out of range reports bad offsets without waiting for the device.
    const auto checked = [](Value offset, Value before, Value first, Value most) {
        return where((offset >= before) & (offset <= most) & (first == 0), offset, most + 1);
    };
    const Tensor earlier = cat({offsets.slice(0, 0, 1), offsets.slice(0, 0, -1)});
    const Tensor starts(map_elements(DType::i64, {offsets, earlier, offsets[0], Array::immediate(count)}, checked)[0]);
    try {
        return internal::bounds_passed(starts, count) - 1;
    } catch (const OutOfMemory&) {
        throw;
    } catch (const Error&) {
        fail("offsets must ascend from 0 to at most ", count);
    }
}

/// `count` rows in the wide type, to which each row that is picked from the table is added at its place. `factors` is
/// a column or undefined.
Tensor summed_rows(std::int64_t count, const Tensor& places, const Tensor& table, const Tensor& picks,
                   const Tensor& factors) {
    const Tensor start = zeros({}, {compute_type(table.dtype()), table.device()}).expand({count, table.size(1)});
    const Tensor sums(apply(base::gather_add_op,
                            {start, internal::slice_index(places, table.shape(), 0), table,
                             internal::slice_index(picks, table.shape(), 0), factors},
                            {{"axis", 0}, {"wrap", 0}, {"wrap_picks", 0}})[0]);
    const Tensor partner = factors.defined() && factors.requires_grad() ? table : Tensor();
    return record(
        sums, {.name = "embedding_bag", .inputs = {table, factors}, .saved = {places, picks, factors, partner}},
        [](const Saved& saved, const Tensor& grad) {
            Grads grads{Tensor(), Tensor()};
            if (saved.needs(0)) grads[0] = summed_rows(saved.input_shape(0)[0], saved[1], grad, saved[0], saved[2]);
            if (saved.needs(1))
                grads[1] = sum(index_select(grad, 0, saved[0]) * index_select(saved[3], 0, saved[1]), 1, true);
            return grads;
        });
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
        const std::optional<std::int64_t> padding = options.padding_idx;
        check_table(weight, padding);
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
        check_table(weight, options.padding_idx);
        const Tensor& factors = options.per_sample_weights;
        if (factors.defined() && (options.mode != BagMode::sum || factors.shape() != input.shape()))
            fail("per_sample_weights need the mode sum and the input's shape ", input.shape(), ", but have ",
                 factors.shape());
        const Tensor indices = internal::as_index(input).flatten();
        const Device device = weight.device();
        const bool is_matrix = input.dim() == 2;
        const std::int64_t count =
            is_matrix ? input.size(0) : options.offsets.numel() - (options.include_last_offset ? 1 : 0);
        Tensor bags = is_matrix ? arange(count, {.device = device}).unsqueeze(1).expand(input.shape()).flatten()
                                : bags_of(options.offsets, indices.numel(), device);
        // What counts for no bag goes to a spare one.
        if (const auto padding = options.padding_idx)
            bags = where(indices == (*padding < 0 ? *padding + weight.size(0) : *padding), count, bags);

        const TensorOptions wide{compute_type(weight.dtype()), device};
        const Tensor column =
            factors.defined() ? where(bags == count, 0, factors.flatten().to(*wide.dtype)).unsqueeze(1) : Tensor();
        Tensor result = options.mode == BagMode::max ? largest_in_bags(internal::widened(embedding(indices, weight)),
                                                                       bags, {count + 1, weight.size(1)})
                                                     : summed_rows(count + 1, bags, weight, indices, column);
        if (options.mode == BagMode::mean)
            result =
                result / clamp(index_add(zeros(count + 1, wide), 0, bags, ones(bags.shape(), wide)), 1).unsqueeze(1);
        return result.slice(0, 0, count).to(weight.dtype());
    });
}

}  // namespace tenon
