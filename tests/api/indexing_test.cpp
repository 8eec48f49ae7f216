#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Indexing);

Tensor grid() {
    return arange(12.0).reshape({3, 4});
}

TEST_P(Indexing, ReadsAsNumPyDoes) {
    const Tensor x = grid();
    EXPECT_CLOSE(x[-1], {8, 9, 10, 11});
    EXPECT_CLOSE(x[{1, -2}], 6);
    EXPECT_CLOSE(x[{Slice({}, -1), Slice(1, {}, 2)}], {{1, 3}, {5, 7}});
    EXPECT_CLOSE(x[{ellipsis, new_axis, 0}], {{0}, {4}, {8}});
    EXPECT_CLOSE(x[{tensor({2, -3}), 1}], {9, 1});
    EXPECT_CLOSE(x[{tensor({{0}, {2}}), tensor({1, -1})}], {{1, 3}, {9, 11}});
    EXPECT_CLOSE(x[x > 8], {9, 10, 11});
    EXPECT_CLOSE(x[{Slice(), tensor({true, false, false, true})}], {{0, 3}, {4, 7}, {8, 11}});
    EXPECT_EQ(x[x > 99].shape(), Shape(0));
    // Indexed axes that are not neighbours come first.
    EXPECT_CLOSE(arange(12).reshape({2, 3, 2})[{tensor({0, 1}), Slice(), tensor({1, 0})}], {{1, 3, 5}, {6, 8, 10}});
}

TEST_P(Indexing, ATensorWithoutAxesSelectsAsAPositionDoes) {
    const Tensor x = arange(2 * 3 * 4 * 5 * 2.0).reshape({2, 3, 4, 5, 2}), pair = tensor({1, 0}), one = tensor(1);
    // Every mixture of slices, vectors and positions.
    for (int mixture = 0; mixture < 3 * 3 * 3 * 3 * 3; ++mixture) {
        std::vector<Index> by_tensors, by_numbers;
        for (int axis = 0, rest = mixture; axis < 5; ++axis, rest /= 3) {
            by_tensors.push_back(rest % 3 == 0 ? Index(Slice()) : Index(rest % 3 == 1 ? pair : one));
            by_numbers.push_back(rest % 3 == 2 ? Index(1) : by_tensors.back());
        }
        const Tensor expected = index(x, by_numbers), actual = x.clone(), wanted = x.clone();
        ASSERT_TRUE(equal(index(x, by_tensors), expected)) << mixture;
        index_put_(actual, by_tensors, -expected);
        index_put_(wanted, by_numbers, -expected);
        ASSERT_TRUE(equal(actual, wanted)) << mixture;
    }
    EXPECT_CLOSE(arange(16).view({1, 2, 2, 4})[{tensor(0), Slice(), tensor({0, 1}), tensor({1, 2})}],
                 {{1, 6}, {9, 14}});
}

TEST_P(Indexing, AssignsThroughEveryKindOfIndex) {
    const Tensor x = grid();
    x[0] = x[2];
    x[{1, Slice(0, 2)}] = tensor({-1, -2});
    x[{Slice(), 3}] *= 10;
    x[x == 9] = 0;
    x[{tensor({0, 2}), tensor({0, 2})}] += tensor({0.5, 0.25});
    EXPECT_CLOSE(x, {{8.5, 0, 10, 110}, {-1, -2, 6, 70}, {8, 0, 10.25, 110}});

    auto named_result = x[1];
    named_result = zeros(4);
    EXPECT_EQ(x.get({1, 0}), -1);

    const Tensor counts = zeros(3);
    index_put_(counts, {tensor({1, 1, 2})}, 1, true);
    EXPECT_CLOSE(counts, {0, 2, 1});
}

