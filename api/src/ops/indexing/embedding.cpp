#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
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

/// Where each row of a matrix starts, and where the last ends.
Tensor row_starts(const Tensor& matrix) {
    const Tensor starts = empty(matrix.size(0) + 1, {.dtype = DType::i64, .device = matrix.device()});
    map_elements(DType::i64, {Array::immediate(matrix.size(1))},
                 [](Value width) { return expression::position() * width; }, {starts});
    return starts;
}

/// For each of `count` indices, the number of its bag. Those after the last offset's end get one more than any.
Tensor bags_of(const Tensor& offsets, std::int64_t count) {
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

Tensor row_products(const Tensor& a, const Tensor& a_rows, const Tensor& b, const Tensor& b_rows) {
    return sum(index_select(a, 0, a_rows) * index_select(b, 0, b_rows), 1);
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
    return record(sums,
                  {.name = "embedding_bag", .inputs = {table, factors}, .saved = {places, picks, factors, partner}},
                  [](const Saved& saved, const Tensor& grad) {
                      Grads grads{Tensor(), Tensor()};
                      if (saved.needs(0))
                          grads[0] = summed_rows(saved.input_shape(0)[0], saved[1], grad, saved[0], saved[2]);
                      if (saved.needs(1)) grads[1] = row_products(grad, saved[0], saved[3], saved[1]).unsqueeze(1);
                      return grads;
                  });
}

/// The bag of each index, given `bags` and `padding_idx`. What counts for no bag goes to a spare one after the last.
struct Bags {
    Bags(const Tensor& indices, const Tensor& offsets, const Attributes& attributes)
        : count(attributes.integer("bags")), numbers(bags_of(offsets, indices.numel())) {
        if (const std::int64_t padding = attributes.integer("padding_idx"); padding >= 0)
            numbers = where(indices == padding, count, numbers);
    }

    /// What `summed_rows` takes.
    Tensor column_of(const Tensor& factors) const {
        return factors.defined() ? where(numbers == count, 0, factors).unsqueeze(1) : factors;
    }

    /// `rows` has one for each bag and the spare.
    Tensor over_sizes(const Tensor& rows) const {
        const Tensor sizes =
            internal::spread_along(internal::scalar_like(1, rows).expand(numbers.shape()), numbers, count + 1, {0});
        return rows / clamp(sizes, 1).unsqueeze(1);
    }

    std::int64_t count;
    Tensor numbers;
};

enum { table_in, indices_in, offsets_in, factors_in };

Layouts bag_layouts(const Signature& signature) {
    const Layout &table = internal::floating_input(signature), &offsets = signature.input(offsets_in);
    const std::int64_t count = signature.input(indices_in).shape().numel(), bags = signature.attributes.integer("bags");
    if (table.rank() != 2) fail("the weight must be [count, width], but is ", table);
    internal::expect_input(signature, indices_in, "indices", DType::i64, count);
    internal::expect_input(signature, offsets_in, "offsets", DType::i64,
                           offsets.shape().numel() > bags ? bags + 1 : bags);
    if (signature.has_input(factors_in))
        internal::expect_input(signature, factors_in, "factors", compute_type(table.dtype()), count);
    return {Layout::contiguous(table.dtype(), {bags, table.shape()[1]})};
}

void decompose_bag(const Call& call) {
    using internal::input;
    const Bags bags(input(call, indices_in), input(call, offsets_in), call.attributes);
    Tensor sums = summed_rows(bags.count + 1, bags.numbers, input(call, table_in), input(call, indices_in),
                              bags.column_of(input(call, factors_in)));
    if (call.attributes.integer("mean") != 0) sums = bags.over_sizes(sums);
    internal::output(call, 0).copy_(sums.slice(0, 0, bags.count));
}

const Op& bag_op = define_op({
    .name = "embedding_bag",
    .shape_rule = bag_layouts,
    .decompose = decompose_bag,
    .index_range =
        [](const Signature& signature) { return IndexRange{indices_in, 0, signature.input(table_in).shape()[0]}; },
});

Tensor summed_bags(const Tensor& table, const Tensor& indices, const Tensor& offsets, const Tensor& factors,
                   const Attributes& attributes) {
    const auto rule = [attributes](const Saved& saved, const Tensor& incoming) {
        const Bags bags(saved[indices_in], saved[offsets_in], attributes);
        Tensor grad = pad(internal::widened(incoming), {0, 0, 0, 1});
        if (attributes.integer("mean") != 0) grad = bags.over_sizes(grad);
        Grads grads{Tensor(), Tensor()};
        if (saved.needs(0)) {
            grads[0] = summed_rows(saved.input_shape(0)[0], saved[indices_in], grad, bags.numbers,
                                   bags.column_of(saved[factors_in]));
        }
        if (saved.needs(1))
            grads[1] = bags.column_of(row_products(grad, bags.numbers, saved[table_in], saved[indices_in])).squeeze(1);
        return grads;
    };
    const Tensor partner = factors.defined() && factors.requires_grad() ? table : Tensor();
    return record(internal::run(bag_op, {table, indices, offsets, factors}, attributes),
                  {.name = "embedding_bag", .inputs = {table, factors}, .saved = {partner, indices, offsets, factors}},
                  rule);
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
        const bool is_matrix = input.dim() == 2;
        if (!is_matrix && (options.offsets.dim() != 1 || options.offsets.numel() == 0))
            fail("offsets must be a vector with elements, but are ", options.offsets.shape());
        const std::int64_t count =
            is_matrix ? input.size(0) : options.offsets.numel() - (options.include_last_offset ? 1 : 0);
        const Tensor indices = internal::as_index(input).flatten();
        const Tensor offsets = is_matrix ? row_starts(input) : internal::as_index(options.offsets).to(weight.device());
        const std::int64_t padding = options.padding_idx.value_or(-1);
        const Attributes attributes{
            {"bags", count},
            {"padding_idx", options.padding_idx && padding < 0 ? padding + weight.size(0) : padding},
            {"mean", options.mode == BagMode::mean}};
        if (options.mode == BagMode::max) {
            const Tensor largest =
                largest_in_bags(internal::widened(embedding(indices, weight)),
                                Bags(indices, offsets, attributes).numbers, {count + 1, weight.size(1)});
            return largest.slice(0, 0, count).to(weight.dtype());
        }
        return summed_bags(weight, indices, offsets,
                           factors.defined() ? factors.flatten().to(compute_type(weight.dtype())) : factors,
                           attributes);
    });
}

}  // namespace tenon
