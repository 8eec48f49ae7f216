#include "../../../examples/mnist/models.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(MixedPrecision);

TEST_P(MixedPrecision, LowersProductsAndRaisesWhatNeedsRange) {
    const nn::Linear layer(4, 3);
    const Tensor x = randn({2, 4});
    const Tensor exact = grad(cross_entropy(layer(x), tensor({0, 2})), layer.weight);

    const Autocast autocast(DType::f16);
    const Tensor y = checkpoint([&](const Tensor& h) { return relu(h * 0 + 1).mean() * layer(h); }, x).to(DType::f16);
    EXPECT_EQ(layer(x).dtype(), DType::f16);
    EXPECT_EQ(conv1d(ones({1, 3}), ones({1, 1, 1}), ones(1)).dtype(), DType::f16);
    EXPECT_EQ(matmul(x, x.t()).dtype(), DType::f16);
    EXPECT_EQ(matmul(x.to(DType::f64), x.t().to(DType::f64)).dtype(), DType::f64);
    for (const Tensor& wide :
         {softmax(y, 1), sum(y), exp(y), log(y), pow(y, 2), norm(y), mse_loss(y, y), cumsum(y, 0)}) {
        EXPECT_EQ(wide.dtype(), DType::f32);
    }
    const Tensor loss = cross_entropy(y, tensor({0, 2}));
    EXPECT_EQ(loss.dtype(), DType::f32);
    const Autocast off(std::nullopt);
    EXPECT_EQ(layer(x).dtype(), DType::f32);
    loss.backward();
    EXPECT_EQ(layer.weight.grad().dtype(), DType::f32);
    EXPECT_CLOSE(layer.weight.grad(), exact, {.absolute = 3e-3});
    EXPECT_ERROR(const Autocast scope{DType::f64}, "bf16 or f16");
}

TEST_P(MixedPrecision, CrossEntropyOfNarrowLogitsIsThatOfTheirWideCopy) {
    const Tensor labels = tensor({3, -100, 0, 39, 7});
    for (const auto& [dtype, reduction] :
         {std::pair(DType::bf16, Reduction::mean), {DType::f16, Reduction::mean}, {DType::f16, Reduction::sum}}) {
        const Tensor logits = (4 * randn({5, 40})).to(dtype).requires_grad_();
        const Tensor expected = cross_entropy(logits.to(DType::f32), labels, {.reduction = reduction});
        const Autocast autocast(dtype);
        const Tensor loss = cross_entropy(logits, labels, {.reduction = reduction});
        EXPECT_EQ(loss.dtype(), DType::f32);
        EXPECT_CLOSE(loss, expected);
        const double scale = reduction == Reduction::mean ? 131072 : 3;
        EXPECT_CLOSE(grad({loss * scale}, {logits})[0], grad({expected * scale}, {logits})[0], {.relative = 0x1p-7});
    }
}

TEST_P(MixedPrecision, ScalerSkipsOverflowsAndRescuesSmallGradients) {
    for (const bool compiles : {false, true}) {
        const Tensor weight = leaf({{1}});
        optim::AdamW optimizer({weight}, {.lr = 0.125, .eps = 0, .weight_decay = 0});
        optim::LossScaler scaler({.growth_interval = 2});
        const auto function = [&](const Tensor& importance) {
            const Autocast autocast(DType::f16);
            optimizer.zero_grad();
            scaler.scale(sum(linear(ones({1, 1}), weight)) * importance).backward();
            scaler.step(optimizer);
        };
        const std::function<void(const Tensor&)> step =
            compiles ? std::function<void(const Tensor&)>(compile(function)) : function;

        step(floats(4));  // 4 * 65536 is beyond f16
        EXPECT_CLOSE(weight, {{1}});
        EXPECT_CLOSE(scaler.factor(), 32768);
        step(floats(0x1p-28));  // unscaled, this is below f16
        EXPECT_EQ(weight.grad().item(), 0x1p-28);
        EXPECT_CLOSE(weight, {{0.875}}) << "the skipped step must not count in the bias correction";
        step(floats(0x1p-28));
        EXPECT_CLOSE(scaler.factor(), 65536);
    }
}

/// The losses of four steps, and then the first parameter.
template <class Model>
Tensor trained(DType dtype, bool compiles) {
    manual_seed(1);
    const DType stored = dtype == DType::bf16 ? DType::f32 : dtype;
    Model model;
    model.to(stored);
    optim::SGD optimizer(model.parameters(), {.lr = 0.002, .momentum = 0.9});
    const auto function = [&](const Tensor& x, const Tensor& labels) {
        const Autocast autocast(dtype == DType::bf16 ? std::optional(dtype) : std::nullopt);
        Tensor loss = cross_entropy(model(x * 0.5 + 0.1), labels);
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        return loss;
    };
    const auto compiled = compile(function);
    Tensors outcome;
    for (int step = 0; step < 4; ++step) {
        const Tensor x = randn({2, 1, 28, 28}, {.dtype = stored});
        const Tensor labels = randint(0, 10, 2);
        outcome.push_back((compiles ? compiled(x, labels) : function(x, labels)).reshape(1));
    }
    if (compiles) {
        EXPECT_LT(compiled.stats().kernels, compiled.stats().recorded_kernels);
    }
    outcome.push_back(model.parameters()[0].flatten());
    return cat(outcome);
}

TENON_SUITE_ON_EACH_BACKEND(CompiledTraining);

template <class Model>
void expect_compiled_as_eager() {
    for (const auto& [dtype, error] : {std::pair(DType::f64, 1e-12), {DType::f32, 1e-5}, {DType::bf16, 2e-2}}) {
        // First, so that the eager run finds the same kernels chosen.
        const Tensor compiled = trained<Model>(dtype, true);
        EXPECT_CLOSE(compiled, trained<Model>(dtype, false), {.relative = error, .absolute = error / 10})
            << name_of(dtype);
    }
}

TEST_P(CompiledTraining, MlpFollowsEagerInEachPrecision) {
    expect_compiled_as_eager<mnist::Mlp>();
}

TEST_P(CompiledTraining, CnnFollowsEagerInEachPrecision) {
    expect_compiled_as_eager<mnist::Cnn>();
}

}  // namespace
}  // namespace tenon::test
