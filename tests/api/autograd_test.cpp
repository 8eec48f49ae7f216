#include <thread>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Autograd);

Tensor random_leaf(const Shape& shape) {
    return randn(shape, {.dtype = DType::f64, .requires_grad = true});
}

/// First and second derivatives against finite differences.
void check_twice(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs) {
    EXPECT_TRUE(gradcheck(function, inputs));
    EXPECT_TRUE(
        gradcheck([&](const Tensors& x) { return grad(sum(sin(function(x))), x[0], {.create_graph = true}); }, inputs));
}

TEST_P(Autograd, SumsOverBroadcastsAndSharedPaths) {
    const Tensor a = leaf({{1}, {2}});
    const Tensor b = leaf({3, 4, 5});
    const Tensor h = a * b;
    (h * h + h).sum().backward();
    EXPECT_CLOSE(a.grad(), {{112}, {212}});
    EXPECT_CLOSE(b.grad(), {33, 43, 53});

    // 2^40 paths: only a pass that visits each node once can finish.
    const Tensor x = leaf(1);
    Tensor y = x;
    for (int step = 0; step < 40; ++step) y = y + y;
    EXPECT_EQ(grad(y, x).item(), 1099511627776.0);
}

TEST_P(Autograd, GradAccumulatesAndCanBeWritten) {
    const Tensor a = leaf({1, 2});
    const Tensor b = leaf({3, 4});
    const Tensor seed = floats({1, 10});
    (a + b).backward(seed);
    (a * 2).sum().backward();
    EXPECT_CLOSE(a.grad(), {3, 12});
    EXPECT_CLOSE(b.grad(), {1, 10});
    EXPECT_CLOSE(seed, {1, 10});
    a.grad() *= 2;
    b.grad() = floats({100, 100});
    (a + b).sum().backward();
    EXPECT_CLOSE(a.grad(), {7, 25});
    EXPECT_CLOSE(b.grad(), {101, 101});
    b.grad() = ones(3);
    EXPECT_ERROR(b.sum().backward(), "[2]", "[3]");
}

TEST_P(Autograd, ALeafThatIsFrozenBeforeBackwardGetsNoGradient) {
    const Tensor frozen = leaf(2);
    const Tensor thawed = leaf(3);
    const Tensor product = frozen * thawed;
    frozen.requires_grad_(false);
    thawed.requires_grad_(false).requires_grad_();
    product.backward();
    EXPECT_FALSE(frozen.grad().defined());
    EXPECT_CLOSE(thawed.grad(), 2);
}

TEST_P(Autograd, FunctionalGradTouchesNoLeaf) {
    const Tensor x = leaf({1, 2});
    const Tensor unused = leaf(0);
    const Tensor h = x * 3;
    const Tensors grads = grad({sum(h * h)}, {h, x, unused}, {.retain_graph = true, .allow_unused = true});
    EXPECT_CLOSE(grads[0], {6, 12});
    EXPECT_CLOSE(grads[1], {18, 36});
    EXPECT_FALSE(grads[2].defined());
    EXPECT_FALSE(x.grad().defined());
    EXPECT_ERROR(grad(h.sum(), unused), "allow_unused");
    EXPECT_ERROR(h.backward(), "[2]", "gradient");
    EXPECT_ERROR(ones({}).backward(), "requires a gradient");
    EXPECT_ERROR(arange(3).requires_grad_(), "i64");
}

TEST_P(Autograd, FunctionalGradSharesOnlyWhatPyTorchHandsBack) {
    const Tensor a = leaf({1, 2}), b = leaf({3, 4});
    // Doubles both gradients in place, and gives the first and the one that they started from.
    const auto doubled = [&](const Tensor& y) {
        const Tensor given = ones(y.shape());
        const Tensors grads = grad({y}, {a, b}, {.grad_outputs = {given}});
        for (const Tensor& each : grads) each *= 2;
        return cat({grads[0], given.flatten().slice(0, 0, 1)});
    };
    EXPECT_CLOSE(doubled(stack({a, b})), {2, 2, 2});
    EXPECT_CLOSE(doubled((a + b) * 3), {6, 6, 1});
    EXPECT_CLOSE(doubled(sum(a + b)), {2, 2, 1});
    EXPECT_CLOSE(doubled(pad(a + b, {1, 0})), {2, 2, 1});
    EXPECT_CLOSE(doubled(scatter_add(a + b, 0, tensor({0}), ones(1))), {2, 2, 1});
}

