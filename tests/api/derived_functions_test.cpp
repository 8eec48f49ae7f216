// What PyTorch's fixtures cannot show of the functions that are built from others.
#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(DerivedFunctions);

constexpr Tolerance exactly{.relative = 0, .absolute = 0};

TEST_P(DerivedFunctions, EqualFindsADifferenceAnywhereInALargeTensor) {
    const Tensor a = zeros({700, 401}).t(), b = zeros({401, 700});
    EXPECT_TRUE(equal(a, b));
    for (const std::int64_t column : {0, 39, 40, 639, 640, 699}) {
        b.set({400, column}, 1);
        EXPECT_FALSE(equal(a, b)) << column;
        b.set({400, column}, 0);
    }
}

TEST_P(DerivedFunctions, ActivationsIn16BitsAreRightAtEveryMagnitude) {
    const Tensor sizes = exp(linspace(-9, 11, 2000));
    const auto exact_gelu = [](const Tensor& x) { return gelu(x); };
    for (const DType dtype : {DType::bf16, DType::f16}) {
        for (const auto activation : std::initializer_list<Tensor (*)(const Tensor&)>{exact_gelu, silu}) {
            const Tensor x = cat({sizes, -sizes}).to(dtype).requires_grad_();
            const Tensor wide = x.detach().to(DType::f64).requires_grad_();
            const Tensor y = activation(x), expected = activation(wide);
            const double rounding = dtype == DType::bf16 ? 0x1p-7 : 0x1p-10;
            EXPECT_CLOSE(y.to(DType::f64), expected, {.relative = rounding, .absolute = 2e-6});
            EXPECT_CLOSE(grad({y}, {x}, {.grad_outputs = {ones_like(y)}})[0].to(DType::f64),
                         grad({sum(expected)}, {wide})[0], {.relative = rounding, .absolute = 1e-5});
        }
    }
}

TEST_P(DerivedFunctions, LogarithmsOfTheBasesPowersAreWhole) {
    for (const DType dtype : {DType::f32, DType::f64}) {
        std::vector<double> twos, tens;
        for (int power = -120; power <= 120; ++power) twos.push_back(std::ldexp(1.0, power));
        for (int power = -30; power <= 30; ++power) tens.push_back(std::pow(10.0, power));
        EXPECT_CLOSE(log2(tensor(twos, {.dtype = dtype})), arange(-120, 121), exactly);
        EXPECT_CLOSE(log10(tensor(tens, {.dtype = dtype})), arange(-30, 31), exactly);
    }
}

TEST_P(DerivedFunctions, InverseHyperbolicsKeepTheirDigitsNearZero) {
    const Tensor tiny = floats({1e-20, -1e-10, 1e-5});
    for (const Tensor& result : {asinh(tiny), atanh(tiny)}) EXPECT_CLOSE(result, tiny, {.absolute = 0});
    EXPECT_CLOSE(acosh(floats({1 + 0x1p-23})), {0x1p-11}, {.absolute = 0});
}

TEST_P(DerivedFunctions, AnOutcomeThatTheTargetRulesOutAddsNoDivergence) {
    const Tensor input = leaf({-INFINITY, 0}), target = floats({0, 1});
    for (const Tensor& loss : {kl_div(input, target), kl_div(input, log(target), {.log_target = true})}) {
        EXPECT_CLOSE(loss, 0);
        EXPECT_CLOSE(grad(loss, input), {0, -0.5});
    }
}

TEST_P(DerivedFunctions, CopiesShareNoMemoryWithTheirInput) {
    const Tensor x = ones({1, 2, 2});
    for (const Tensor& copy : {roll(x, 0), roll(x, 2, 1), rot90(x, 4), tile(x, 1), repeat_interleave(x, 1, 0),
                               pixel_shuffle(x, 1), pixel_unshuffle(x, 1), diag(x[0]), unique_consecutive(x)}) {
        copy.zero_();
        EXPECT_CLOSE(x.sum(), 4);
    }
}

TEST_P(DerivedFunctions, EinsumNeverMakesAProductThatABetterOrderAvoids) {
    constexpr std::int64_t size = 2000;
    const Tensor tall = ones({size, 2}), wide = ones({2, size}), vector = ones(size);
    reset_peak_memory();
    const std::size_t before = memory_stats().peak_in_use;
    EXPECT_CLOSE(einsum("ij,jk,k->i", {tall, wide, vector}), vector * (2 * size));
    EXPECT_CLOSE(einsum("i,k,ij,jk", {vector, vector, tall, wide}), 2 * size * size);
    EXPECT_LT(memory_stats().peak_in_use - before, size * size * sizeof(float) / 2);
}

