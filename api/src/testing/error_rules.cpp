// The errors of the ops that add, compare or move many elements.
#include "error_rules.hpp"

#include <tenon/core/error.hpp>
#include <tenon/core/settings.hpp>
#include "host_array.hpp"

#include "rounding.hpp"

namespace tenon::differential {
namespace {

/// The most roundings that a `reduce` sum may lose at any length: 1.5e-5 in f32, just above what docs/kernels.md asks.
constexpr double blocked_sum_roundings = 128;

/// Each factor of a TF32 product may be truncated to 10 bits.
constexpr double tf32_error = 2 * 0x1p-10;

/// The lines of a row-major array along some axes: element `j` of line `i` is at `starts[i] + steps[j]`.
struct Lines {
    Lines(const Array& array, const Axes& axes) {
        Shape kept = array.shape();
        Shape along = Shape::filled(kept.size(), 1);
        for (const std::int64_t axis : axes) std::swap(kept[axis], along[axis]);
        starts = element_offsets(kept, array.strides());
        steps = element_offsets(along, array.strides());
    }

    std::vector<std::int64_t> starts;
    std::vector<std::int64_t> steps;
};

double finite_magnitude(double value) {
    return std::isfinite(value) ? std::fabs(value) : 0;
}

/// The terms of a sum, whose rounding error is in proportion to their magnitudes however they cancel.
struct Terms {
    double count = 0;
    double magnitude = 0;
    double inherited = 0;

    void add(double value, double bound) {
        count += 1;
        magnitude += finite_magnitude(value) + bound;
        inherited += bound;
    }

