// cpu_onednn's reductions, products and indexing against cpu_reference over random layouts, and its use of threads.
#include <thread>

#include "cpu_onednn_fixture.hpp"

namespace tenon {
namespace {

class CpuOnednnBaseOps : public OnCpuOnednn {
protected:
    /// Puts NaN or infinities in a few places, and for a product ones in nearly all others.
    void season(const Array& array, bool multiplies) {
        void* data = array.storage()->buffer();
        const auto count = static_cast<std::int64_t>(array.storage()->bytes() / size_of(array.dtype()));
        for (std::int64_t at = 0; multiplies && at < count; ++at)
            store_element(array.dtype(), data, at, below(2) == 0 ? 1 : -1);
        for (std::int64_t left = is_floating(array.dtype()) ? one_of({0, 0, 1, 5}) : 0; left > 0; --left) {
            store_element(array.dtype(), data, below(count), one_of({NAN, INFINITY, -INFINITY}));
        }
    }

    static Array matrix_of(std::int64_t rows, std::int64_t columns, double value) {
        const Array matrix = Array::empty(Layout::contiguous(DType::f32, {rows, columns}), Device::cpu());
        base::copy(Array::immediate(value), matrix);
        return matrix;
    }
};

TEST_F(CpuOnednnBaseOps, ReducesRandomLayouts) {
    for (int sample = 0; sample < 400 && !HasFailure(); ++sample) {
        const std::string kind = one_of({"sum", "sum", "prod", "max", "min", "argmax", "argmin"});
        const DType dtype = below(2) == 0 ? DType::f32 : all_dtypes[below(8)];
        const Shape shape = random_shape(1 + below(4), one_of({3'000, 120'000}));
        Shape kept = shape;
        Axes axes;
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            if (below(2) == 0) continue;
            axes.push_back(static_cast<std::int64_t>(axis));
            kept[axis] = 1;
        }
        const bool accumulates = kind == "sum" || kind == "prod";
        // A wide range makes the extreme rare, so that it may lie in any thread's share.
        const std::int64_t limit = accumulates ? 3 : one_of({3, 30'000});
        const Array input = random_array(dtype, shape, true, -limit, limit);
        season(input, kind == "prod");
        const bool gives_i64 = kind.starts_with("arg") || (accumulates && !is_floating(dtype));
        SCOPED_TRACE(kind + to_string(axes));
        expect_same_as_reference(base::reduce_op, {input}, {{"axes", axes}, {"kind", kind.c_str()}},
                                 {random_array(gives_i64 ? DType::i64 : dtype, kept, false)});
    }
}

TEST_F(CpuOnednnBaseOps, SumsLongColumnsAccurately) {
    for (const std::int64_t columns : {1, 3, 40}) {
        const std::int64_t rows = 2'000'000 / columns;
        const Array sums =
            apply(base::reduce_op, {matrix_of(rows, columns, 0.1)}, {{"axes", Axes(0)}, {"kind", "sum"}})[0];
        const double expected = 0.1F * static_cast<double>(rows);
        EXPECT_NEAR(load_element<double>(DType::f32, sums.address(), columns - 1), expected, 2e-6 * expected);
    }
}

TEST_F(CpuOnednnBaseOps, MultipliesRandomLayouts) {
    for (int sample = 0; sample < 300 && !HasFailure(); ++sample) {
        const DType dtype = below(2) == 0 ? one_of({DType::f32, DType::f64}) : all_dtypes[below(7)];
        const Shape sizes = random_shape(3 + below(3), one_of({3'000, 1'200'000}));
        const auto matrix = [&](std::int64_t rows, std::int64_t columns, bool repeats) {
            Shape shape = sizes.part(3, sizes.size());
            shape.append(Shape(sizes[rows], sizes[columns]));
            return random_array(dtype, shape, repeats);
        };
        expect_same_as_reference(base::matmul_op, {matrix(0, 1, true), matrix(1, 2, true)}, {}, {matrix(0, 2, false)});
    }
}

TEST_F(CpuOnednnBaseOps, MultipliesADeepTransposedMatrix) {
    set_num_threads(1);
    const Array left =
        base::copy_as(random_array(DType::f32, {65, 515}, false), Layout::strided(DType::f32, {65, 515}, {1, 65}));
    expect_same_as_reference(base::matmul_op, {left, random_array(DType::f32, {515, 67}, false)}, {},
                             {matrix_of(65, 67, NAN)});
}

TEST_F(CpuOnednnBaseOps, Multiplies16BitFactorsWhereTheyLie) {
    for (const DType dtype : {DType::bf16, DType::f16}) {
        for (const Shape& sizes : {Shape{1, 4111, 37}, Shape{7, 70, 301}, Shape{50, 300, 270}, Shape{3, 9, 16}}) {
            const Tensor rows = whole({sizes[0], sizes[1]}).to(dtype);
            const Tensor weight = whole({sizes[2], sizes[1]}).to(dtype);
            weight[3][sizes[1] - 1].fill_(NAN);
            weight[5][0].fill_(INFINITY);
            for (const Tensor& right : {weight.t(), weight.t().contiguous()}) {
                for (const Tensor& left : {rows, rows.t().contiguous().t()}) {
                    expect_same_as_reference(base::matmul_op, {left.array(), right.array()}, {},
                                             {random_array(dtype, {sizes[0], sizes[2]}, false)});
                }
            }
        }
    }
}

TEST_F(CpuOnednnBaseOps, MultipliesBytesExactly) {
    const auto bytes = [&](DType dtype, const Shape& shape) {
        const std::int64_t low = dtype == DType::i8 ? -128 : 0;
        return random_array(dtype, shape, true, low, low + 255);
    };
    for (const Shape& sizes : {Shape{1, 1, 1, 1}, Shape{1, 5, 1031, 70}, Shape{2, 13, 64, 193}, Shape{1, 151, 37, 130},
                               Shape{3, 1, 513, 64}}) {
        const std::int64_t batch = sizes[0], rows = sizes[1], depth = sizes[2], columns = sizes[3];
        const DType left = one_of({DType::u8, DType::i8}), right = one_of({DType::u8, DType::i8});
        expect_same_as_reference(*find_op("integer_matmul"),
                                 {bytes(left, {batch, rows, depth}), bytes(right, {batch, depth, columns}),
                                  bytes(left, {batch, rows, 1}), bytes(right, {batch, 1, columns})},
                                 {}, {zeros({batch, rows, columns + 1}, {DType::i32}).slice(2, 1).array()});
    }
}

TEST_F(CpuOnednnBaseOps, MultipliesBytesOfReducedRangeUpToItsLimit) {
    for (const std::int64_t depth : {7, 518}) {
        const Tensor a = where(rand({8, depth}) < 0.8, 255, randint(0, 256, {8, depth})),
                     a_zero = randint(0, 256, {8, 1});
        const Tensor b = clamp(randint(-200, 200, {depth, 200}), -64, 64), b_zero = randint(70, 180, {1, 200});
        for (const std::int64_t extreme : {64, 65, -65}) {
            b.select(1, 130).fill_(extreme);
            const auto stored = [dtype = one_of({DType::u8, DType::i8})](const Tensor& x) {
                return (dtype == DType::i8 ? x - 128 : x).to(dtype).array();
            };
            expect_same_as_reference(*find_op("integer_matmul"),
                                     {stored(a), stored(b + b_zero), stored(a_zero), stored(b_zero)}, {},
                                     {zeros({8, 200}, {DType::i32}).array()});
        }
    }
}

TEST_F(CpuOnednnBaseOps, MultipliesBytesOfFullRangeAboutTheMiddle) {
    const Tensor a = where(rand({8, 518}) < 0.8, 255, randint(0, 256, {8, 518})).to(DType::u8);
    const Tensor b = clamp(randint(-100, 356, {518, 200}), 0, 255), b_zero = full({1, 200}, 128);
    for (const std::int64_t other_zero : {128, 127, 129}) {
        b_zero.select(1, 130).fill_(other_zero);
        for (const DType dtype : {DType::u8, DType::i8}) {
            const auto stored = [&](const Tensor& x) { return (dtype == DType::i8 ? x - 128 : x).to(dtype).array(); };
            expect_same_as_reference(*find_op("integer_matmul"),
                                     {a.array(), stored(b), a.slice(1, 0, 1).array(), stored(b_zero)}, {},
                                     {zeros({8, 200}, {DType::i32}).array()});
        }
    }
}

TEST_F(CpuOnednnBaseOps, GathersAndScattersRandomLayouts) {
    for (int sample = 0; sample < 120 && !HasFailure(); ++sample) {
        const Shape shape = random_shape(1 + below(3), one_of({3'000, 50'000}));
        const std::int64_t axis = below(std::ssize(shape)), wrap = below(2);
        Shape table = shape;
        table[axis] = 1 + below(2 * shape[axis]);
        Array index = random_array(DType::i64, shape, true, wrap != 0 ? -table[axis] : 0, table[axis] - 1);
        if (below(2) == 0) {
            Strides whole_rows = Shape::filled(shape.size(), 0);
            whole_rows[axis] = index.strides()[axis];
            index = index.view(shape, whole_rows);
        }
        const Attributes attributes{{"axis", axis}, {"wrap", wrap}};
        const DType any = all_dtypes[below(8)], summed = one_of({DType::f32, DType::f64, DType::i32, DType::i64});
        expect_same_as_reference(base::gather_op, {random_array(any, table, true), index}, attributes,
                                 {random_array(any, shape, false)});
        const Array output = random_array(summed, table, false);
        const Array start = below(2) == 0 ? output : random_array(summed, table, true);
        expect_same_as_reference(base::scatter_add_op, {start, index, random_array(summed, shape, true)}, attributes,
                                 {output});
    }
}

TEST_F(CpuOnednnBaseOps, AddsRowsThatItGathers) {
    for (int sample = 0; sample < 40 && !HasFailure(); ++sample) {
        const std::int64_t batch = one_of({1, 1, 3}), width = one_of({8, 13, 64, 150}), terms = one_of({1, 70, 2100});
        const std::int64_t rows = one_of({1, 5, 300}), table_rows = one_of({1, 37}), wrap = below(2);
        const auto column = [&](DType dtype, std::int64_t low, std::int64_t high) {
            const Array values = random_array(dtype, {batch, terms}, true, low, high);
            return values.view({batch, terms, width}, {values.strides()[0], values.strides()[1], 0});
        };
        const auto matrices = [&](std::int64_t count) { return whole({batch, count, width}).contiguous().array(); };
        const Array output = matrices(rows);
        expect_same_as_reference(
            *find_op("gather_add"),
            {below(2) == 0 ? output : matrices(rows), column(DType::i64, -wrap * rows, rows - 1), matrices(table_rows),
             column(DType::i64, (wrap - 1) * table_rows, table_rows - 1), column(DType::f32, -3, 3)},
            {{"axis", 1}, {"wrap", wrap}, {"wrap_picks", 1 - wrap}}, {output});
    }
}

TEST_F(CpuOnednnBaseOps, AFaultOnAnotherThreadIsAnError) {
    const Array index = base::copy_as(matrix_of(300, 300, 0), Layout::contiguous(DType::i64, {300, 300}));
    static_cast<std::int64_t*>(index.address())[index.numel() - 1] = 300;
    const Attributes attributes{{"axis", 1}, {"wrap", 1}};
    EXPECT_ERROR(apply(base::gather_op, {matrix_of(300, 300, 1), index}, attributes), "index 300 is out of range");
}

TEST_F(CpuOnednnBaseOps, LeavesTheProgramsOpenMpSettingsAlone) {
    const auto set_threads = openmp<void(int)>("omp_set_num_threads");
    const auto get_threads = openmp<int()>("omp_get_max_threads");
    const auto set_dynamic = openmp<void(int)>("omp_set_dynamic");
    const auto get_dynamic = openmp<int()>("omp_get_dynamic");
    const int threads_before = get_threads(), dynamic_before = get_dynamic();
    set_threads(7);
    set_dynamic(1);
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16}) {
        matmul(ones({20, 200}).to(dtype), ones({200, 200}).to(dtype));
        conv2d(ones({2, 8, 9, 9}).to(dtype), ones({8, 8, 3, 3}).to(dtype));
        EXPECT_EQ(get_threads(), 7);
        EXPECT_EQ(get_dynamic(), 1);
    }
    set_threads(threads_before);
    set_dynamic(dynamic_before);
}

TEST_F(CpuOnednnBaseOps, SmallOpsStayOnOneThread) {
    const auto threads = [] {
        std::set<std::filesystem::path> all;
        for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task")) all.insert(entry.path());
        return all;
    };
    const auto report_and_exit = [&] {
        const BackendScope backend("cpu_onednn");
        const auto before = threads();
        const Tensor x = ones({2, 8, 6, 6}), weight = ones({8, 8, 3, 3}).requires_grad_();
        const Tensor features = max_pool2d(relu(batch_norm(conv2d(x, weight), {}, {}, {.training = true})), 2);
        softmax(matmul(features.flatten(1), ones({32, 16})), 1).sum().backward();
        matmul(ones({48, 20}), ones({20, 400}));
        std::cerr << "small: " << (threads() == before ? "alone" : "in a team");
        ones({1000, 1000});
        std::cerr << ", large: " << (threads() == before ? "alone" : "in a team");
        std::_Exit(0);
    };
    // In a new process, since OpenMP may keep the threads of earlier teams.
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    EXPECT_EXIT(report_and_exit(), testing::ExitedWithCode(0), "small: alone, large: in a team");
}

TEST_F(CpuOnednnBaseOps, SeveralThreadsRunOnePlan) {
    const auto work = [](double value) {
        const BackendScope backend("cpu_onednn");
        const Array matrix = matrix_of(300, 300, value);
        for (int round = 0; round < 5; ++round) {
            const Array square = apply(base::matmul_op, {matrix, matrix})[0];
            const Array total = apply(base::reduce_op, {square}, {{"axes", {0, 1}}, {"kind", "sum"}})[0];
            EXPECT_EQ(load_element<double>(DType::f32, total.address()), 27e6 * value * value);
        }
    };
    const std::jthread first(work, 1), second(work, 2);
}

}  // namespace
}  // namespace tenon