TEST(Einsum, SaysWhatIsWrongWithAnEquation) {
    const Tensor x = ones({2, 3});
    EXPECT_ERROR(einsum("ij,jk", {x}), "einsum", "2 operands");
    EXPECT_ERROR(einsum("ijk", {x}), "'ijk'", "[2, 3]");
    EXPECT_ERROR(einsum("i", {x}), "'i'", "[2, 3]");
    EXPECT_ERROR(einsum("ij,ji", {x, x}), "'j' has the sizes 3 and 2");
    EXPECT_ERROR(einsum("ii", {x}), "'i'", "two sizes");
    EXPECT_ERROR(einsum("ij->k", {x}), "'k'", "no operand");
    EXPECT_ERROR(einsum("ij->ii", {x}), "'i' twice");
    for (const char* equation : {"i2", "i..j", "...i...", "ij->i->j", "ij->i,j", "i\xc3\xa9"})
        EXPECT_ERROR(einsum(equation, {x}), "letters");
}

TEST_P(DerivedFunctions, CompiledTheyGiveTheSameValuesAndGradients) {
    const Tensor weight = randn({4, 6}).requires_grad_();
    const auto step = [&](const Tensor& x, const Tensor& rows) {
        const Tensor h = hardswish(einsum("bi,ij->bj", {x, weight}));
        const Tensor mixed = index_add(roll(h, 1, 1), 0, rows, mish(h)) + median(h, 1, true).values;
        const Tensor loss = smooth_l1_loss(glu(mixed), cross(x.slice(1, 1), x.slice(1, 0, 3))) +
                            sum(logaddexp(atan2(h, mixed + 9), repeat_interleave(diag(weight), 6).view({4, 6})[0]));
        return std::pair(loss, grad(loss, weight));
    };
    const auto compiled = compile(step);
    for (int call = 0; call < 4; ++call) {
        const Tensor x = randn({5, 4}), rows = randint(0, 5, {5});
        const auto [loss, gradient] = compiled(x, rows);
        EXPECT_CLOSE(loss, step(x, rows).first, {.relative = 1e-4});
        EXPECT_CLOSE(gradient, step(x, rows).second, {.relative = 1e-4, .absolute = 1e-4});
    }
    EXPECT_LACKS(compiled.plan(), "then ");
}

