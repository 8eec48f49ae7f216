// Every gradient rule in the table, against central differences along random directions.
#include "testing/host_array.hpp"

#include <cmath>

#include "check/table.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

using check::Argument;
using check::Case;

constexpr double step = 1e-6;
constexpr int samples_per_op = TENON_CHECK_SAMPLES;

void shift(Argument& value, const std::string& path, const std::string& wanted, const Tensor& by) {
    for (std::size_t at = 0; at < value.items.size(); ++at) shift(value.items[at], text_of(path, "/", at), wanted, by);
    if (path != wanted) return;
    value.tensor = differential::download({value.tensor})[0];
    Tensor(value.tensor).add_(by);
}

/// The number that is differentiated, with the leaves that it was computed from.
struct Objective {
    Tensor value;
    Tensors leaves;
    /// The sum of its terms' magnitudes, which sets the noise of a difference.
    double scale = 0;
};

/// Of order 1, a random weighted sum of the outputs. Of order 2, one of the gradients of the outputs' weighted squares,
/// in which the incoming gradient too depends on the inputs.
Objective objective(const check::Row& row, const Case& call, int order) {
    check::Arguments arguments(call);
    Generator generator(order);
    const auto weighted_sum = [&](const Tensors& parts, bool squares) {
        Objective result{zeros({}, {.dtype = DType::f64})};
        for (const Tensor& part : parts) {
            if (!part.defined() || !is_floating(part.dtype())) continue;
            const Tensor terms =
                (squares ? part * part : part) * randn(part.shape(), {.dtype = DType::f64, .generator = &generator});
            result.value = result.value + sum(terms);
            result.scale += sum(abs(terms)).item();
        }
        return result;
    };
    Tensors leaves;
    for (const std::string& path : call.differentiated) leaves.push_back(arguments.at(path));
    Objective result = weighted_sum(row.call(arguments).tensors, order == 2);
    if (order == 2 && result.value.requires_grad()) {
        result = weighted_sum(grad({result.value}, leaves, {.create_graph = true, .allow_unused = true}), false);
    }
    result.leaves = leaves;
    return result;
}

/// Returns the number of derivatives compared.
int compare_derivatives(const check::Row& row, const Case& call, int order) {
    const Objective centre = objective(row, call, order);
    if (!std::isfinite(centre.scale)) return 0;  // the mean of nothing, or the like
    const Tensors gradients = centre.value.requires_grad() ? grad({centre.value}, centre.leaves, {.allow_unused = true})
                                                           : Tensors(centre.leaves.size());
    for (std::size_t at = 0; at < gradients.size(); ++at) {
        const Tensor direction = randn(centre.leaves[at].shape(), {.dtype = DType::f64});
        const auto moved = [&](double distance) {
            Case other = call;
            for (auto& [name, value] : other.args) shift(value, name, call.differentiated[at], direction * distance);
            return objective(row, other, order).value.item();
        };
        const double numeric = (moved(step) - moved(-step)) / (2 * step);
        const Tensor terms = gradients[at].defined() ? gradients[at] * direction : direction * 0;
        const double allowed = 1e-6 * sum(abs(terms)).item() + 1e-14 * (centre.scale + 1) / step;
        EXPECT_NEAR(sum(terms).item(), numeric, allowed) << "order " << order << " by " << call.differentiated[at];
    }
    return static_cast<int>(gradients.size());
}

void check_table(int order) {
    const BackendScope backend("cpu_reference");
    int rules = 0;
    for (const check::Row& row : check::table()) {
        manual_seed(0);  // so that a new row changes no other's directions
        int compared = 0;
        for (int number = 0; number < samples_per_op * (row.is(check::layer) ? 3 : 1); ++number) {
            SCOPED_TRACE(text_of(row.name, " sample ", number));
            check::Sampler sampler({.op = row.name, .number = number, .smooth = true});
            row.sample(sampler);
            if (sampler.call().differentiated.empty()) continue;
            try {
                compared += compare_derivatives(row, sampler.call(), order);
            } catch (const Error& error) {
                const bool is_refusal =
                    std::string_view(error.what()).find("second derivative") != std::string_view::npos;
                EXPECT_TRUE(order == 2 && row.is(check::once_differentiable) && is_refusal) << error.what();
            }
        }
        rules += compared > 0 ? 1 : 0;
    }
    EXPECT_GT(rules, 100);
}

TEST(Derivatives, FirstMatchFiniteDifferences) {
    check_table(1);
}

TEST(Derivatives, SecondMatchFiniteDifferencesOrAreRefused) {
    check_table(2);
}

}  // namespace
}  // namespace tenon::test