TEST_P(Autograd, SumsInPlaceReachTheViewsTakenBefore) {
    const Tensor a = leaf({1, 2}), b = leaf({3, 4});
    const Tensor total = a * 1, last = total[1];
    total -= b;
    total += last;
    const Tensors grads = grad({last * 10 + total[0]}, {a, b});
    EXPECT_CLOSE(total, {-4, -4});
    EXPECT_CLOSE(stack(grads), {{1, 21}, {-1, -21}});
}

TEST_P(Autograd, ScalingInPlaceReachesTheViewsTakenBefore) {
    const Tensor a = leaf({1, 2});
    const Tensor squares = a * a, last = squares[1];
    squares *= 6;
    squares /= 4;
    const Tensor slope = grad(last * 10 + squares[0], a, {.create_graph = true});
    EXPECT_CLOSE(squares, {1.5, 6});
    EXPECT_CLOSE(slope, {3, 60});
    EXPECT_CLOSE(grad(sum(slope), a), {3, 30});
    EXPECT_ERROR(a *= 2, "leaf");
}

TEST_P(Autograd, GivesSecondDerivativesOrSaysItCannot) {
    const Tensor x = leaf(0.5);
    const Tensor first = grad(x * tanh(x), x, {.create_graph = true});
    EXPECT_CLOSE(first, 0.855341);
    EXPECT_CLOSE(grad(first, x), 1.209464);

    const Tensor series = randn({2, 2, 2}, {.requires_grad = true});
    const Tensor slope = grad(sum(nn::GRU(2, 2)(series).output), series, {.create_graph = true});
    EXPECT_ERROR((slope + series).sum().backward(), "no second derivative");
}

TEST_P(Autograd, AChangedSavedTensorIsAnError) {
    const Tensor x = leaf({0, 1});
    const Tensor y = exp(x);
    const Tensor loss = y.sum();
    y += 1;
    EXPECT_ERROR(loss.backward(), "exp", "changed in place");

    const Tensor factor = ones(2);
    const Tensor product = sum(x * factor);
    factor[0] = 5;
    EXPECT_ERROR(product.backward(), "mul", "changed in place");

    // What no rule reads may change.
    const Tensor h = x + 0;
    const Tensor doubled = sum(h * 2);
    h += 1;
    EXPECT_CLOSE(grad(doubled, x), {2, 2});
}

TEST_P(Autograd, ALeafChangesInPlaceOnlyUnderNoGrad) {
    const Tensor x = leaf({1, 2});
    EXPECT_ERROR(x += 1, "leaf", "NoGrad");
    EXPECT_ERROR(x[0] = 1, "leaf", "NoGrad");
    EXPECT_CLOSE(x, {1, 2});
    const NoGrad guard;
    x[0] = 5;
    EXPECT_CLOSE(x, {5, 2});
    EXPECT_TRUE(x.is_leaf() && x.requires_grad());
}

TEST_P(Autograd, WritesThroughViewsHaveTheRightGradients) {
    const Tensors inputs{random_leaf({2, 3}), random_leaf(3)};
    check_twice(
        [](const Tensors& x) {
            const Tensor y = x[0] * 1;
            y[0] = x[1] * x[1];
            y[{Slice(), Slice(1)}] *= y[{Slice(), Slice({}, -1)}];
            y.t()[2] /= 2 + exp(x[1][0]);
            return y *= y;
        },
        inputs);
    // Views that were taken before the write, of a buffer that had no gradient then.
    check_twice(
        [](const Tensors& x) {
            const Tensor buffer = zeros({2, 3}, {.dtype = DType::f64});
            const Tensor column = buffer.select(1, 2).expand({3, 2});
            const Tensors rows = unbind(buffer);
            rows[1].copy_(x[1]);
            buffer += x[0];
            buffer[{tensor({0, 0}), tensor({2, 2})}] = x[1].slice(0, 1);
            return column * rows[1].unsqueeze(1);
        },
        inputs);
}

