// The oracle's bounds must admit every right answer, and little else.
#include "testing/oracle.hpp"
#include <tenon/core/op.hpp>
#include "testing/host_array.hpp"

#include <cmath>

#include "check/evaluate.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

using differential::Estimate;
using differential::Oracle;

constexpr double epsilon = 0x1p-23;

double first_value(const Estimate& estimate) {
    return differential::to_doubles(estimate.values)[0];
}

TEST(Oracle, KeepsF64BetweenKernels) {
    const Oracle oracle;
    const Estimate result = oracle.estimate(((floats({1}) + 0x1p-40) - 1).array());
    EXPECT_EQ(result.dtype, DType::f32);
    EXPECT_EQ(first_value(result), 0x1p-40);
    EXPECT_NEAR(result.bounds[0], 2 * epsilon, epsilon / 8);  // so the 0 that f32 gives is right
}

TEST(Oracle, AllowsNoErrorInCopiesCastsOrDraws) {
    const Oracle oracle;
    const Tensor x = rand({3, 5});
    for (const Tensor& exact :
         {x, x.t().contiguous(), x.to(DType::bf16), relu(x), amax(x, 1), sort(x).indices, x > 0.5}) {
        EXPECT_EQ(oracle.estimate(exact.array()).bounds, std::vector<double>(exact.numel()));
    }
}

TEST(Oracle, BoundsASumByItsTermsHoweverTheyCancel) {
    const Oracle oracle;
    const Estimate cancelled = oracle.estimate(sum(floats({1000.5, -1000.5})).array());
    EXPECT_EQ(first_value(cancelled), 0);
    EXPECT_NEAR(cancelled.bounds[0], 2001 * epsilon, epsilon);
    EXPECT_LT(oracle.estimate(sum(ones({50'000})).array()).bounds[0], 1);  // one dropped term shows
}

TEST(Oracle, AdmitsAdditionsInAnotherOrder) {
    const Oracle oracle;
    for (const float large : {1000.0F, 1000.1F}) {
        const float small = 0.001F;
        const Estimate result = oracle.estimate((floats({large}) + floats({-large}) + floats({small})).array());
        EXPECT_NEAR((small + large) - large, first_value(result), result.bounds[0]);
    }
}

TEST(Oracle, AdmitsBothSidesOfAJumpOnlyWhenItIsNear) {
    const Oracle oracle;
    const Tensor x = floats({0.3, 0.35}) * 10;
    EXPECT_EQ(oracle.estimate((x > 3).array()).bounds, (std::vector<double>{1, 0}));
    const Estimate floored = oracle.estimate(floor(x).array());
    EXPECT_GE(floored.bounds[0], 1);
    EXPECT_EQ(floored.bounds[1], 0);
}

TEST(Oracle, DecidesAPoolingsWinnerUnlessItIsNearlyTied) {
    const Oracle oracle;
    const Tensor inexact = (floats({1, 2, 4, 3, 5, 5}) * 0.1).reshape({1, 1, 6});
    const Attributes window{{"window", Shape(2)}, {"stride", Shape(2)}, {"padding", Shape(0)}, {"dilation", Shape(1)}};
    const Estimate argmax = oracle.estimate(apply(*find_op("max_pool_winners"), {inexact.array()}, window)[0]);
    EXPECT_EQ(differential::to_doubles(argmax.values), (std::vector<double>{1, 0, 0}));
    EXPECT_EQ(argmax.bounds[0], 0);
    EXPECT_EQ(argmax.bounds[1], 0);
    EXPECT_GE(argmax.bounds[2], 1);
}

TEST(Oracle, DemandsTheInfinityOfAnOverflow) {
    const Oracle oracle;
    for (const Tensor& result : {exp(floats({100})), exp(floats({12}).to(DType::f16))}) {
        EXPECT_EQ(first_value(oracle.estimate(result.array())), INFINITY);
        EXPECT_EQ(oracle.estimate(result.array()).bounds[0], 0);
    }
    EXPECT_LT(oracle.estimate(sigmoid(floats({-100})).array()).bounds[0], 1e-36);
}

/// The results that would pass although they were off by one part in a thousand, among all of them.
struct Looseness {
    int loose = 0;
    int all = 0;

    void add(const Estimate& result) {
        const std::vector<double> values = differential::to_doubles(result.values);
        for (std::size_t at = 0; at < values.size(); ++at) {
            const double size = std::isfinite(values[at]) ? std::fabs(values[at]) : 0;
            loose += result.bounds[at] > 1e-3 * size + 1e-5 ? 1 : 0;
            ++all;
        }
    }
};

/// Some samples are ill-conditioned on purpose, such as a deviation about a large mean, but they must stay few.
TEST(Oracle, IsTightForEveryOp) {
    Looseness overall;
    for (const check::Row& row : check::table()) {
        std::map<std::string, Looseness> by_result;
        for (int number = 0; number < 360; ++number) {
            check::Sampler sampler({.op = row.name, .number = number});
            if (sampler.size() != check::Sampler::Size::small) continue;
            row.sample(sampler);
            const auto results = check::run_on_oracle(sampler.call(), &sampler).results;
            // 16 bits do not hold one part in a thousand, and neither do the pooling argmax among such values.
            const auto is_narrow = [](const auto& each) { return size_of(each.estimate.dtype) == 2; };
            const bool has_narrow_argmax =
                std::string_view(row.name) == "internal.region" && std::ranges::any_of(results, is_narrow);
            for (const auto& [label, result] : results) {
                if (size_of(result.dtype) == 2 || (has_narrow_argmax && result.dtype == DType::u8)) continue;
                by_result[label].add(result);
                overall.add(result);
            }
        }
        for (const auto& [label, each] : by_result) EXPECT_LE(each.loose, each.all / 3) << row.name << " " << label;
    }
    EXPECT_LT(overall.loose, overall.all / 200);
}

TEST(Comparison, MatchesSpecialValuesExactlyAndIntegersInFull) {
    const auto differs = [](double actual, double expected, double bound) {
        const Estimate estimate{DType::f32, differential::host_array(DType::f64, {}, {expected}), {bound}};
        return find_mismatch(differential::host_array(DType::f32, {}, {actual}), estimate).has_value();
    };
    EXPECT_FALSE(differs(NAN, NAN, 0));
    EXPECT_FALSE(differs(1.5, 1, 0.5));
    EXPECT_FALSE(differs(NAN, 1, INFINITY));
    EXPECT_TRUE(differs(1.5, 1, 0.25));
    EXPECT_TRUE(differs(NAN, 1, 1e30));
    EXPECT_TRUE(differs(1, NAN, 1e30));
    EXPECT_TRUE(differs(-INFINITY, INFINITY, 1e30));

    const BackendScope backend("cpu_reference");
    const Tensor large = tensor({std::int64_t{1} << 60});
    EXPECT_TRUE(find_mismatch((large + 1).array(), Estimate{DType::i64, large.array(), {0}}));
}

}  // namespace
}  // namespace tenon::test
