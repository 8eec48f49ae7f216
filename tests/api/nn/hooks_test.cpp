// Hooks, the names of layers in errors, and the search for a NaN.
#include <thread>

#include "testing.hpp"

namespace tenon::test {
namespace {

struct Attention : nn::Module {
    nn::Linear q{4, 4};
    TENON_MEMBERS(q)
};

struct Block : nn::WithHooks<Block> {
    Attention attention;
    TENON_MEMBERS(attention)

    Tensor forward(const Tensor& x, double shift = 0) const { return sqrt(abs(attention.q(x)) + shift); }
};

struct Model : nn::Module {
    Model() : blocks(4) {}

    std::vector<Block> blocks;
    nn::Sequential head{nn::ReLU(), nn::Linear(4, 2)};
    TENON_MEMBERS(blocks, head)
};

std::string message_of(const std::function<void()>& body) {
    try {
        body();
    } catch (const Error& error) {
        return error.what();
    }
    return "nothing was thrown";
}

#define EXPECT_ERROR_STARTS(statement, start) \
    EXPECT_EQ(message_of([&] { statement; }).substr(0, std::string_view(start).size()), start)

TEST(LayerNames, AreInErrorsOfAModelThatNothingHasWalked) {
    const Model model;
    EXPECT_ERROR_STARTS(model.blocks[3](ones(5)), "blocks.3.attention.q: linear: ");
    EXPECT_ERROR_STARTS(model.head(ones(5)), "head.1: linear: ");
    EXPECT_ERROR_STARTS(nn::Linear(2, 2)(ones(5)), "linear: ");
}

TEST(LayerNames, FollowAModelThatMovesOrChanges) {
    Model first;
    first.eval();
    Model moved = std::move(first);
    moved.blocks.erase(moved.blocks.begin());
    EXPECT_ERROR_STARTS(moved.blocks[2](ones(5)), "blocks.2.attention.q: ");
    EXPECT_ERROR_STARTS(nn::clone(moved).head(ones(5)), "head.1: ");
    EXPECT_ERROR_STARTS(compile([&](const Tensor& x) { return moved.head(x); })(ones(5)), "head.1: linear: ");
}

TEST(LayerNames, AreKnownOnOtherThreads) {
    Model model;
    model.eval();
    std::thread([&] { EXPECT_ERROR_STARTS(model.blocks[1](ones(5)), "blocks.1.attention.q: "); }).join();
}

TEST(ModuleHooks, SeeAndReplaceInputsAndResults) {
    Model model;
    const Tensor x = randn({2, 4}), plain = model.blocks[0](x, 1);
    Tensors seen;
    const HookHandle watch = model.blocks[0].attention.q.register_forward_hook(
        [&](const Tensor& input, const Tensor& output) { seen = {input, output}; });
    const HookHandle before = model.blocks[0].register_forward_pre_hook([](const Tensor& input) { return input / 2; });
    const HookHandle after = model.blocks[0].register_forward_hook([](const Tensor&, const Tensor& y) { return -y; });
    EXPECT_CLOSE(model.blocks[0](2 * x, 1), -plain);
    ASSERT_EQ(seen.size(), 2);
    EXPECT_CLOSE(seen[0], x);
    EXPECT_CLOSE(abs(seen[1]) + 1, plain * plain);

    seen.clear();
    for (const HookHandle& handle : {watch, before, after}) handle.remove();
    EXPECT_CLOSE(model.blocks[0](x, 1), plain);
    EXPECT_TRUE(seen.empty());
    EXPECT_ERROR(model.register_forward_hook([](const Tensor&, const Tensor&) {}), "Model", "WithHooks");
}

TEST(ModuleHooks, RunOnEveryCompiledCallAndOnResultsThatAreStructs) {
    nn::LSTM lstm(2, 3);
    Tensors seen;
    lstm.register_forward_hook([&](const Tensor&, const Tensor& output) {
        seen.push_back(output);
        return output * 2;
    });
    auto step = compile([&](const Tensor& x) { return lstm(x).output; });
    Tensors results;
    for (int call = 0; call < 4; ++call) results.push_back(step(randn({5, 1, 2})));
    ASSERT_EQ(seen.size(), 4);
    EXPECT_CLOSE(stack(results), 2 * stack(seen));
}

TEST(TensorHooks, GetTheWholeGradientOnceAndMayReplaceIt) {
    const Tensor x = leaf({1, 2}), other = leaf({0, 0});
    const Tensor y = x * 3;
    y.retain_grad();
    int calls = 0;
    y.register_hook([&](const Tensor& grad) {
        ++calls;
        grad.mul_(10);
    });
    const HookHandle handle = x.register_hook([](const Tensor& grad) { return grad + 1; });
    const Tensor loss = sum(y * y + (y + other));
    loss.backward({.retain_graph = true});
    EXPECT_EQ(calls, 1);
    EXPECT_CLOSE(y.grad(), {7, 13});
    EXPECT_CLOSE(x.grad(), {211, 391});
    EXPECT_CLOSE(other.grad(), {1, 1});

    handle.remove();
    EXPECT_CLOSE(grad(loss, x), {210, 390});
    x.register_hook([](const Tensor& grad) { return grad.sum(); });
    EXPECT_ERROR(x.sum().backward(), "hook", "[2]");
    EXPECT_ERROR(ones(2).register_hook([](const Tensor&) {}), "does not require a gradient");
}

TEST(Anomalies, NameTheOpAndTheLayerThatMadeANan) {
    const Model model;
    const Tensor x = randn({2, 4});
    {
        const DetectAnomaly detect;
        model.head(model.blocks[0](x, 1)).sum().backward();
        EXPECT_ERROR_STARTS(model.blocks[2](x, -100), "blocks.2: sqrt: it made a NaN");
        EXPECT_ERROR_STARTS(compile([](const Tensor& y) { return log(y - 100) + 1; })(x), "log: it made a NaN");

        nn::init::constant_(model.blocks[1].attention.q.weight, 0);
        nn::init::constant_(model.blocks[1].attention.q.bias, 0);
        const Tensor loss = sum(0 * model.blocks[1](x));
        EXPECT_ERROR_STARTS(loss.backward(), "blocks.1: backward of sqrt: it made a NaN");
        EXPECT_CLOSE(nan_to_num(floats({NAN, 1}) * 2), {0, 2});
    }
    EXPECT_TRUE(model.blocks[2](x, -100).isnan().all().item<bool>());
}

}  // namespace
}  // namespace tenon::test
