// Searching, counting and order statistics, on `sort`, `gather` and `scatter_add`.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <bit>
#include <cmath>

#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

Tensor flat(const Tensor& tensor) {
    return regrouped(tensor, tensor.numel());
}

Layouts search_layouts(const Signature& signature) {
    const Layout &sorted = signature.input(0), &values = signature.input(1);
    const auto lines = [](const Layout& layout) { return layout.shape().part(0, layout.shape().size() - 1); };
    if (sorted.shape().empty() || values.shape().empty() || lines(sorted) != lines(values) ||
        sorted.dtype() != values.dtype())
        fail("the sorted ", sorted, " is neither one row, nor one for each of ", values);
    return {Layout::contiguous(DType::i64, values.shape())};
}

void decompose_search(const Call& call) {
    const Tensor rows = input(call, 0), targets = input(call, 1);
    const std::int64_t size = rows.size(-1);
    Tensor found = zeros_like(targets, {.dtype = DType::i64});
    for (auto step = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(size)); step > 0; step /= 2) {
        const Tensor probe = gather(rows, -1, minimum(found + (step - 1), size - 1));
        // NaN is the largest value, as in `sort`.
        const Tensor is_passed = call.attributes.integer("right") != 0 ? (probe <= targets) | isnan(targets)
                                                                       : !((probe >= targets) | isnan(probe));
        found = where(is_passed, found + step, found);
    }
    output(call, 0).copy_(minimum(found, size));
}

const Op& search_op = define_op({.name = "searchsorted", .shape_rule = search_layouts, .decompose = decompose_search});

Layouts run_layouts(const Signature& signature) {
    const Layout& row = signature.input(0);
    const std::int64_t count = signature.attributes.integer("count");
    expect_input(signature, 1, "starts", DType::boolean, row.shape());
    if (row.rank() != 1 || count < 0 || count > row.shape()[0]) fail("it cannot find ", count, " runs in ", row);
    const auto if_wanted = [&](const char* name, const Shape& shape) {
        return signature.attributes.integer(name) != 0 ? Layout::contiguous(DType::i64, shape) : nullptr;
    };
    return {Layout::contiguous(row.dtype(), count), if_wanted("inverse", row.shape()), if_wanted("lengths", count)};
}

void decompose_runs(const Call& call) {
    const Tensor row = input(call, 0), is_start = input(call, 1);
    const Tensor starts = flat(run(*find_op("nonzero"), {is_start}, {{"count", call.attributes.integer("count")}}));
    output(call, 0).copy_(index_select(row, 0, starts));
    if (call.outputs[1]) output(call, 1).copy_(cumsum(is_start, 0) - 1);
    if (call.outputs[2]) output(call, 2).copy_(pad(starts, {0, 1}, {.value = row.numel()}).slice(0, 1) - starts);
}

const Op& runs_op = define_op({.name = "runs", .shape_rule = run_layouts, .decompose = decompose_runs});

/// Of a vector. The inverse indices are by its positions.
UniqueValues find_runs(const Tensor& row, const UniqueOptions& options) {
    const Tensor first =
        ones(std::min<std::int64_t>(row.numel(), 1), {.dtype = DType::boolean, .device = row.device()});
    const Tensor is_start = cat({first, row.slice(0, 1) != row.slice(0, 0, -1)});
    const Arrays found = apply(runs_op, {row, is_start},
                               {{"count", sum(is_start).item<std::int64_t>()},
                                {"inverse", options.return_inverse},
                                {"lengths", options.return_counts}});
    return {Tensor(found[0]), options.return_inverse ? Tensor(found[1]) : Tensor(),
            options.return_counts ? Tensor(found[2]) : Tensor()};
}

/// The axis along which elements are ranked, which must have some.
std::int64_t ranked_axis(const char* name, const Tensor& input, std::int64_t dim) {
    const std::int64_t axis = wrap_axis(name, dim, input.shape());
    if (input.dim() > 0 && input.size(axis) == 0) fail(name, ": axis ", dim, " of ", input.shape(), " is empty");
    return axis;
}

/// A tensor that is sorted along one axis, from which elements are taken by their rank.
class Ranked {
public:
    Ranked(const char* name, const Tensor& input, std::int64_t dim)
        : input_(input.dim() == 0 ? input.reshape(1) : input),
          axis_(ranked_axis(name, input, dim)),
          order_(argsort(input_.detach(), axis_)) {}