TEST_P(Indexing, AssignsByPositionsThroughViewsAndFromItself) {
    const Tensor x = grid();
    const Tensor gapped = x.slice(1, 0, 3);
    gapped[{tensor({0, 2}), tensor({2, 0})}] = tensor({-1, -2});
    x.t()[tensor({3})] = tensor({-3, -4, -5});
    EXPECT_CLOSE(x, {{0, 1, -1, -3}, {4, 5, 6, -4}, {-2, 9, 10, -5}});

    const Tensor order = tensor({1, 2, 0});
    order[order] = order * 10;
    EXPECT_CLOSE(order, {0, 10, 20});
    order[tensor({2, 1, 0})] = order;
    EXPECT_CLOSE(order, {20, 10, 0});

    const Tensor y = exp(leaf({0, 0}));
    {
        const NoGrad no_grad;
        y[tensor({0})] = 5;
    }
    EXPECT_ERROR(sum(y).backward(), "changed in place");
}

TEST_P(Indexing, ReachesAFewElementsAlongAxesThatDoNotLieAsOne) {
    const Tensor all = arange(2 * 9 * 3 * 20.0).reshape({2, 9, 3, 20}), x = all.slice(3, 1, 20, 2);
    const Tensor rows = tensor({-1, 2}), columns = tensor({0, -2});
    EXPECT_CLOSE(x[{1, rows, Slice(), columns}], {{1021, 1041, 1061}, {677, 697, 717}});
    EXPECT_CLOSE(x.select(2, 1)[{Slice(), rows, columns}], {{501, 157}, {1041, 697}});

    const Tensor expected = all.clone();
    EXPECT_ERROR((index_put_(x, {1, rows, Slice(), tensor({0, 10})}, -1), x.to_vector<float>()), "out of range");
    EXPECT_CLOSE(all, expected);
    index_put_(x, {1, rows, Slice(), columns}, tensor({{-1}, {-2}}));
    index_put_(x, {0, tensor({4, 4}), Slice(), tensor({3, 3})}, all[{0, 4, Slice(), 7}], true);
    expected[{1, 8, Slice(), 1}] = -1;
    expected[{1, 2, Slice(), 17}] = -2;
    expected[{0, 4, Slice(), 7}] *= 3;
    EXPECT_CLOSE(all, expected);
}

TEST_P(Indexing, FlipsAndReflectsImagesWithoutTransposingThem) {
    const Tensor plain = randn({2, 3, 4, 5}).requires_grad_(), image = plain.channels_last();
    const auto reflect = [](const Tensor& x) { return pad(x, {1, 2, 2, 0}, {.mode = PadMode::reflect}); };
    const auto mirror = [](const Tensor& x) { return flip(x, {1, 3}); };
    for (const auto& function : std::initializer_list<std::function<Tensor(const Tensor&)>>{reflect, mirror}) {
        const Tensor actual = function(image), expected = function(plain), weights = randn(expected.shape());
        EXPECT_TRUE(actual.array().layout().is_channels_last());
        EXPECT_CLOSE(actual, expected);
        EXPECT_CLOSE(actual.view({2, -1}), expected.view({2, -1}));
        EXPECT_CLOSE(grad({sum(actual * weights)}, {plain}, {.retain_graph = true})[0],
                     grad({sum(expected * weights)}, {plain})[0]);
    }
}

TEST_P(Indexing, TheGradientOfTheWidestPaddingReachesEachSource) {
    const Tensor x = randn({2, 3, 3, 4}).channels_last().detach().requires_grad_();
    const std::pair<PadMode, Shape> cases[] = {
        {PadMode::reflect, {3, 3, 2, 1}}, {PadMode::circular, {4, 4, 3, 1}}, {PadMode::replicate, {9, 0, 5, 7}}};
    for (const auto& [mode, padding] : cases) {
        const Tensor sources = pad(arange(12).view({1, 3, 4}), padding, {.mode = mode}).flatten();
        const Tensor weights = randn(pad(x, padding, {.mode = mode}).shape());
        const Tensor expected = index_add(zeros({2, 3, 12}), 2, sources, weights.flatten(2)).view(x.shape());
        const auto gradient = [&](const Tensor& given) {
            return grad({sum(pad(x, padding, {.mode = mode}) * given)}, {x})[0];
        };
        const auto compiled = compile(gradient);
        EXPECT_CLOSE(gradient(weights), expected);
        for (int call = 0; call < 3; ++call) EXPECT_CLOSE(compiled(weights), expected);
    }
}

