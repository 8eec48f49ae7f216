#include <tenon/data/transforms.hpp>

#include <atomic>
#include <set>

#include "testing.hpp"

namespace tenon::test {
namespace {

using Batches = std::vector<std::vector<int>>;
using data::LoaderOptions;

/// The numbers below `count`, each labelled with its double.
auto numbers(int count) {
    const Tensor values = arange(count, {.device = "cpu"});
    return data::TensorDataset(values.unsqueeze(1), values * 2);
}

/// The same, read one sample at a time.
struct Numbers {
    int count;
    std::function<void(int)> on_read = [](int) {};

    std::size_t size() const { return count; }

    std::pair<Tensor, int> operator[](int index) const {
        on_read(index);
        return {full(1, index), 2 * index};
    }
};

template <class Loader>
Batches epoch(Loader& loader) {
    Batches batches;
    for (const auto [samples, labels] : loader) {
        EXPECT_EQ(samples.device(), current_device());
        EXPECT_CLOSE(labels, samples.flatten() * 2);
        batches.push_back(samples.template to_vector<int>());
    }
    return batches;
}

Batches first_epoch(int count, const LoaderOptions& options) {
    data::Loader loader(numbers(count), options);
    return epoch(loader);
}

TENON_SUITE_ON_EACH_BACKEND(Loaders);

TEST_P(Loaders, KeepOrDropAShortLastBatch) {
    for (const int workers : {0, 1, 5}) {
        data::Loader keeping(Numbers{10}, {.batch_size = 4, .num_workers = workers});
        EXPECT_EQ(keeping.size(), 3);
        EXPECT_EQ(epoch(keeping), (Batches{{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9}}));
        EXPECT_EQ(first_epoch(10, {.batch_size = 4, .drop_last = true, .num_workers = workers}),
                  (Batches{{0, 1, 2, 3}, {4, 5, 6, 7}}));
        EXPECT_EQ(first_epoch(0, {.shuffle = true, .num_workers = workers}), Batches{});
    }
}

TEST_P(Loaders, ShuffleAnewEachEpochAndRepeatBySeedWithAnyWorkers) {
    data::Loader loader(numbers(10), {.batch_size = 4, .shuffle = true, .seed = 7});
    const Batches first = epoch(loader);
    const Batches second = epoch(loader);
    EXPECT_NE(first, second);
    std::multiset<int> seen;
    for (const auto& batch : first) seen.insert(batch.begin(), batch.end());
    EXPECT_EQ(seen, (std::multiset<int>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
    for (const int workers : {0, 1, 3}) {
        data::Loader twin(Numbers{10}, {.batch_size = 4, .shuffle = true, .num_workers = workers, .seed = 7});
        EXPECT_EQ(epoch(twin), first);
        EXPECT_EQ(epoch(twin), second);
    }
    EXPECT_NE(first_epoch(10, {.batch_size = 4, .shuffle = true, .seed = 8}), first);
}

TEST_P(Loaders, TakeRowsOfStridedTensorsOnTheDeviceWithTheCallersPlugins) {
    const Tensor pairs = stack({arange(6), arange(6) * 2}, 1);
    data::Loader loader(data::TensorDataset(pairs.slice(1, 0, 1), pairs.select(1, 1)),
                        {.batch_size = 4, .num_workers = 2});
    EXPECT_EQ(epoch(loader), (Batches{{0, 1, 2, 3}, {4, 5}}));

    const std::string plugin = current_device().is_cpu() ? GetParam() : "cpu";
    const auto check_scope = [&](int) { EXPECT_TRUE(current_plugins()[0].name.starts_with(plugin)); };
    data::Loader reading(Numbers{2, check_scope}, {.num_workers = 1});
    EXPECT_EQ(epoch(reading).size(), 2);
}

TEST(Loader, DrawsPerSampleAndEpochWhateverTheWorkersAndLeavesTheDefaultGeneratorAlone) {
    const auto two_epochs = [](int batch_size, int workers) {
        data::Loader loader(data::transform(std::vector<int>(6), [](int) { return rand({}); }),
                            {.batch_size = batch_size, .num_workers = workers, .seed = 3});
        std::vector<float> draws;
        while (loader.epoch() < 2) {
            for (const Tensor& batch : loader) std::ranges::copy(batch.to_vector<float>(), std::back_inserter(draws));
        }
        return draws;
    };
    manual_seed(1);
    const std::vector<float> draws = two_epochs(2, 0);
    EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), 12);
    EXPECT_EQ(two_epochs(2, 3), draws);
    EXPECT_EQ(two_epochs(4, 1), draws);
    EXPECT_EQ(default_generator().state().counter, 0);
}

TEST(Loader, PassesOnAnExceptionWhenItsBatchIsDueAndStaysUsable) {
    for (const int workers : {0, 3}) {
        std::atomic<bool> is_broken = true;
        const auto fail_once = [&](int index) {
            if (index == 5 && is_broken.exchange(false)) throw std::out_of_range("sample 5");
        };
        data::Loader loader(Numbers{10, fail_once}, {.batch_size = 2, .num_workers = workers});
        EXPECT_THROW(epoch(loader), std::out_of_range);
        EXPECT_EQ(loader.position().batch, 2);
        EXPECT_EQ(epoch(loader).size(), 5);
    }
}

TEST(Loader, ReadsOnlyAFewBatchesAheadAndStartsAfreshAfterABreak) {
    std::atomic<int> reads = 0;
    data::Loader loader(Numbers{40, [&](int) { ++reads; }}, {.num_workers = 2, .prefetch_factor = 3});
    loader.begin();
    EXPECT_LE(reads, 7);
    EXPECT_EQ(epoch(loader).size(), 40);
    EXPECT_EQ(loader.epoch(), 2);
}

TEST(Loader, GoesOnFromAnyPosition) {
    data::Loader loader(numbers(10), {.batch_size = 4, .shuffle = true, .num_workers = 2, .seed = 1});
    std::vector<data::LoaderPosition> positions;
    Batches all;
    while (loader.epoch() < 2) {
        for (const auto [samples, labels] : loader) {
            all.push_back(samples.to_vector<int>());
            positions.push_back(loader.position());
        }
    }
    EXPECT_EQ(positions[2], (data::LoaderPosition{1, 0, 3, 10, 4}));
    EXPECT_EQ(loader.position(), (data::LoaderPosition{1, 2, 0, 10, 4}));
    for (std::size_t at = 0; at < positions.size(); ++at) {
        data::Loader resumed(numbers(10), {.batch_size = 4, .shuffle = true, .num_workers = static_cast<int>(at % 2)});
        resumed.seek(positions[at]);
        Batches rest;
        while (resumed.epoch() < 2) std::ranges::copy(epoch(resumed), std::back_inserter(rest));
        EXPECT_EQ(rest, Batches(all.begin() + at + 1, all.end()));
    }
    data::Loader other(numbers(10), {.batch_size = 5});
    EXPECT_ERROR(other.seek(positions[0]), "batches of 4", "batches of 5");
    EXPECT_ERROR(loader.seek({1, 0, 4, 10, 4}), "no batch 4");
    other.seek(loader.position());
    EXPECT_EQ(other.epoch(), 2);
}

TEST(Loader, RefusesBadOptions) {
    const data::Sampler wild{2, [](Generator&, std::int64_t) { return std::vector<std::int64_t>{0, 9}; }};
    EXPECT_ERROR(first_epoch(3, {.batch_size = 0}), "batch_size is 0");
    EXPECT_ERROR(first_epoch(3, {.num_workers = -1}), "num_workers is -1");
    EXPECT_ERROR(first_epoch(3, {.prefetch_factor = 0}), "prefetch_factor is 0");
    EXPECT_ERROR(first_epoch(3, {.shuffle = true, .sampler = wild}), "shuffle and sampler");
    EXPECT_ERROR(first_epoch(3, {.sampler = wild}), "sampler", "no sample 9");
    EXPECT_ERROR(first_epoch(3, {.sampler = data::weighted_sampler({1, 1})}), "for 2 samples", "has 3");
    EXPECT_ERROR(data::TensorDataset(ones(3), ones(4)), "[3]", "[4]");
}

TEST(Collate, StacksEachPartOfASample) {
    using Sample = std::tuple<Tensor, std::pair<int, float>, std::vector<double>, std::string>;
    const Tensor square = floats({{1, 2}, {3, 4}});
    const auto [tensors, pair, rows, names] =
        data::collate(std::vector<Sample>{{square, {1, 0.5F}, {1, 2}, "a"}, {square.t(), {2, 1.5F}, {3, 4}, "b"}});
    EXPECT_CLOSE(tensors, {{{1, 2}, {3, 4}}, {{1, 3}, {2, 4}}});
    EXPECT_EQ(std::get<0>(pair).dtype(), DType::i64);
    EXPECT_CLOSE(std::get<1>(pair), {0.5, 1.5});
    EXPECT_CLOSE(rows, square);
    EXPECT_EQ(names, (std::vector<std::string>{"a", "b"}));
    EXPECT_ERROR(data::collate(Tensors{ones(2), ones(3)}), "f32[2]", "f32[3]");
}

TEST_P(Loaders, PadSequencesInACollateFunction) {
    const Tensors sequences{floats({1, 2, 3}), floats({4}), zeros(0)};
    const auto pad = [](const Tensors& batch) {
        return std::pair(data::pad_sequence(batch, {.batch_first = true, .padding_value = -1}), rand({}));
    };
    data::Loader loader(sequences, {.batch_size = 3, .num_workers = 1}, pad);
    const auto [padded, draw] = *loader.begin();
    EXPECT_CLOSE(padded, {{1, 2, 3}, {4, -1, -1}, {-1, -1, -1}});
    EXPECT_EQ(draw.device(), current_device());

    const Tensor x = leaf({{1, 2}, {3, 4}});
    const Tensor steps = data::pad_sequence({x, x.slice(0, 1)});
    EXPECT_CLOSE(steps, {{{1, 2}, {3, 4}}, {{3, 4}, {0, 0}}});
    EXPECT_CLOSE(grad(sum(steps), x), {{1, 1}, {2, 2}});
    EXPECT_ERROR(data::pad_sequence({ones({2, 1}), ones({2, 3})}), "pad_sequence", "[2, 1]", "[2, 3]");
}

TEST(RandomSplit, DealsOutEverySampleOnceBySeed) {
    const auto [training, validation] = data::random_split(numbers(11), {0.75, 0.25}, 5);
    EXPECT_EQ(training.size(), 9);
    std::set<std::int64_t> seen(training.indices().begin(), training.indices().end());
    seen.insert(validation.indices().begin(), validation.indices().end());
    EXPECT_EQ(seen.size(), 11);
    EXPECT_EQ(data::random_split(numbers(11), {9, 2}, 5)[0].indices(), training.indices());
    EXPECT_NE(data::random_split(numbers(11), {9, 2}, 6)[0].indices(), training.indices());

    data::Loader loader(validation, {.batch_size = 2});
    EXPECT_EQ(epoch(loader), (Batches{{validation.indices().begin(), validation.indices().end()}}));
    EXPECT_EQ(validation[1][0].item(), validation.indices()[1]);
    EXPECT_ERROR(validation[2], "no sample 2");
    EXPECT_ERROR(data::random_split(numbers(11), {9, 1}, 5), "10, not 11");
    EXPECT_ERROR(data::random_split(numbers(11), {1.5, -0.5}, 5), "-0.5");
}

TEST(Samplers, DrawByWeight) {
    const auto with = data::weighted_sampler({0, 1, 3, 0}, {.num_samples = 2000});
    const std::vector<int> drawn = first_epoch(4, {.batch_size = 2000, .sampler = with, .seed = 0})[0];
    EXPECT_NEAR(std::ranges::count(drawn, 1), 500, 70);
    EXPECT_EQ(std::ranges::count(drawn, 1) + std::ranges::count(drawn, 2), 2000);

    const auto without = data::weighted_sampler({0, 1, 3}, {.num_samples = 2, .replacement = false});
    Generator generator;
    int light_first = 0;
    for (int round = 0; round < 2000; ++round) {
        const std::vector<std::int64_t> order = without.order(generator, 1);
        ASSERT_EQ(order[0] * order[1], 2);
        light_first += order[0] == 1 ? 1 : 0;
    }
    EXPECT_NEAR(light_first, 500, 70);
    EXPECT_ERROR(data::weighted_sampler({1, -2}), "weight 1 is -2");
    EXPECT_ERROR(data::weighted_sampler({1, 0}, {.replacement = false}), "only 1");
}

TEST(Samplers, BatchSimilarLengthsInARandomOrder) {
    const auto sampler = data::bucket_sampler(arange(42, 0, -1).to_vector<std::int64_t>());
    const Batches batches = first_epoch(42, {.batch_size = 4, .sampler = sampler, .seed = 0});
    std::set<int> seen;
    for (const auto& batch : batches) {
        seen.insert(batch.begin(), batch.end());
        // The two samples of the short batch may leave gaps.
        EXPECT_TRUE(batch.size() == 2 || std::ranges::max(batch) - std::ranges::min(batch) <= 5);
    }
    EXPECT_EQ(seen.size(), 42);
    EXPECT_FALSE(std::is_sorted(batches.rbegin() + 1, batches.rend()));
}

TENON_SUITE_ON_EACH_BACKEND(Transforms);

TEST_P(Transforms, NormalizeEachChannel) {
    const Tensor image = tensor({{{0, 255}}, {{51, 102}}}, {.dtype = DType::u8});
    EXPECT_CLOSE(data::normalize(data::to_float(image), {0.5, 0.2}, {0.25}), {{{-2, 2}}, {{0, 0.8}}});
    EXPECT_ERROR(data::normalize(image, {0}, {1}), "u8", "to_float");
    EXPECT_ERROR(data::normalize(ones({1, 2, 2}), {0, 0, 0}, {1}), "3 values", "[1, 2, 2]");
    EXPECT_ERROR(data::normalize(ones({1, 2, 2}), {0}, {0}), "deviation is 0");
}

// The values are those of PyTorch's interpolate with antialias=True.
TEST_P(Transforms, ResizeWithAntialiasing) {
    using enum data::Resampling;
    const Tensor row = floats({{0, 10, 40, 90, 255}});
    EXPECT_CLOSE(data::resize(row, {1, 2}), {{17.27273, 127.5}});
    EXPECT_CLOSE(data::resize(row.t(), {2, 1}, bicubic).t(), {{8.379442, 135.7831}});
    EXPECT_CLOSE(data::resize(row.to(DType::u8), {1, 8}, bicubic), {{0, 2, 11, 28, 50, 84, 192, 255}});
    EXPECT_CLOSE(data::resize(row.to(DType::i64), {1, 2}, nearest), {{10, 90}});
    EXPECT_CLOSE(data::resize(ones({2, 3, 9, 4}), 3), ones({2, 3, 6, 3}));
    EXPECT_ERROR(data::resize(row, 0), "resize", "size [0]");
    EXPECT_ERROR(data::resize(row.to(DType::i64), 2), "nearest");
}

TEST_P(Transforms, CropTheCentreAsTorchvisionDoes) {
    const Tensor image = arange(1, 21).reshape({4, 5});
    EXPECT_CLOSE(data::center_crop(image, {1, 4}), {{11, 12, 13, 14}});
    EXPECT_CLOSE(data::center_crop(image, {2, 8}), {{0, 6, 7, 8, 9, 10, 0, 0}, {0, 11, 12, 13, 14, 15, 0, 0}});
    EXPECT_CLOSE(data::crop(image, -3, 1, 2, 7), {{7, 7}, {7, 7}});
}

TEST_P(Transforms, CropAndFlipAnImageAndItsMaskAlike) {
    const Tensor mask = tensor({{1, 2}, {3, 4}});
    const Tensor image = mask.unsqueeze(0) * 10.0;
    std::set<std::vector<int>> crops;
    std::set<std::vector<int>> flips;
    for (int round = 0; round < 60; ++round) {
        const auto [part, part_mask] = data::random_crop(image, mask, 2, {.padding = 1, .fill = -10, .mask_fill = -1});
        ASSERT_TRUE(close(part[0], part_mask * 10));
        crops.insert(part_mask.to_vector<int>());
        const auto [mirrored, mirrored_mask] = data::random_horizontal_flip(image, mask);
        ASSERT_TRUE(close(mirrored[0], mirrored_mask * 10));
        flips.insert(mirrored_mask.to_vector<int>());
    }
    EXPECT_EQ(crops.size(), 9);
    EXPECT_EQ(flips, (std::set<std::vector<int>>{{1, 2, 3, 4}, {2, 1, 4, 3}}));
    EXPECT_CLOSE(data::random_vertical_flip(mask, 1), {{3, 4}, {1, 2}});
    EXPECT_ERROR(data::random_crop(image, 3), "random_crop", "[3]", "[1, 2, 2]");
    EXPECT_ERROR(data::random_horizontal_flip(image, ones({2, 3})), "[1, 2, 2]", "[2, 3]");
    EXPECT_ERROR(data::random_horizontal_flip(image, 1.5), "p is 1.5");
}

}  // namespace
}  // namespace tenon::test
