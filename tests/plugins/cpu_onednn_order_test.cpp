// cpu_onednn's sorting, selection, running sums and gathering of columns, against cpu_reference.
#include "cpu_onednn_fixture.hpp"

namespace tenon {
namespace {

class CpuOnednnOrder : public OnCpuOnednn {
protected:
    void expect_same_order(const Array& input, std::int64_t axis, std::int64_t k) {
        const Attributes attributes{{"axis", axis}, {"descending", below(2)}};
        Shape shape = input.shape();
        expect_same_as_reference(*find_op("sort"), {input}, attributes,
                                 {random_array(input.dtype(), shape, false), random_array(DType::i64, shape, false)});
        shape[axis] = k;
        expect_same_as_reference(*find_op("topk"), {input}, attributes.with({"k", k}),
                                 {random_array(DType::i64, shape, false)});
    }
};

TEST_F(CpuOnednnOrder, SortsAndSelectsOverRandomLayouts) {
    for (int sample = 0; sample < 64 && !HasFailure(); ++sample) {
        const Shape shape = random_shape(1 + below(3), one_of({300, 10'000}));
        const std::int64_t axis = below(std::ssize(shape)), most = one_of({2, 1000});
        const std::int64_t k = 1 + below(std::min(shape[axis], one_of<std::int64_t>({3, 70, 5000})));
        expect_same_order(random_array(all_dtypes[sample % 8], shape, true, -most, most), axis, k);
    }
}

TEST_F(CpuOnednnOrder, RanksSpecialValuesAndLastBits) {
    constexpr double specials[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1e-310, -1e-40, 1e300};
    for (const std::int64_t length : {11, 700}) {
        std::vector<double> reals;
        std::vector<std::int64_t> integers;
        for (std::int64_t at = 0; at < length; ++at) {
            reals.push_back(below(2) == 0 ? specials[below(9)] : 1 + 0x1p-52 * static_cast<double>(below(50)));
            integers.push_back(below(2) == 0 ? INT64_MIN + below(50) : INT64_MAX - below(50));
        }
        for (const Tensor& values :
             {tensor(reals), tensor(reals).to(DType::f32), tensor(reals).to(DType::f16), tensor(integers)}) {
            for (const std::int64_t k : {std::int64_t{2}, length / 3, length}) expect_same_order(values.array(), 0, k);
        }
    }
}

TEST_F(CpuOnednnOrder, SortsLongLinesInBucketsHoweverTheValuesLie) {
    constexpr std::int64_t length = 17'001;
    const Tensor spread = randint(0, INT64_MAX, length), few = randint(0, 3000, length), rare = rand(length) < 0.01;
    // The last three leave the leading bits of most keys equal.
    for (const Tensor& values :
         {spread, where(rare, NAN, randn(length)), few < 9, where(rare, INT32_MIN, few).to(DType::i32),
          where(rare, spread, few), where(rare, 1e300, 1 + few.to(DType::f64) * 0x1p-52)})
        expect_same_order(values.array(), 0, length / 3);
    expect_same_order(random_array(DType::f32, {2 * length, 2}, false, -9000, 9000), 0, length);
    EXPECT_TRUE(kernels_of([&] { sort(spread); }).contains("sort/buckets"));
}

TEST_F(CpuOnednnOrder, SelectsFromLinesThatKeepImproving) {
    for (const Tensor& values : {arange(3000.0), -arange(3000.0)}) {
        for (const std::int64_t k : {1, 2, 16, 17, 64, 65, 1400}) expect_same_order(values.array(), 0, k);
    }
}

TEST_F(CpuOnednnOrder, FlipsRandomLayouts) {
    for (int sample = 0; sample < 96 && !HasFailure(); ++sample) {
        const Shape shape = random_shape(1 + below(4), one_of({3'000, 60'000}));
        const std::int64_t chosen = 1 + below((1 << shape.size()) - 1);
        Axes axes;
        for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
            if ((chosen >> axis & 1) != 0) axes.push_back(axis);
        }
        const DType dtype = all_dtypes[sample % 8];
        expect_same_as_reference(*find_op("flip"), {random_array(dtype, shape, true, -99, 99)}, {{"axes", axes}},
                                 {random_array(dtype, shape, false)});
    }
}

TEST_F(CpuOnednnOrder, ScansRandomLayouts) {
    for (int sample = 0; sample < 60 && !HasFailure(); ++sample) {
        const Shape shape = random_shape(1 + below(3), one_of({3'000, 50'000}));
        const DType dtype = all_dtypes[sample % 5];
        expect_same_as_reference(*find_op("scan"), {random_array(dtype, shape, true)},
                                 {{"axis", below(std::ssize(shape))}}, {random_array(dtype, shape, false)});
    }
}

TEST_F(CpuOnednnOrder, MultipliesAndCarriesBackOverRandomLayouts) {
    for (int sample = 0; sample < 16 && !HasFailure(); ++sample) {
        const Shape shape = random_shape(1 + below(3), one_of({600, 25'000}));
        const Attributes attributes{{"axis", below(std::ssize(shape))}};
        const DType dtype = all_dtypes[sample % 2];
        const Tensor signs(random_array(dtype, shape, false, -20, 20));
        signs.copy_(sign(signs));
        expect_same_as_reference(*find_op("running_product"), {signs.array()}, attributes,
                                 {random_array(dtype, shape, false)});
        expect_same_as_reference(*find_op("carry_back"), {random_array(dtype, shape, true), signs.array()}, attributes,
                                 {random_array(dtype, shape, false)});
    }
}

TEST_F(CpuOnednnOrder, FollowsExtremesOverRandomLayouts) {
    for (int sample = 0; sample < 32 && !HasFailure(); ++sample) {
        const Shape shape = random_shape(1 + below(3), one_of({3'000, 50'000}));
        const Attributes attributes{{"axis", below(std::ssize(shape))}};
        const DType dtype = one_of({DType::f32, DType::f64, DType::i32, DType::i64});
        expect_same_as_reference(*find_op("running_extreme"), {random_array(dtype, shape, true, -50, 50)},
                                 attributes.with({"largest", below(2)}),
                                 {random_array(dtype, shape, false), random_array(DType::i64, shape, false)});
    }
}

TEST_F(CpuOnednnOrder, SearchesRowsOfAnyLength) {
    for (int sample = 0; sample < 32 && !HasFailure(); ++sample) {
        const DType dtype = one_of({DType::f32, DType::f64, DType::i32, DType::i64});
        Shape shape = random_shape(1 + below(3), 10'000);
        const Tensor rows = sort(Tensor(random_array(dtype, shape, true, -40, 40))).values;
        shape.back() = one_of({1, 15, 33});
        expect_same_as_reference(*find_op("searchsorted"), {rows.array(), random_array(dtype, shape, true, -45, 45)},
                                 {{"right", below(2)}}, {random_array(DType::i64, shape, false)});
    }
}

TEST_F(CpuOnednnOrder, ScattersExtremesOverRandomLayouts) {
    for (int sample = 0; sample < 32 && !HasFailure(); ++sample) {
        const DType dtype = one_of({DType::f32, DType::f64, DType::i32, DType::i64});
        const Shape shape = random_shape(1 + below(3), 30'000);
        const std::int64_t axis = below(std::ssize(shape));
        Shape table = shape;
        table[axis] = one_of({1, 7, 40});
        expect_same_as_reference(
            *find_op("scatter_extreme"),
            {random_array(dtype, table, true, 1, 99), random_array(DType::i64, shape, true, 0, table[axis] - 1),
             random_array(dtype, shape, true, 1, 99)},
            {{"axis", axis}, {"wrap", 0}, {"largest", below(2)}}, {random_array(dtype, table, false)});
    }
}

TEST_F(CpuOnednnOrder, GathersColumnsInStretchesOrOneByOne) {
    const Tensor up = arange(90), down = 89 - up;
    for (const DType dtype : {DType::u8, DType::bf16, DType::f32, DType::i64}) {
        const Tensor table = randint(0, 100, {400, 90}).to(dtype);
        for (const Tensor& columns : {down, up - 90, cat({down.slice(0, 87), up, up * 0 + 5, down}), randperm(90),
                                      cat({up.slice(0, 3, 40), down.slice(0, 0, 1), down.slice(0, 50)})}) {
            const Tensor index = columns.expand({400, -1}), output = empty(index.shape(), {.dtype = dtype});
            expect_same_as_reference(base::gather_op, {table.array(), index.array()}, {{"axis", 1}, {"wrap", 1}},
                                     {output.array()});
        }
    }
    EXPECT_TRUE(kernels_of([&] { index_select(ones({9, 90}), 1, down); }).contains("gather/columns"));
    EXPECT_ERROR(index_select(ones({9, 20}), 1, tensor({0, 20})), "index 20");
}

}  // namespace
}  // namespace tenon