    std::int64_t axis() const { return axis_; }
    std::int64_t size() const { return input_.size(axis_); }

    /// The axis stays, with size 1.
    ValuesAndIndices at(std::int64_t rank) const { return at_positions(order_.slice(axis_, rank, rank + 1).clone()); }

    /// The same, but a line that holds a NaN gives that.
    ValuesAndIndices at_or_nan(std::int64_t rank) const {
        if (!is_floating(input_.dtype())) return at(rank);
        const Tensor last = order_.slice(axis_, -1);
        const Tensor has_nan = isnan(take_along(input_.detach(), last, {axis_}));
        return at_positions(where(has_nan, last, order_.slice(axis_, rank, rank + 1)));
    }

private:
    ValuesAndIndices at_positions(const Tensor& positions) const {
        return {take_along(input_, positions, {axis_}), positions};
    }

    Tensor input_;
    std::int64_t axis_;
    Tensor order_;
};

ValuesAndIndices without_axis_unless(bool keeps, const ValuesAndIndices& found, std::int64_t axis) {
    return keeps ? found : ValuesAndIndices{found.values.squeeze(axis), found.indices.squeeze(axis)};
}

Tensor quantile_of(const Ranked& ranked, double share, Interpolation interpolation) {
    if (!(share >= 0 && share <= 1)) fail("quantile: q must be in [0, 1], but is ", share);
    const double rank = share * static_cast<double>(ranked.size() - 1);
    const auto value_at = [&](double whole) { return ranked.at_or_nan(static_cast<std::int64_t>(whole)).values; };
    if (interpolation == Interpolation::lower) return value_at(std::floor(rank));
    if (interpolation == Interpolation::higher) return value_at(std::ceil(rank));
    if (interpolation == Interpolation::nearest || rank == std::floor(rank)) return value_at(std::nearbyint(rank));
    const double weight = interpolation == Interpolation::midpoint ? 0.5 : rank - std::floor(rank);
    return lerp(value_at(std::floor(rank)), value_at(std::ceil(rank)), weight);
}

Tensors quantiles_of(const Tensor& input, const std::vector<double>& shares, const QuantileOptions& options) {
    require_floating("quantile", input);
    const Ranked ranked("quantile", options.dim ? input : flat(input), options.dim.value_or(Axis(0)));
    Tensors results;
    for (const double share : shares) {
        const Tensor result = quantile_of(ranked, share, options.interpolation);
        if (options.dim && input.dim() > 0) {
            results.push_back(options.keepdim ? result : result.squeeze(ranked.axis()));
        } else {
            results.push_back(result.reshape(Shape::filled(options.keepdim ? input.dim() : 0, 1)));
        }
    }
    return results;
}

}  // namespace

Tensor searchsorted(const Tensor& sorted, const Tensor& values, const SearchOptions& options) {
    return named("searchsorted", [&] {
        const Tensor targets = sorted.dim() == 1 ? flat(values.detach()) : values.detach();
        const DType dtype = promote_types(sorted.dtype(), values.dtype());
        return regrouped(run(search_op, {sorted.detach().to(dtype), targets.to(dtype)}, {{"right", options.right}}),
                         values.shape());
    });
}

Tensor bucketize(const Tensor& input, const Tensor& boundaries, const SearchOptions& options) {
    if (boundaries.dim() != 1) fail("bucketize: the boundaries must be 1-d, but are ", boundaries.shape());
    return named("bucketize", [&] { return searchsorted(boundaries, input, options); });
}

Tensor count_nonzero(const Tensor& input, const Axes& dims) {
    return named("count_nonzero", [&] { return sum(input.detach().to(DType::boolean), dims); });
}

Tensor bincount(const Tensor& input, const BincountOptions& options) {
    return named("bincount", [&] {
        const Tensor& weights = options.weights;
        if (input.dim() != 1 || kind_of(input.dtype()) != 1)
            fail("the input must be a vector of integers, but is ", input.array().layout());
        if (weights.defined() && weights.shape() != input.shape())
            fail("the weights are ", weights.shape(), " for an input of ", input.shape());
        if (options.minlength < 0) fail("minlength is ", options.minlength);
        const Tensor bins = input.to(DType::i64);
        std::int64_t length = options.minlength;
        if (bins.numel() > 0) {
            const auto range = stack({min(bins), max(bins)}).to_vector<std::int64_t>();
            if (range[0] < 0 || range[1] == INT64_MAX)
                fail(range[0] < 0 ? range[0] : range[1], " cannot be the number of a bin");
            length = std::max(length, range[1] + 1);
        }
        const Tensor shares = weights.defined() ? weights.to(weights.dtype() == DType::f32 ? DType::f32 : DType::f64)
                                                : scalar_like(1, bins).expand(bins.shape());
        return add_along(scalar_like(0, shares).expand(length), bins, shares, {0});
    });
}