TEST_P(Autograd, PartsOfOneTensorAddUpWhereverTheyLie) {
    check_twice(
        [](const Tensors& x) {
            const Tensors halves = (x[0] * x[0]).chunk(2);
            const Tensor& y = halves[1];
            const Tensor overlapping = y.slice(1, 0, 3) * y.slice(1, 1) + y.slice(1, 0, 4, 3).sum();
            return overlapping * y.select(1, -1).unsqueeze(1) + halves[0][1][2] * y.slice(0, 0, 9).sum() +
                   y.slice(0, 2, 1).sum() + x[0][3].narrow(0, 1, 3) + x[0][{Slice(1), 2}] * x[0][{Slice(), -1}][1];
        },
        {random_leaf({4, 4})});

    const Tensor x = leaf({1, 2, 3}), y = x * 1;
    Tensor seen;
    const auto hook = y.register_hook([&](const Tensor& grad) { return seen = grad.clone(); });
    (y[0] * 2 + y.slice(0, 0, 2).sum() + y.sum()).backward();
    EXPECT_CLOSE(seen, {4, 2, 1});

    // A part of a part is made whole for whatever looks at it.
    const Tensor tail = x.slice(0, 1);
    EXPECT_CLOSE(grad(tail[1] * 3, tail), {0, 3});
    const auto inner_hook = tail.register_hook([&](const Tensor& grad) { return seen = grad.clone(); });
    EXPECT_CLOSE(grad(tail[0] * 5, x), {0, 5, 0});
    EXPECT_CLOSE(seen, {5, 0});
}

TEST_P(Autograd, FreesSavedTensorsAsItGoes) {
    const Tensor x = zeros(1000, {.requires_grad = true});
    const std::size_t before = memory_stats().in_use;
    std::size_t at_the_end = 0;
    Tensor y = record(x.detach() + 0, {.name = "probe", .inputs = {x}}, [&](const Saved&, const Tensor& grad) {
        at_the_end = memory_stats().in_use;
        return Grads{grad};
    });
    for (int layer = 0; layer < 50; ++layer) y = tanh(y);
    EXPECT_GE(memory_stats().in_use, before + 50 * 4000);
    const Tensor loss = y.sum();
    loss.backward();
    EXPECT_LT(at_the_end, before + 3 * 4000);
    EXPECT_ERROR(loss.backward(), "tanh", "retain_graph");
}

TEST_P(Autograd, TakesUserDefinedOps) {
    const auto cube = [](const Tensors& x) {
        return pointwise(
            "cube", x[0].dtype(), {x[0]}, [](Value v) { return v * v * v; },
            [](auto grad, auto, auto v) { return 3 * grad * v * v; });
    };
    check_twice(cube, {random_leaf(4)});

    const auto reverse_gradient = [](const Tensors& x) {
        return record(x[0], {.name = "reverse", .inputs = {x[0]}},
                      [](const Saved&, const Tensor& grad) { return Grads{-grad}; });
    };
    const Tensor x = leaf({1, 2}, DType::f64);
    EXPECT_CLOSE(grad(sum(reverse_gradient({x}) * 3 + x), x), {-2, -2});
    EXPECT_TRUE(x.is_leaf());
    EXPECT_ERROR(gradcheck(reverse_gradient, {x}), "element 0", "-1 by autograd");
    EXPECT_ERROR(gradcheck(cube, {leaf(1)}), "f64");
    EXPECT_ERROR(pointwise("opaque", x.dtype(), {x}, [](Value v) { return v + 1; }).sum().backward(), "opaque",
                 "no gradient");
}

TEST_P(Autograd, CheckpointingSavesMemoryAndChangesNothingElse) {
    const auto run = [](bool checkpoints) {
        manual_seed(1);
        nn::BatchNorm2d norm(4);
        const Tensor x = randn({4, 4, 8, 8});
        const auto inner = [](const Tensor& h) { return dropout(tanh(tanh(h)), 0.3); };
        const auto block = [&](const Tensor& h) {
            return tanh(dropout(checkpoints ? checkpoint(inner, norm(h)) : inner(norm(h)))) * 2;
        };
        const std::size_t before = memory_stats().in_use;
        const Tensor loss = sum(checkpoints ? checkpoint(block, x) : block(x));
        const Tensor held = tensor(memory_stats().in_use - before);
        loss.backward();
        return Tensors{held, norm.weight.grad(), norm.running_mean, norm.num_batches_tracked, rand(3)};
    };
    const Tensors plain = run(false);
    const Tensors checkpointed = run(true);
    EXPECT_GT(plain[0].item(), 3 * 4096);
    EXPECT_LT(checkpointed[0].item(), 100);
    for (std::size_t at = 1; at < plain.size(); ++at) EXPECT_CLOSE(checkpointed[at], plain[at]);

    check_twice([](const Tensors& x) { return checkpoint([](const Tensor& h) { return exp(sin(h)); }, x[0]); },
                {random_leaf(3)});
}