TEST_P(Indexing, AssignsByPositionsInACompiledFunction) {
    const Tensor counts = zeros(3);
    const auto function = compile([&](const Tensor& x, const Tensor& places) {
        const Tensor doubled = x * 2;
        const Tensor written = x * 2;
        const Tensor marks = zeros(3);
        written[places] = -1;
        index_put_(marks, {places}, 10, true);
        index_put_(counts, {places}, 1, true);
        x[places] = 0;
        return doubled + written + marks;
    });
    for (int place = 0; place < 3; ++place) {
        const Tensor x = ones(3);
        const Tensor is_chosen = arange(3) == place;
        EXPECT_CLOSE(function(x, full(1, place)), where(is_chosen, 11, 4));
        EXPECT_CLOSE(x, where(is_chosen, 0, 1));
    }
    EXPECT_CLOSE(counts, ones(3));
}

TEST_P(Indexing, RefusesWhatIsOutOfRange) {
    const Tensor x = grid();
    EXPECT_ERROR(x[3], "index 3", "[3, 4]");
    EXPECT_ERROR((x[{0, 0, 0}]), "3 axes", "[3, 4]");
    EXPECT_ERROR(x[tensor({0, -4})], "index -4", "size 3");
    // 0 * 4 + 4 would be a valid flat position.
    EXPECT_ERROR((x[{tensor({0}), tensor({4})}]), "index 4", "size 4");
    EXPECT_ERROR(x[tensor({true, false})], "mask", "[2]", "[3]");
    EXPECT_ERROR(x[tensor({0.0})], "i64");
    EXPECT_ERROR(x[Slice({}, {}, -1)], "step", "flip");
    EXPECT_ERROR(x[0] = ones(3), "[3]", "[4]");
    EXPECT_ERROR(one_hot(tensor({5}), 3), "index 5", "size 3");
    EXPECT_ERROR(cross_entropy(x, tensor({0, 4, 1})), "index 4", "size 4");
    EXPECT_CLOSE(x, grid());
}

TEST_P(Indexing, OverlappingWritesReadTheOldValues) {
    const Tensor a = floats({{1, 2}, {3, 4}});
    a += a.t();
    EXPECT_CLOSE(a, {{2, 5}, {5, 8}});
    EXPECT_ERROR(ones(1).expand(3) += 1, "overlap");

    const Tensor x = arange(4000.0).reshape({2, 2000});
    const Tensor expected = cat({x.slice(1, 0, 1), x.slice(1, 0, -1)}, 1);
    x[{Slice(), Slice(1)}] = x[{Slice(), Slice({}, -1)}];
    EXPECT_CLOSE(x, expected);
}

TEST_P(Indexing, ReshapeIsAViewWhereStridesAllow) {
    const Tensor x = arange(24).reshape({2, 3, 4});
    const auto is_view = [&](const Tensor& other) { return other.array().storage() == x.array().storage(); };
    EXPECT_TRUE(is_view(x.slice(2, 0, 2).reshape({6, 2})));
    EXPECT_TRUE(is_view(x.transpose(0, 2).reshape({2, 2, 3, 2})));
    EXPECT_FALSE(is_view(x.slice(2, 0, 2).reshape({2, 6})));
    for (const Tensor& source : {x.transpose(0, 1), x.slice(2, 0, {}, 2).repeat({1, 1, 2}), x[0].expand({2, 3, 4})}) {
        for (const Shape& shape : {Shape(24), Shape(4, 6), Shape(3, 1, 8), Shape(2, 2, 3, 2), Shape(6, 4)}) {
            EXPECT_EQ(source.reshape(shape).to_vector<int>(), source.to_vector<int>());
        }
    }
}

TEST(AssigningByPositions, TakesNoCopyOfTheWhole) {
    const BackendScope backend("cpu");
    const Tensor table = zeros({4096, 8});
    const Tensor rows = tensor({3, -1});
    reset_peak_memory();
    const std::size_t before = memory_stats().peak_in_use;
    table[rows] = 2;
    index_put_(table, {rows}, 1, true);
    EXPECT_LT(memory_stats().peak_in_use - before, table.array().layout().extent_bytes());
    EXPECT_CLOSE(table[rows], full({2, 8}, 3.0));
    EXPECT_CLOSE(sum(table), 48);
}

}  // namespace
}  // namespace tenon::test
