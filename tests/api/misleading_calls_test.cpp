// Calls that could be taken for something else do what they look like, do not compile, or throw.
#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(MisleadingCalls);

#define COMPILES(call) ([](const auto& x) { return requires { call; }; }(Tensor()))

TEST(Arguments, OfTheWrongKindDoNotCompile) {
    EXPECT_TRUE(COMPILES(x.mean(2, true)));
    EXPECT_TRUE(COMPILES(max(x, std::size_t{0})));
    EXPECT_FALSE(COMPILES(x.mean(2, 3)));
    EXPECT_FALSE(COMPILES(sum(x, 0, 1)));
    EXPECT_FALSE(COMPILES(norm(x, 2, 0, 1)));
    EXPECT_FALSE(COMPILES(x.sum(true)));
    EXPECT_FALSE(COMPILES(var(x, false)));
    EXPECT_FALSE(COMPILES(max(x, 0.0)));
    EXPECT_FALSE(COMPILES(x.min(1.0F)));
    EXPECT_FALSE(COMPILES(sort(x, true)));
    EXPECT_FALSE(COMPILES(topk(x, 3, false)));
    EXPECT_FALSE(COMPILES(x.to(0)));
}

TEST(Arguments, MayBeOneSizeInBraces) {
    const int width = 5;
    EXPECT_EQ(nn::LayerNorm({width}).weight.shape(), Shape(5));
    EXPECT_EQ(nn::RMSNorm({width}).weight.shape(), Shape(5));
    EXPECT_EQ(nn::LayerNorm({2, width}).weight.shape(), Shape(2, 5));
}

TEST(Shapes, CountNegativePositionsFromTheLast) {
    const Shape shape{2, 3, 7};
    EXPECT_EQ(shape[-1], 7);
    EXPECT_EQ(shape[-3], 2);
    EXPECT_ERROR(shape[-4], "-4", "[2, 3, 7]");
    EXPECT_ERROR(shape[3], "no axis 3");
}

TEST_P(MisleadingCalls, AViewOfAnImageReadsAsInPyTorch) {
    const Tensor x = arange(24.0).view({2, 3, 2, 2}).requires_grad_();
    const Tensor flat = avg_pool2d(x, 1).view({2, -1});
    EXPECT_CLOSE(flat, arange(24.0).view({2, 12}));
    EXPECT_CLOSE(grad(sum(flat * flat), x), 2 * x);
}

TEST_P(MisleadingCalls, NoWriteIsLostWhereAViewHadToCopy) {
    const auto image = [] { return avg_pool2d(ones({2, 3, 2, 2}), 1); };
    const Tensor source = image(), flat = source.view(-1), other = source.view({2, -1});
    flat[0] = 5;
    EXPECT_CLOSE(flat.sum(), 28);
    EXPECT_ERROR(source.sum(), "missed a write", "contiguous()");
    EXPECT_ERROR(other.to_vector<float>(), "missed a write");

    const Tensor changed = image(), earlier = changed.view(-1);
    changed += 1;
    EXPECT_ERROR(earlier + 1, "missed a write");
    EXPECT_CLOSE(changed.view(-1).sum(), 48);

    const auto write_then_read = compile([&] {
        const Tensor inner = image();
        inner.view(-1).zero_();
        return inner.sum();
    });
    EXPECT_ERROR(write_then_read(), "missed a write");
}

TEST_P(MisleadingCalls, AnImageSharesMemoryWhereItWouldInPyTorch) {
    const auto image = [] { return avg_pool2d(ones({2, 3, 2, 2}), 1); };
    const Tensor flattened = image(), reshaped = image();
    flattened.flatten(1).mul_(2);
    reshaped.reshape({6, 4}).mul_(2);
    EXPECT_ERROR(flattened.sum(), "missed a write");
    EXPECT_ERROR(reshaped.sum(), "missed a write");

    const Tensor kept = image();
    kept.permute({0, 2, 3, 1}).contiguous().add_(1);
    kept.permute({0, 2, 3, 1}).reshape({8, 3}).add_(1);
    kept.flatten(2).transpose(1, 2).contiguous().add_(1);
    kept.transpose(2, 3).reshape({2, 12}).add_(1);
    EXPECT_CLOSE(kept.sum(), 24) << "all of these copy";
    kept.flatten(2).transpose(1, 2).add_(1);
    kept.permute({0, 2, 3, 1}).reshape({2, 4, 3}).add_(1);
    EXPECT_CLOSE(kept.sum(), 72) << "and these do not";
    kept[kept > 0] = 2;
    EXPECT_CLOSE(kept.sum(), 48);
}

TEST_P(MisleadingCalls, MovingBorrowedMemoryCopiesOnEveryDevice) {
    float buffer[] = {1, 2};
    const Tensor shared = from_blob(buffer, 2), moved = shared.to(current_device());
    buffer[0] = 9;
    EXPECT_CLOSE(moved, {1, 2});
    EXPECT_CLOSE(shared.cpu(), {9, 2});
}

TEST_P(MisleadingCalls, AFiniteNumberDoesNotBecomeInfinite) {
    const Tensor x = zeros(2, {.dtype = DType::f16});
    EXPECT_ERROR(masked_fill(x, x == 0, -1e9), "masked_fill", "does not fit in f16");
    EXPECT_ERROR(where(x == 0, 70'000, x), "f16");
    EXPECT_ERROR(x.fill_(1e5), "f16");
    EXPECT_ERROR(x[0] = 1e5, "f16");
    EXPECT_ERROR(pad(x, {1, 1}, {.value = -1e9}), "f16");
    EXPECT_ERROR(full(1, 1e39), "f32");
    EXPECT_CLOSE(masked_fill(x, x == 0, -INFINITY), {-INFINITY, -INFINITY});
    EXPECT_CLOSE(masked_fill(x, x == 0, -65504), {-65504, -65504});
}

TEST_P(MisleadingCalls, AnAssignmentThatFailsWritesNothing) {
    const Tensor x = zeros({3, 4});
    EXPECT_ERROR(index_put_(x, {tensor({0, 9, 1})}, 1, true), "9");
    EXPECT_ERROR(index_put_(x, {Slice(), tensor({0, -5})}, 1), "-5");
    EXPECT_ERROR(index_put_(x, {tensor({1, 0}), tensor({1, 4})}, 1), "4");
    EXPECT_ERROR(index_put_(x, {tensor({0}), tensor({7})}, 1), "7");
    EXPECT_ERROR(x[tensor({2, 3})] += 1, "3");
    EXPECT_CLOSE(x, zeros({3, 4}));
}

}  // namespace
}  // namespace tenon::test