TEST_P(Autograd, CheckpointingNoticesWhatChangedBeforeTheSecondRun) {
    const Tensor x = leaf({1, 2});
    const Tensor shift = zeros(2);
    const Tensor loss = checkpoint([&](const Tensor& h) { return sum(exp(h + shift)); }, x);
    shift += 1;
    EXPECT_ERROR(loss.backward(), "checkpointed", "changed in place");

    int runs = 0;
    const Tensor fickle = checkpoint([&](const Tensor& h) { return runs++ == 0 ? sum(exp(h)) : sum(h); }, x);
    EXPECT_ERROR(fickle.backward(), "other work");
}

TEST_P(Autograd, CheckpointingNoticesOtherTensorsNumbersAndOps) {
    const Tensor x = leaf({{1, 2}, {3, 4}});
    const Tensors weights{floats(2), floats(5)};
    Tensor rebound = floats(2);
    int run = 0;
    const std::function<Tensor(const Tensor&)> parts[] = {
        [&](const Tensor& h) { return h + weights[run]; },
        [&](const Tensor& h) { return h + rebound; },
        [&](const Tensor& h) { return h + run; },
        [&](const Tensor& h) { return h + floats(run); },
        [&](const Tensor& h) { return h + x.detach()[run]; },
        [&](const Tensor& h) {
            const Tensor filled = empty(1, {.device = "cpu"});
            filled.span<float>()[0] = static_cast<float>(run);
            return h + filled.to(h.device());
        },
        [&](const Tensor& h) { return run == 0 ? sin(h) : cos(h); },
        [&](const Tensor& h) { return softmax(h, run); },
    };
    for (const auto& part : parts) {
        run = 0;
        const Tensor loss = checkpoint([&](const Tensor& h) { return sum(exp(part(h))); }, x);
        run = 1;
        rebound = floats(3);
        EXPECT_ERROR(loss.backward(), "checkpoint", "other work") << &part - parts;
    }
}

TEST_P(Autograd, CheckpointingAllowsACacheThatTheFirstRunFills) {
    const Tensor x = leaf({1, 2});
    Tensor table;
    const auto function = [&](const Tensor& h) {
        if (!table.defined()) table = arange(2.0) + 1;
        float scale = 2;
        return sum(h * h * table * from_blob(&scale, 1).to(current_device()));
    };
    EXPECT_CLOSE(grad(checkpoint(function, x), x), {4, 16});
}

TEST(NoGrad, HoldsForOneThreadAndOneBlock) {
    const Tensor x = leaf(1);
    {
        const NoGrad guard;
        EXPECT_FALSE((x * 2).requires_grad());
        std::thread([&] { EXPECT_TRUE((x * 2).requires_grad()); }).join();
    }
    EXPECT_TRUE((x * 2).requires_grad());
}

TEST(DeepGraphs, NeitherOverflowTheStackNorLeak) {
    const BackendScope scope("cpu");
    const Tensor x = leaf(1, DType::f64);
    const auto chain = [&](int depth, const Operand& factor) {
        Tensor y = x;
        for (int step = 0; step < depth; ++step) y = y * factor;
        return y;
    };
    EXPECT_CLOSE(grad(chain(200'000, 1.00001), x), 7.388982);

    // With a factor that requires a gradient, every node saves a tensor, so the pool sees whether they are freed.
    const Tensor one = leaf(1, DType::f64);
    const std::size_t before = memory_stats().in_use;
    Tensor y = chain(1'000'000, one);
    EXPECT_GE(memory_stats().in_use, before + 1'000'000 * sizeof(double));
    EXPECT_EQ(grad(y, one, {.retain_graph = true}).item(), 1e6);
    y = Tensor();
    EXPECT_EQ(memory_stats().in_use, before);
}

}  // namespace
}  // namespace tenon::test
