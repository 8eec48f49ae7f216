#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(TensorBasics);

TEST_P(TensorBasics, ComeFromNestedListsWithPyTorchsDtypes) {
    const Tensor matrix = tensor({{1, 2, 3}, {4, 5, 6.5}});
    EXPECT_EQ(matrix.shape(), Shape(2, 3));
    EXPECT_EQ(matrix.dtype(), DType::f32);
    EXPECT_EQ(matrix.device(), current_device());
    EXPECT_EQ(matrix.to_vector<float>(), (std::vector<float>{1, 2, 3, 4, 5, 6.5}));
    EXPECT_EQ(tensor({{1}, {2}}).shape(), Shape(2, 1));
    EXPECT_EQ(tensor({1, 2}).dtype(), DType::i64);
    EXPECT_EQ(tensor({true, false}).dtype(), DType::boolean);
    EXPECT_EQ(tensor(2.5).dim(), 0);
    EXPECT_EQ(tensor(0.1, {.dtype = DType::f64}).item(), 0.1);
    EXPECT_EQ(tensor(INT64_MAX).item<std::int64_t>(), INT64_MAX);
    EXPECT_ERROR(tensor({{1, 2}, {3}}), "[1]", "[2]");
    EXPECT_ERROR(tensor({300}, {.dtype = DType::u8}), "300", "u8");
}

TEST_P(TensorBasics, ComeFromVectorsAndSpans) {
    const std::vector<double> values{1.5, 2.5};
    EXPECT_EQ(tensor(values).dtype(), DType::f64);
    EXPECT_CLOSE(tensor(std::span(values), {.dtype = DType::f16}), {1.5, 2.5});
    EXPECT_CLOSE(tensor(std::vector<short>{-3, 4}), {-3, 4});
    EXPECT_EQ(tensor(std::vector<bool>{true, false}).to_vector<bool>(), (std::vector<bool>{true, false}));
    EXPECT_EQ(tensor(std::vector<float>()).shape(), Shape(0));
}

TEST_P(TensorBasics, GetAndSetSingleElements) {
    const Tensor x = zeros({2, 3}, {.dtype = DType::bf16});
    x.t().set({-1, 0}, 2.5);
    EXPECT_EQ(x.get<float>({0, 2}), 2.5F);
    EXPECT_EQ(x.sum().item(), 2.5);
    EXPECT_ERROR(x.get({2, 0}), "[2, 0]", "[2, 3]");
    EXPECT_ERROR(x.get(1), "rank");
    EXPECT_ERROR(x.item(), "item", "[2, 3]");
    EXPECT_ERROR(Tensor().sum(), "undefined");
}

TEST_P(TensorBasics, MoveBetweenDevicesWithAnyStrides) {
    const Tensor x = arange(12).reshape({3, 4}).t().slice(0, 1, {}, 2);
    EXPECT_CLOSE(x.to("cpu").to(current_device()), {{1, 5, 9}, {3, 7, 11}});
    EXPECT_CLOSE(x + tensor(1, {.device = "cpu"}), {{2, 6, 10}, {4, 8, 12}});
}

TEST_P(TensorBasics, PromoteAsPyTorchDoes) {
    const auto of = [](DType dtype, const Shape& shape = 2) { return ones(shape, {.dtype = dtype}); };
    EXPECT_EQ((of(DType::bf16) + of(DType::f16)).dtype(), DType::f32);
    EXPECT_EQ((of(DType::i64) + of(DType::f16)).dtype(), DType::f16);
    EXPECT_EQ((of(DType::u8) + of(DType::i32)).dtype(), DType::i32);
    EXPECT_EQ((of(DType::f16) * 2.5).dtype(), DType::f16);
    EXPECT_EQ((2.5 * of(DType::i32)).dtype(), DType::f32);
    EXPECT_EQ((of(DType::u8) + 1).dtype(), DType::u8);
    EXPECT_EQ((of(DType::boolean) + 1).dtype(), DType::i64);
    EXPECT_EQ((of(DType::boolean) + true).dtype(), DType::boolean);
    EXPECT_EQ((of(DType::f32) + of(DType::f64, {})).dtype(), DType::f32);
    EXPECT_EQ((of(DType::i32) + of(DType::f64, {})).dtype(), DType::f64);
    EXPECT_EQ((of(DType::i32) / of(DType::i32)).dtype(), DType::f32);
    EXPECT_TRUE((full({}, 0.1, {.dtype = DType::bf16}) == 0.1).item<bool>());
    EXPECT_TRUE(all(of(DType::i32) < (std::int64_t{1} << 32)).item<bool>());
    EXPECT_ERROR(of(DType::i32) += 0.5, "add_", "f32", "i32");
    EXPECT_ERROR(-of(DType::boolean), "neg", "bool");
}