    /// In any order, n terms lose at most n - 1 roundings. f64 is always given that many, as the oracle adds naively.
    double bound(DType dtype, double most_roundings = unbounded) const {
        if (!is_floating(dtype)) return inherited;
        const Format format = format_of(compute_type(dtype));
        const double roundings = dtype == DType::f64 ? count - 1 : std::min(count - 1, most_roundings);
        return magnitude > format.largest ? unbounded : inherited + roundings * format.epsilon * magnitude;
    }
};

/// One line's values and bounds.
struct Line {
    std::vector<double> values;
    std::vector<double> bounds;
};

double sum_bound(const Line& line, DType dtype) {
    Terms terms;
    for (std::size_t at = 0; at < line.values.size(); ++at) terms.add(line.values[at], line.bounds[at]);
    return terms.bound(dtype, blocked_sum_roundings);
}

/// Some order of multiplication takes all the large factors first, and another all the small ones.
double product_bound(const Line& line, DType dtype) {
    const Format format = format_of(compute_type(dtype));
    const double epsilon = is_floating(dtype) ? format.epsilon : 0;
    double large = 1;
    double small = 1;
    double exact = 1;
    double bound = 0;
    bool is_finite = true;
    for (std::size_t at = 0; at < line.values.size(); ++at) {
        if (!is_floating(dtype) && line.bounds[at] > 0) return unbounded;
        is_finite &= std::isfinite(line.values[at]);
        const double factor = finite_magnitude(line.values[at]);
        if (factor > 0) (factor > 1 ? large : small) *= factor;
        bound = bound * factor + (exact + bound) * (line.bounds[at] + epsilon * factor);
        exact *= factor;
    }
    if (!is_floating(dtype)) return 0;
    if (large > format.largest || (small < format.tiny && !is_finite)) return unbounded;
    return bound + (small < format.tiny ? format.tiny * large : 0);
}

double extreme_bound(const Line& line, double extreme) {
    double bound = 0;
    for (std::size_t at = 0; at < line.values.size(); ++at) {
        if (line.bounds[at] == unbounded) return unbounded;
        bound = std::max(bound, line.bounds[at] - distance(line.values[at], extreme));
    }
    return bound;
}

bool may_swap(const Line& line, std::size_t a, std::size_t b) {
    const double slack = line.bounds[a] + line.bounds[b];
    return a != b && slack > 0 && distance(line.values[a], line.values[b]) <= slack;
}

double position_bound(const Line& line, double position) {
    for (std::size_t at = 0; at < line.values.size(); ++at) {
        if (may_swap(line, at, static_cast<std::size_t>(position))) return unbounded;
    }
    return 0;
}

/// Calls `visit(number, line, offsets of its start and elements)` for each line of `input`.
template <class Visit>
void for_each_line(const Estimate& input, const Axes& axes, Visit&& visit) {
    const Lines lines(input.values, axes);
    const std::vector<double> values = to_doubles(input.values);
    Line line{std::vector<double>(lines.steps.size()), std::vector<double>(lines.steps.size())};
    for (std::size_t number = 0; number < lines.starts.size(); ++number) {
        for (std::size_t at = 0; at < lines.steps.size(); ++at) {
            line.values[at] = values[lines.starts[number] + lines.steps[at]];
            line.bounds[at] = input.bounds[lines.starts[number] + lines.steps[at]];
        }
        visit(number, line, lines);
    }
}

void bound_reduce(const Attributes& attributes, const Estimates& inputs, Estimates& outputs) {
    const std::string& kind = attributes.text("kind");
    const std::vector<double> results = to_doubles(outputs[0].values);
    for_each_line(inputs[0], attributes.integers("axes"), [&](std::size_t number, const Line& line, const Lines&) {
        outputs[0].bounds[number] = kind == "sum"             ? sum_bound(line, inputs[0].dtype)
                                    : kind == "prod"          ? product_bound(line, inputs[0].dtype)
                                    : kind.starts_with("arg") ? position_bound(line, results[number])
                                                              : extreme_bound(line, results[number]);
    });
}

void bound_scan(const Attributes& attributes, const Estimates& inputs, Estimates& outputs) {
    for_each_line(inputs[0], attributes.integer("axis"), [&](std::size_t number, const Line& line, const Lines& lines) {
        Terms terms;
        for (std::size_t at = 0; at < line.values.size(); ++at) {
            terms.add(line.values[at], line.bounds[at]);
            outputs[0].bounds[lines.starts[number] + lines.steps[at]] = terms.bound(inputs[0].dtype);
        }
    });
}

void bound_sort(const Attributes& attributes, const Estimates& inputs, Estimates& outputs) {
    const std::vector<double> order = to_doubles(outputs[1].values);
    for_each_line(inputs[0], attributes.integer("axis"), [&](std::size_t number, const Line& line, const Lines& lines) {
        const double widest = *std::max_element(line.bounds.begin(), line.bounds.end());
        const std::size_t last = line.values.size() - 1;
        const auto offset = [&](std::size_t at) { return lines.starts[number] + lines.steps[at]; };
        const auto source = [&](std::size_t at) { return static_cast<std::size_t>(order[offset(at)]); };
        for (std::size_t at = 0; at <= last; ++at) {
            const bool may_move = widest == unbounded || may_swap(line, source(at), source(at > 0 ? at - 1 : 0)) ||
                                  may_swap(line, source(at), source(std::min(at + 1, last)));
            outputs[0].bounds[offset(at)] = may_move ? widest : line.bounds[source(at)];
            outputs[1].bounds[offset(at)] = may_move ? unbounded : 0;
        }
    });
}

bool is_exact(const Estimate& estimate) {
    return std::all_of(estimate.bounds.begin(), estimate.bounds.end(), [](double bound) { return bound == 0; });
}

/// Adds the batched product of `a` and `b`, shaped as the operands of `inputs`, to `sums`.
void add_product(const Estimates& inputs, const std::vector<double>& a, const std::vector<double>& b,
                 std::vector<double>& sums) {
    const Shape& shape = inputs[0].values.shape();
    const std::int64_t rows = shape[shape.size() - 2];
    const std::int64_t depth = shape.back();
    const std::int64_t columns = inputs[1].values.shape().back();
    for (std::int64_t row = 0; row < shape.numel() / depth; ++row) {
        double* sum = &sums[row * columns];
        for (std::int64_t k = 0; k < depth; ++k) {
            const double factor = a[row * depth + k];
            const double* other = &b[(row / rows * depth + k) * columns];
            for (std::int64_t column = 0; column < columns; ++column) sum[column] += factor * other[column];
        }
    }
}

/// A kernel for `quantized_linear` may round its input to 15 bits a group, and need not round its weights.
Estimates with_quantized_slack(Estimates factors, std::size_t group) {
    const std::vector<double> x = to_doubles(factors[0].values), weights = to_doubles(factors[1].values);
    for (std::size_t start = 0; start < x.size(); start += group) {
        double largest = 0;
        for (std::size_t at = start; at < start + group; ++at) largest = std::max(largest, finite_magnitude(x[at]));
        const double step = largest > 0 ? std::ldexp(1, std::ilogb(1.001 * largest) - 13) : 0;
        for (std::size_t at = start; at < start + group && step > 0; ++at) {
            double& bound = factors[0].bounds[at];
            bound += 0x1p-100 + (bound > 0 ? step : finite_magnitude(std::remainder(x[at], step)));
        }
    }
    const Format format = format_of(factors[1].dtype);
    for (std::size_t at = 0; at < weights.size(); ++at)
        factors[1].bounds[at] += format.epsilon * finite_magnitude(weights[at]) + format.tiny;
    return factors;
}

void bound_matmul(const Attributes& attributes, const Estimates& inputs, Estimates& outputs) {
    for (const Attribute& each : attributes.all()) {
        if (each.name == "quantized_group")
            return bound_matmul({}, with_quantized_slack(inputs, each.integers[0]), outputs);
    }
    const DType dtype = inputs[0].dtype;
    std::vector<double>& bounds = outputs[0].bounds;
    std::vector<double> magnitudes[2];
    for (const int side : {0, 1}) {
        magnitudes[side] = to_doubles(inputs[side].values);
        for (std::size_t at = 0; at < magnitudes[side].size(); ++at) {
            magnitudes[side][at] = finite_magnitude(magnitudes[side][at]) + inputs[side].bounds[at];
        }
    }
    if (!is_exact(inputs[0])) add_product(inputs, inputs[0].bounds, magnitudes[1], bounds);
    if (!is_exact(inputs[1])) add_product(inputs, magnitudes[0], inputs[1].bounds, bounds);
    if (!is_floating(dtype)) return;

    // A product may be summed naively, and then its roundings add up as a random walk does.
    const auto depth = static_cast<double>(inputs[0].values.shape().back());
    const double most_roundings = std::max(blocked_sum_roundings, 2 * std::sqrt(depth));
    const double lost = dtype == DType::f32 && tf32_allowed() ? tf32_error : 0;
    const double underflow = depth * format_of(compute_type(dtype)).tiny;
    std::vector<double> sums(bounds.size());
    add_product(inputs, magnitudes[0], magnitudes[1], sums);
    for (std::size_t at = 0; at < bounds.size(); ++at) {
        const Terms terms{.count = depth + 1, .magnitude = sums[at], .inherited = bounds[at]};
        bounds[at] = terms.bound(dtype, most_roundings) + lost * sums[at] + underflow;
    }
}

/// Calls `visit(offset in the index, offset in the indexed array, whether the index is certain)` for each index.
template <class Visit>
void for_each_index(const Attributes& attributes, const Estimates& inputs, Visit&& visit) {
    const std::int64_t axis = attributes.integer("axis");
    const Lines indexed(inputs[0].values, axis);
    const auto size = static_cast<std::int64_t>(indexed.steps.size());
    for_each_line(inputs[1], axis, [&](std::size_t number, const Line& line, const Lines& lines) {
        for (std::size_t at = 0; at < line.values.size(); ++at) {
            const std::int64_t position = (static_cast<std::int64_t>(line.values[at]) + size) % size;
            visit(lines.starts[number] + lines.steps[at], indexed.starts[number] + indexed.steps[position],
                  line.bounds[at] == 0);
        }
    });
}

void bound_gather(const Attributes& attributes, const Estimates& inputs, Estimates& outputs) {
    for_each_index(attributes, inputs, [&](std::int64_t at, std::int64_t source, bool is_certain) {
        outputs[0].bounds[at] = is_certain ? inputs[0].bounds[source] : unbounded;
    });
}

void bound_scatter(const Attributes& attributes, const Estimates& inputs, Estimates& outputs) {
    outputs[0].bounds = inputs[0].bounds;
    for_each_index(attributes, inputs, [&](std::int64_t at, std::int64_t target, bool) {
        outputs[0].bounds[target] = inputs[2].bounds[at];
    });
    if (!is_exact(inputs[1])) outputs[0].bounds.assign(outputs[0].bounds.size(), unbounded);
}

void bound_scatter_add(const Attributes& attributes, const Estimates& inputs, Estimates& outputs) {
    const std::vector<double> base = to_doubles(inputs[0].values);
    const std::vector<double> source = to_doubles(inputs[2].values);
    std::vector<Terms> sums(base.size());
    for (std::size_t at = 0; at < base.size(); ++at) sums[at].add(base[at], inputs[0].bounds[at]);
    for_each_index(attributes, inputs, [&](std::int64_t at, std::int64_t target, bool) {
        sums[target].add(source[at], inputs[2].bounds[at]);
    });
    const bool is_certain = is_exact(inputs[1]);
    for (std::size_t at = 0; at < base.size(); ++at) {
        outputs[0].bounds[at] = is_certain ? sums[at].bound(inputs[0].dtype) : unbounded;
    }
}

Rule rule_of(std::string_view op) {
    constexpr std::pair<std::string_view, Rule> rules[] = {
        {"reduce", bound_reduce}, {"matmul", bound_matmul},           {"gather", bound_gather},  {"scan", bound_scan},
        {"sort", bound_sort},     {"scatter_add", bound_scatter_add}, {"scatter", bound_scatter}};
    for (const auto& [name, rule] : rules) {
        if (name == op) return rule;
    }
    return normwise_rule_of(op);
}

}  // namespace

Estimate blank_estimate(const Array& output) {
    const DType dtype = output.dtype();
    return {dtype, host_array(Layout::contiguous(is_floating(dtype) ? DType::f64 : dtype, output.shape())),
            std::vector<double>(output.numel())};
}

Estimates estimate_kernel(const Op& op, const Call& call, const Estimates& inputs) {
    Estimates outputs;
    for (const ArrayRef output : call.outputs) outputs.push_back(blank_estimate(*output));
    std::vector<ArrayRef> operands;
    std::vector<ArrayRef> destinations;
    for (const Estimate& input : inputs) operands.emplace_back(input.values);
    for (const Estimate& output : outputs) destinations.emplace_back(output.values);
    apply(op, operands, call.attributes, destinations);
    rule_of(op.name)(call.attributes, inputs, outputs);
    return outputs;
}

}  // namespace tenon::differential
