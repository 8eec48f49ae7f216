// Einstein's notation, as a chain of batched matmuls.
#include <tenon/ops.hpp>

#include <array>
#include <cmath>

#include "tensor/image_order.hpp"

namespace tenon {
namespace {

using internal::regrouped;

/// A character for each axis: its letter, or if `...` stands for it, its distance from the last such axis, from 1.
using Labels = std::string;

/// Choosing each pair takes quadratic time.
constexpr std::size_t most_operands = 64;

constexpr std::string_view dots = "...";

bool has(const Labels& labels, char label) {
    return labels.find(label) != Labels::npos;
}

bool is_letter(char label) {
    return (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z');
}

std::size_t count_letters(std::string_view text) {
    return std::ranges::count_if(text, is_letter);
}

/// `unnamed` is the number of axes that its `...` stands for, if it has one.
Labels parse_term(std::string_view text, std::size_t unnamed) {
    Labels labels;
    for (std::size_t at = 0; at < text.size(); ++at) {
        if (at == text.find(dots)) {
            for (std::size_t distance = unnamed; distance > 0; --distance) labels += static_cast<char>(distance);
            at += dots.size() - 1;
        } else if (is_letter(text[at])) {
            labels += text[at];
        } else {
            fail("'", text, "' holds more than letters and one '...'");
        }
    }
    return labels;
}

struct Equation {
    std::vector<Labels> inputs;
    Labels output;
};

Labels implicit_output(const std::vector<Labels>& inputs, std::size_t unnamed) {
    Labels all, output = parse_term(dots, unnamed);
    for (const Labels& each : inputs) all += each;
    std::ranges::sort(all);
    for (const char label : all) {
        if (is_letter(label) && std::ranges::count(all, label) == 1) output += label;
    }
    return output;
}

Equation parse(std::string text, const Tensors& operands) {
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    std::string_view rest = std::string_view(text).substr(0, arrow);
    if (const std::size_t terms = std::ranges::count(rest, ',') + 1; terms != operands.size())
        fail("'", text, "' is for ", terms, " operands, but there are ", operands.size());
    Equation equation;
    std::size_t most_unnamed = 0;
    for (const Tensor& operand : operands) {
        const std::string_view term = rest.substr(0, rest.find(','));
        rest.remove_prefix(std::min(term.size() + 1, rest.size()));
        const std::size_t rank = operand.dim(), unnamed = rank - std::min(rank, count_letters(term));
        if (unnamed >= 'A' || equation.inputs.emplace_back(parse_term(term, unnamed)).size() != rank)
            fail("'", term, "' does not fit an operand of shape ", operand.shape());
        most_unnamed = std::max(most_unnamed, unnamed);
    }
    equation.output = arrow == std::string::npos ? implicit_output(equation.inputs, most_unnamed)
                                                 : parse_term(std::string_view(text).substr(arrow + 2), most_unnamed);
    for (const char label : equation.output) {
        if (std::ranges::count(equation.output, label) > 1) fail("the result has '", Labels(1, label), "' twice");
        if (std::ranges::none_of(equation.inputs, [&](const Labels& each) { return has(each, label); }))
            fail("the result has '", Labels(1, label), "', which no operand has");
    }
    return equation;
}

struct Term {
    Tensor tensor;
    Labels labels;

    /// With its axes in the order of `wanted`, of which it may lack some.
    Tensor arranged(const Labels& wanted) const {
        Axes order;
        for (const char label : wanted) {
            if (has(labels, label)) order.push_back(static_cast<std::int64_t>(labels.find(label)));
        }
        return tensor.permute(order);
    }
};

/// Keeps only the diagonal of axes that share a label.
Term without_repeats(Term term) {
    for (std::size_t first = 0; first < term.labels.size();) {
        const char label = term.labels[first];
        const std::size_t second = term.labels.find(label, first + 1);
        if (second == Labels::npos) {
            ++first;
            continue;
        }
        const Axes both{static_cast<std::int64_t>(first), static_cast<std::int64_t>(second)};
        const Tensor squares = movedim(term.tensor, both, {-2, -1});
        const std::int64_t side = squares.size(-1);
        if (squares.size(-2) != side) fail("'", Labels(1, label), "' names axes of two sizes in one operand");
        Shape shape = squares.shape().part(0, squares.dim() - 2);
        shape.push_back(side * side);
        term.tensor = regrouped(squares, shape).slice(-1, 0, {}, side + 1);
        term.labels.erase(second, 1).erase(first, 1) += label;
    }
    return term;
}

class Contraction {
public:
    Contraction(const Equation& equation, const Tensors& operands) : output_(equation.output) {
        sizes_.fill(1);
        for (std::size_t at = 0; at < operands.size(); ++at) add(without_repeats({operands[at], equation.inputs[at]}));
        for (std::size_t at = 0; at < terms_.size(); ++at) sum_own_axes(at);
    }

    Tensor run() {
        while (terms_.size() > 1) {
            const auto [first, second] = best_pair();
            terms_[first] = multiply(terms_[first], terms_[second], needed_beyond(first, second));
            terms_.erase(terms_.begin() + static_cast<std::ptrdiff_t>(second));
        }
        return regrouped(terms_[0].arranged(output_), shape_of(output_));
    }

private:
    /// An axis of size 1 loses its label, and so broadcasts.
    void add(const Term& term) {
        Labels kept;
        for (std::size_t axis = 0; axis < term.labels.size(); ++axis) {
            const char label = term.labels[axis];
            const std::int64_t size = term.tensor.shape()[axis];
            if (size == 1) continue;
            if (sizes_[label] != 1 && sizes_[label] != size) {
                fail("'", is_letter(label) ? Labels(1, label) : Labels(dots), "' has the sizes ", sizes_[label],
                     " and ", size);
            }
            sizes_[label] = size;
            kept += label;
        }
        terms_.push_back({regrouped(term.tensor, shape_of(kept)), kept});
    }

    Shape shape_of(const Labels& labels) const {
        Shape shape;
        for (const char label : labels) shape.push_back(sizes_[label]);
        return shape;
    }

    /// The labels of the result and of all other terms.
    Labels needed_beyond(std::size_t first, std::size_t second) const {
        Labels needed = output_;
        for (std::size_t at = 0; at < terms_.size(); ++at) {
            if (at != first && at != second) needed += terms_[at].labels;
        }
        return needed;
    }

    void sum_own_axes(std::size_t at) {
        Term& term = terms_[at];
        const Labels needed = needed_beyond(at, at);
        Axes axes;
        for (std::int64_t axis = 0; axis < term.tensor.dim(); ++axis) {
            if (!has(needed, term.labels[axis])) axes.push_back(axis);
        }
        const DType dtype = term.tensor.dtype();
        if (!axes.empty()) term.tensor = sum(term.tensor, axes).to(is_floating(dtype) ? dtype : DType::i64);
        std::erase_if(term.labels, [&](char label) { return !has(needed, label); });
    }

    std::pair<std::size_t, std::size_t> best_pair() const {
        const auto elements = [&](const Labels& labels) {
            double count = 1;
            for (const char label : labels) count *= static_cast<double>(sizes_[label]);
            return count;
        };
        std::pair<std::size_t, std::size_t> best{0, 1};
        std::pair<bool, double> least{true, INFINITY};
        for (std::size_t second = 1; second < terms_.size(); ++second) {
            for (std::size_t first = 0; first < second; ++first) {
                const Labels &left = terms_[first].labels, &right = terms_[second].labels;
                const Labels needed = needed_beyond(first, second);
                Labels kept;
                for (const char label : left + right) {
                    if (has(needed, label) && !has(kept, label)) kept += label;
                }
                // An outer product sums nothing, and so only makes later ones larger.
                const std::pair cost(left.find_first_of(right) == Labels::npos,
                                     elements(kept) - elements(left) - elements(right));
                if (cost >= least) continue;
                least = cost;
                best = {first, second};
            }
        }
        return best;
    }

    Term multiply(const Term& left, const Term& right, const Labels& needed) const {
        Labels batch, rows, summed, columns;
        for (const char label : left.labels)
            (!has(right.labels, label) ? rows : has(needed, label) ? batch : summed) += label;
        for (const char label : right.labels) {
            if (!has(left.labels, label)) columns += label;
        }
        const auto as_matrices = [&](const Term& term, const Labels& down, const Labels& across) {
            const Shape shape{shape_of(batch).numel(), shape_of(down).numel(), shape_of(across).numel()};
            return regrouped(term.arranged(batch + down + across), batch.empty() ? shape.part(1, 3) : shape);
        };
        Tensor a = as_matrices(left, rows, summed), b = as_matrices(right, summed, columns);
        // A sum may have widened one of them.
        if (a.dtype() == DType::i64 && !is_floating(b.dtype())) b = b.to(DType::i64);
        if (b.dtype() == DType::i64 && !is_floating(a.dtype())) a = a.to(DType::i64);
        const Labels labels = batch + rows + columns;
        return {regrouped(summed.empty() ? a * b : matmul(a, b), shape_of(labels)), labels};
    }

    Labels output_;
    std::vector<Term> terms_;

    /// By label.
    std::array<std::int64_t, 128> sizes_{};
};

}  // namespace

Tensor einsum(std::string_view equation, const Tensors& operands) {
    return named("einsum", [&] {
        if (operands.size() > most_operands) fail("it takes at most ", most_operands, " operands");
        return Contraction(parse(std::string(equation), operands), operands).run();
    });
}

}  // namespace tenon