TEST_P(TensorBasics, NameTheOpAndShapesWhenTheyDoNotFit) {
    EXPECT_ERROR(ones({2, 3}) + ones(4), "add: ", "[2, 3]", "[4]");
    EXPECT_ERROR(ones(3) += ones({2, 3}), "add_: ", "[2, 3]", "[3]");
    EXPECT_ERROR(matmul(ones({2, 3}), ones({3, 2}, {.dtype = DType::f64})), "matmul: ", "f32", "f64");
    EXPECT_ERROR(ones({2, 3}).reshape({4, -1}), "reshape", "[2, 3]", "[4, -1]");
    EXPECT_ERROR(sum(ones({2, 3}), 2), "sum", "axis 2", "[2, 3]");
    EXPECT_ERROR(cat({ones({2, 3}), ones({2, 4})}), "cat", "[2, 3]", "[2, 4]");
    EXPECT_ERROR(mse_loss(ones({3, 1}), ones(3)), "mse_loss", "[3, 1]", "[3]");
    EXPECT_ERROR(zeros({2, -1}), "zeros", "negative");
    EXPECT_ERROR(empty({INT64_MAX, 2}), "too large");
    EXPECT_ERROR(remainder(tensor({1, 2}), tensor({1, 0})), "division by zero");
    EXPECT_CLOSE(ones(2) + 1, {2, 2});
}

TEST_P(TensorBasics, ViewOnlyWhereNoCopyIsNeeded) {
    const Tensor x = zeros({2, 3});
    x.view({3, -1})[2] = 1;
    EXPECT_CLOSE(x, {{0, 0, 0}, {0, 1, 1}});
    EXPECT_ERROR(x.t().view(6), "view: ", "[3, 2]", "[6]", "use reshape");
    EXPECT_ERROR(x.view(5), "view: ", "[2, 3]", "[5]");
}

TEST_P(TensorBasics, HaveMethodsThatMatchTheFreeFunctions) {
    const Tensor x = floats({{1, -2, 3}, {6, 5, -4}});
    const Tensor positive = abs(x), counts = tensor({3, 1, 1, 3});
    const std::pair<Tensor, Tensor> pairs[] = {
        {x.abs(), positive},
        {positive.sqrt(), sqrt(positive)},
        {x.exp(), exp(x)},
        {positive.log(), log(positive)},
        {x.tanh(), tanh(x)},
        {x.sigmoid(), sigmoid(x)},
        {x.relu(), relu(x)},
        {x.pow(3), pow(x, 3)},
        {x.clamp(0, 4), clamp(x, 0, 4)},
        {x.masked_fill(x > 2, 9), masked_fill(x, x > 2, 9)},
        {x.softmax(0), softmax(x, 0)},
        {x.log_softmax(1), log_softmax(x, 1)},
        {x.matmul(positive.t()), matmul(x, positive.t())},
        {x.narrow(1, 1, 2), narrow(x, 1, 1, 2)},
        {x.chunk(3, 1)[2], select(x, 1, 2).unsqueeze(1)},
        {x.argmin(1, true), argmin(x, 1, true)},
        {(x > 0).any(0), any(x > 0, 0)},
        {(x > 0).all(0), all(x > 0, 0)},
        {x.max(), max(x)},
        {x.min(), min(x)},
        {x.max(1, true).values, amax(x, 1, true)},
        {x.min(0).indices, argmin(x, 0)},
        {x.isclose(positive), x > 0},
        {x.hypot(2), hypot(x, 2)},
        {x.logaddexp(2), logaddexp(x, 2)},
        {(positive / 7).logit(), logit(positive / 7)},
        {counts.bitwise_left_shift(2), counts * 4},
        {counts.bitwise_right_shift(1), floor_divide(counts, 2)},
        {x.addmm(matmul(x, x.t()), positive), addmm(x, matmul(x, x.t()), positive)},
        {x.baddbmm(matmul(x, x.t()).unsqueeze(0), positive.unsqueeze(0))[0], addmm(x, matmul(x, x.t()), positive)},
        {x.kron(positive), kron(x, positive)},
        {x.cross(positive), cross(x, positive)},
        {(x > 0).to(DType::f32).bernoulli(), (x > 0).to(DType::f32)},
        {(x > 5).to(DType::f32)[1].multinomial(1), zeros(1, {.dtype = DType::i64})},
        {counts.bincount(), bincount(counts)},
        {x.histc(3, -2, 4), histc(x, 3, -2, 4)},
        {counts.unique(), unique(counts)},
        {counts.unique_consecutive(), unique_consecutive(counts)},
        {x.quantile(0.3), quantile(x, 0.3)},
    };
    for (const auto& [method, function] : pairs) EXPECT_CLOSE(method, function);
    EXPECT_TRUE(x.cpu().device().is_cpu());
    EXPECT_EQ(x.to("cpu", DType::f64).dtype(), DType::f64);
}