TEST_P(DerivedFunctions, ALargePaddingHasItsValueOnEveryBorder) {
    const Tensor x = arange(75'000.0).reshape({250, 300}), expected = full({252, 301}, 7.0);
    expected[{Slice(3), Slice(2, -1)}] = x[{Slice(0, -1), Slice(0, -2)}];
    const Tensor cropped = x.slice(1, 0, -2);
    EXPECT_TRUE(equal(pad(cropped, {2, 1, 3, -1}, {.value = 7}), expected));
}

TEST_P(DerivedFunctions, ManyPlanesAreReflectedAsOneIs) {
    const Tensor planes = randn({2, 9, 4, 5}).requires_grad_(), weights = randn({2, 10, 6, 7});
    const Shape padding{3, -1, 0, 2, 1, 0};
    const auto padded = [&](const Tensor& x) { return pad(x, padding, {.mode = PadMode::reflect}); };
    const Tensor together = padded(planes), apart = stack({padded(planes[0]), padded(planes[1])});
    EXPECT_CLOSE(together, apart, exactly);
    EXPECT_CLOSE(grad(sum(together * weights), planes), grad(sum(apart * weights), planes));
}

TEST_P(DerivedFunctions, ErfinvInF32IsNearThatInF64UpToTheLastNumberBelowOne) {
    const Tensor y = cat({linspace(-0.999, 0.999, 401), 1 - exp2(-linspace(4, 24, 201))});
    EXPECT_CLOSE(erfinv(y), erfinv(y.to(DType::f64)).to(DType::f32), {4e-7, 0});
}

TEST_P(DerivedFunctions, ServeAsLayers) {
    const nn::Sequential model{nn::PReLU(2, 0.5), nn::SELU(),  nn::Mish(),
                               nn::Hardswish(),   nn::ReLU6(), nn::Hardsigmoid()};
    const Tensor x = randn({9, 2}) * 4;
    EXPECT_CLOSE(model(x), hardsigmoid(relu6(hardswish(mish(selu(leaky_relu(x, 0.5)))))));
    EXPECT_CLOSE(model.state_dict().at("0.weight"), {0.5, 0.5});
}

TEST_P(DerivedFunctions, SearchesTakeNanForTheLargestValue) {
    const Tensor sorted = sort(floats({NAN, 3, 1, 2})).values, values = floats({0.5, 1.5, 3, INFINITY, NAN});
    EXPECT_CLOSE(searchsorted(sorted, values), {0, 1, 2, 3, 3});
    EXPECT_CLOSE(searchsorted(sorted, values, {.right = true}), {0, 1, 3, 3, 4});
}

TEST_P(DerivedFunctions, SpecialFunctionsKeepTheirDigitsAtRootsAndEnds) {
    // Near 1 and 2, lgamma's slope is digamma's value: minus Euler's constant, and 1 less that.
    constexpr double step = 0x1p-23, euler = 0.5772156649015329;
    EXPECT_CLOSE(lgamma(floats({1 + step, 2 - step, 1, 2})), {-euler * step, (euler - 1) * step, 0, 0},
                 {.absolute = 0});
    for (const double x : {1e-300, 0.5, 3.0, 5.5}) {
        const double y = erfinv(tensor(std::erf(x), {.dtype = DType::f64})).item();
        EXPECT_NEAR(std::erfc(y) / (1 - std::erf(x)), 1, 1e-13) << x;
        EXPECT_NEAR(std::erf(y) / std::erf(x), 1, 1e-15) << x;
    }
}

TEST_P(DerivedFunctions, ProductsWithZerosHaveSecondDerivatives) {
    const Tensor x = leaf({2, 0, 3, 0, -1}, DType::f64), places = tensor({0, 0, 0, 0, 1});
    const auto slopes = [&](const Tensors& inputs) {
        const Tensor scattered = scatter_reduce(inputs[0].slice(0, 0, 2), 0, places, inputs[0], ScatterReduction::prod);
        return grad(sum(cumprod(inputs[0], 0)) + sum(scattered), inputs[0], {.create_graph = true});
    };
    EXPECT_TRUE(gradcheck(slopes, {x}));
}

TEST_P(DerivedFunctions, AnElementThatIsLeftOutOfAnExtremeTakesNoShareOfItsGradient) {
    const Tensor source = leaf({0, -1});
    const Tensor best =
        scatter_reduce(zeros(1), 0, tensor({0, 0}), source, ScatterReduction::amax, {.include_self = false});
    EXPECT_CLOSE(grad(sum(best), source), {1, 0});
}

TEST_P(DerivedFunctions, CompiledTheLongerOnesGiveTheSameValuesAndGradients) {
    const Tensor image = randn({2, 3, 4, 5}).requires_grad_(), theta = randn({2, 2, 3}).requires_grad_();
    const Tensor targets = tensor({{1, 2}, {2, 2}}), boxes = floats({{0, 0, 1, 3, 3}, {1, 1, 0, 4, 2}});
    const auto step = [&](const Tensor& lengths) {
        const Tensor warped = grid_sample(pad(image, {1, 0}, {PadMode::circular}), affine_grid(theta, {2, 3, 3, 3}));
        const Tensor x = roi_align(warped, boxes, 2, {.sampling_ratio = 2}).flatten(2);
        const Tensor y = logcumsumexp(x, 2) + cumprod(x, 1) + cummax(x, 2).values + lgamma(abs(x) + 1);
        const Tensor z = scatter_reduce(y, 0, lengths.view({2, 1, 1}) - 1, x, ScatterReduction::amax);
        const Tensor loss = ctc_loss(log_softmax(z.permute({2, 0, 1}), 2), targets, lengths + 2, lengths) +
                            sum(cdist(x, y, 3)) + sum(histc(x, 3, -1, 1) * arange(3));
        return cat({loss.view(1), grad(loss, image, {.retain_graph = true}).flatten(), grad(loss, theta).flatten()});
    };
    const auto compiled = compile(step);
    for (const Tensor& lengths : {tensor({1, 2}), tensor({2, 1}), tensor({2, 2})})
        EXPECT_CLOSE(compiled(lengths), step(lengths), {.relative = 1e-3, .absolute = 1e-3});
    EXPECT_LACKS(compiled.plan(), "then ");
    EXPECT_EQ(compiled.stats().recordings, 1);
}

TEST(Cdist, TakesManyDifferencesInParts) {
    const Tensor a = randn({3, 1 << 14}).requires_grad_(), b = randn({33, 1 << 14});
    const Tensor parts = cdist(a, b, 1), last = cdist(a.slice(0, 2), b, 1);
    EXPECT_CLOSE(parts.slice(0, 2), last);
    EXPECT_CLOSE(grad(sum(parts), a)[2], grad(sum(last), a)[2]);
}

TEST(Vision, SaysWhatIsWrong) {
    const Tensor image = ones({1, 1, 2, 2});
    EXPECT_ERROR(grid_sample(image, ones({1, 2, 2, 3})), "grid_sample", "[1, 1, 2, 2]", "[1, 2, 2, 3]");
    EXPECT_ERROR(affine_grid(ones({2, 2, 3}), {1, 1, 2, 2}), "affine_grid", "[2, 2, 3]");
    EXPECT_ERROR(nms(ones({3, 4}), ones(2), 0.5), "nms", "[3, 4]", "[2]");
    EXPECT_ERROR(roi_align(image, floats({{1, 0, 0, 1, 1}}), 1), "out of range");
    EXPECT_ERROR(roi_align(image, floats({{0, 0, 0, NAN, 1}}), 1), "roi_align", "not finite");
    EXPECT_ERROR(roi_align(image, {ones({1, 5})}, 1), "roi_align", "[L, 4]", "[1, 5]");
    EXPECT_CLOSE(grid_sample(image, floats({{{{NAN, NAN}, {INFINITY, 0}}}})), {{{{0.25, 0}}}});
}

}  // namespace
}  // namespace tenon::test