Tensor histc(const Tensor& input, std::int64_t bins, double min, double max) {
    return named("histc", [&] {
        if (bins < 1) fail("bins must be positive, but is ", bins);
        const Tensor x = flat(input.detach()).to(is_floating(input.dtype()) ? input.dtype() : DType::f64);
        if (min == max && x.numel() > 0) {
            const auto ends = stack({amin(x), amax(x)}).to_vector<double>();
            std::tie(min, max) = std::pair(ends[0], ends[1]);
        }
        if (min == max) std::tie(min, max) = std::pair(min - 1, max + 1);
        if (!(min <= max) || !std::isfinite(max - min)) fail("[", min, ", ", max, "] is not a finite range");
        // What is in no bin goes to one more. The ends may be equal again once they are rounded.
        const auto bin_of = [](Value value, Value low, Value high, Value count) {
            const Value place = where(high == low, count / 2, (value - low) * count / (high - low));
            const Value last = count.as(DType::i64) - 1, is_inside = (value >= low) & (value <= high);
            const Value bin = minimum(where(is_inside, minimum(place, count - 0.5), 0).as(DType::i64), last);
            return where(is_inside, bin, last + 1);
        };
        const Tensor places(map_elements(
            x.dtype(), {x, Array::immediate(min), Array::immediate(max), Array::immediate(bins)}, bin_of)[0]);
        const Tensor counts = spread_along(scalar_like(1, places).expand(places.shape()), places, bins + 1, {0});
        return counts.slice(0, 0, bins).to(input.dtype());
    });
}

UniqueValues unique(const Tensor& input, const UniqueOptions& options) {
    const auto [ascending, order] = sort(flat(input.detach()));
    UniqueValues runs = find_runs(ascending, options);
    if (options.return_inverse)
        runs.inverse_indices = regrouped(put_along(order, order, runs.inverse_indices, {0}), input.shape());
    return runs;
}

Tensor unique(const Tensor& input) {
    return unique(input, {}).values;
}

UniqueValues unique_consecutive(const Tensor& input, const UniqueOptions& options) {
    UniqueValues runs = find_runs(flat(input.detach()), options);
    if (options.return_inverse) runs.inverse_indices = regrouped(runs.inverse_indices, input.shape());
    return runs;
}

Tensor unique_consecutive(const Tensor& input) {
    return unique_consecutive(input, {}).values;
}

ValuesAndIndices kthvalue(const Tensor& input, std::int64_t k, Axis dim, Flag keepdim) {
    const std::int64_t axis = ranked_axis("kthvalue", input, dim), size = input.dim() == 0 ? 1 : input.size(axis);
    if (k < 1 || k > size) fail("kthvalue: k is ", k, " for an axis of size ", size);
    if (input.dim() == 0) return sort(input);
    const Tensor position = topk(input.detach(), k, axis, false).indices.slice(axis, k - 1).clone();
    return without_axis_unless(keepdim, {take_along(input, position, {axis}), position}, axis);
}

ValuesAndIndices median(const Tensor& input, Axis dim, Flag keepdim) {
    const Ranked ranked("median", input, dim);
    return without_axis_unless(keepdim && input.dim() > 0, ranked.at_or_nan((ranked.size() - 1) / 2), ranked.axis());
}

Tensor median(const Tensor& input) {
    if (input.numel() == 0 && is_floating(input.dtype())) return mean(input);
    return median(flat(input), 0).values;
}

Tensor quantile(const Tensor& input, double q, const QuantileOptions& options) {
    return quantiles_of(input, {q}, options)[0];
}

Tensor quantile(const Tensor& input, const Tensor& q, const QuantileOptions& options) {
    if (q.dim() > 1 || q.numel() == 0) fail("quantile: q must be a number or a vector of them, but is ", q.shape());
    if (q.requires_grad()) fail("quantile: it cannot be differentiated by q");
    const Tensors results = quantiles_of(input, q.to_vector<double>(), options);
    return q.dim() == 0 ? results[0] : stack(results);
}

}  // namespace tenon