TEST_P(TensorBasics, MayBeEmpty) {
    const Tensor e = empty({2, 0}, {.requires_grad = true});
    const Tensor other = empty({0, 3}, {.requires_grad = true});
    const Tensor y = matmul(e, other);
    EXPECT_CLOSE(y, {{0, 0, 0}, {0, 0, 0}});
    y.sum().backward();
    EXPECT_EQ(e.grad().shape(), Shape(2, 0));
    EXPECT_EQ(other.grad().shape(), Shape(0, 3));
    EXPECT_EQ(cat({y, e}, 1).shape(), Shape(2, 3));
    EXPECT_EQ((tensor(2.0) * e).shape(), Shape(2, 0));
    EXPECT_CLOSE(sum(e), 0);
    EXPECT_CLOSE(mean(e), NAN);
    EXPECT_ERROR(max(e), "max", "[2, 0]");
    EXPECT_ERROR(matmul(other, ones({2, 2})), "[0, 3]", "[2, 2]");
}

TEST_P(TensorBasics, PrintAsNumPyDoes) {
    EXPECT_EQ(to_string(tensor({{1, -20}, {3, 4}})), "[[  1, -20],\n [  3,   4]]");
    EXPECT_EQ(to_string(tensor({1.0, 20.0})), "[ 1., 20.]");
    EXPECT_EQ(to_string(tensor({0.5, NAN, -INFINITY})), "[0.5000,    nan,   -inf]");
    EXPECT_EQ(to_string(tensor({1e-6, 1.0}), {.precision = 1}), "[1.0e-06, 1.0e+00]");
    EXPECT_EQ(to_string(tensor(true)), "true");
    EXPECT_EQ(to_string(zeros({2, 0})), "[] of shape [2, 0]");
    EXPECT_EQ(to_string(arange(2000)), "[   0,    1,    2, ..., 1997, 1998, 1999]");
    EXPECT_EQ(to_string(arange(9).reshape({3, 3}), {.threshold = 4, .edge_items = 1}),
              "[[0, ..., 2],\n ...,\n [6, ..., 8]]");
    EXPECT_EQ(to_string(arange(2).reshape({2, 1, 1})), "[[[0]],\n\n [[1]]]");
    EXPECT_EQ(to_string(arange(5), {.line_width = 10}), "[0, 1, 2,\n 3, 4]");
}

TEST(HostMemory, IsBorrowedWithoutACopy) {
    std::vector<float> values{1, 2, 3, 4};
    const Tensor x = from_blob(values.data(), {2, 2});
    x *= 2;
    EXPECT_EQ(values, (std::vector<float>{2, 4, 6, 8}));
    // Two borrowings of one buffer are still seen to overlap.
    from_blob(values.data() + 1, 3).copy_(from_blob(values.data(), 3));
    EXPECT_EQ(values, (std::vector<float>{2, 2, 4, 6}));
    EXPECT_ERROR(from_blob(static_cast<float*>(nullptr), 2), "null");
    EXPECT_ERROR(from_blob(reinterpret_cast<char*>(values.data()) + 1, DType::f32, 2), "aligned");
}

TEST(HostMemory, IsReachedThroughACheckedSpan) {
    const Tensor x = zeros({2, 3}, {.device = "cpu"});
    x.span<float>()[4] = 7;
    EXPECT_EQ(x.get({1, 1}), 7);
    EXPECT_EQ(x.select(0, 1).span<const float>()[1], 7);
    EXPECT_ERROR(x.span<double>(), "f32", "f64");
    EXPECT_ERROR(x.t().span<float>(), "not contiguous");
}

}  // namespace
}  // namespace tenon::test
