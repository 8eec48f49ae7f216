#include "on_ranks.hpp"

namespace tenon::test {
namespace {

using namespace distributed;
using Collectives = OnRanks;
using ShardedLoader = OnRanks;

/// What rank `rank` contributes. Every dtype holds these numbers and their sums exactly.
Tensor part_of(int rank) {
    return (remainder(arange(6), 4) * (rank % 2 + 1) + rank).reshape({2, 3}).t();
}

Tensor all_parts() {
    Tensors parts;
    for (int rank = 0; rank < world_size(); ++rank) parts.push_back(part_of(rank));
    return stack(parts);
}

TEST_F(Collectives, TakeEveryDtype) {
    using enum DType;
    for (const DType dtype : {f32, f64, bf16, f16, i64, i32, u8, boolean}) {
        SCOPED_TRACE(name_of(dtype));
        const Tensor own = part_of(rank).to(dtype);
        const Tensor all = all_parts().to(dtype).to(f64);
        EXPECT_CLOSE(all_reduce(own), sum(all, 0));
        EXPECT_CLOSE(all_reduce(own, ReduceOp::min), amin(all, 0));
        EXPECT_CLOSE(all_reduce(own, ReduceOp::max), amax(all, 0));
        EXPECT_CLOSE(all_reduce(own, ReduceOp::mean), mean(all, 0).to(is_floating(dtype) ? dtype : f32));
        EXPECT_CLOSE(all_gather(own), all);
        EXPECT_CLOSE(broadcast(own, size - 1), all[size - 1]);
        EXPECT_EQ(all_reduce(own).dtype(), sum(own).dtype());
        EXPECT_CLOSE(own, all[rank]);
    }
    EXPECT_EQ(all_gather(zeros({0, 2})).shape(), Shape(size, 0, 2));
    EXPECT_ERROR(broadcast(ones(1), size), "broadcast", "no rank");
    barrier();
}

TEST_F(Collectives, PassOnTheNanOfAnyRank) {
    // Each rank has one at its own place, and the last place has none.
    const Tensor places = arange(size + 1);
    const Tensor own = where(places == rank, NAN, full({}, 1.0 * rank));
    EXPECT_CLOSE(all_reduce(own, ReduceOp::min), where(places < size, NAN, 0.0));
    EXPECT_CLOSE(all_reduce(own, ReduceOp::max), where(places < size, NAN, size - 1.0));
}

TEST_F(Collectives, SendLargeTensorsInPieces) {
    // A whole piece of cpu_mpi's and a short one, neither of which three ranks can share evenly.
    const Tensor ramp = arange(131'072 + 5'003).to(DType::f64);
    const Tensor own = ramp * (rank + 1);
    const int factor = size * (size + 1) / 2;
    EXPECT_CLOSE(all_reduce(own), ramp * factor, {0, 0});
    EXPECT_CLOSE(all_gather(own)[size - 1], ramp * size, {0, 0});
    EXPECT_CLOSE(broadcast(own, size - 1), ramp * size, {0, 0});
    const Tensor narrow = own.slice(0, 0, 5'003).to(DType::bf16);
    EXPECT_CLOSE(all_reduce(narrow, ReduceOp::max), broadcast(narrow, size - 1), {0, 0});
}

TEST_F(Collectives, AreNeitherDroppedNorMergedNorReorderedByCompile) {
    // Only rank 0's function has work that is dead, repeated, or that fusion would move.
    const auto function = compile([&](const Tensor& x) {
        const Tensor unread = all_reduce(x, ReduceOp::max);
        const Tensor first = all_reduce(x);
        const Tensor again = all_reduce(rank == 0 ? x : x * 2);
        const Tensor squares = x * x;
        const Tensor early = broadcast(rank == 0 ? squares : x);
        const Tensor late = all_reduce(x, ReduceOp::min);
        barrier();
        return (rank == 0 ? sum(squares) * 0 : unread * 0) + first + again + early + late;
    });
    const Tensor x = empty(4);
    for (int call = 1; call <= 3; ++call)
        EXPECT_CLOSE(function(x.fill_(call)), full(4, 1.0 * call * (size + 2 * size - 1 + call + 1)));
}

TEST_F(Collectives, OfACapturedTensorRunInEveryCall) {
    const Tensor captured = zeros(4);
    const auto function = compile([&](const Tensor& x) { return x + all_reduce(captured * 2); });
    for (int call = 1; call <= 3; ++call) {
        if (rank == size - 1) captured += 1;
        EXPECT_CLOSE(function(ones(4)), full(4, 1 + 2 * call));
    }
}

TEST_F(Collectives, ThatDifferBetweenRanksAreErrorsOnAll) {
    if (size == 1) GTEST_SKIP();
    EXPECT_ERROR(all_reduce(ones(rank == 1 ? 0 : 3)), "out of step", "all_reduce (sum) of f32[3]", "rank 1", "f32[0]");
    EXPECT_ERROR(rank == 0 ? barrier() : void(broadcast(ones(1))), "rank 0 is at barrier", "rank 1 is at broadcast");
    EXPECT_ERROR(data::Loader(data::TensorDataset(ones(5 + rank)), {.shard = true}), "5 samples", "6 samples");
    EXPECT_CLOSE(all_reduce(ones(1)), full(1, size));
}

/// The rest of an epoch: each rank's batches in turn, step by step.
template <class Loader>
std::vector<int> joint_epoch(Loader& loader) {
    std::vector<int> samples;
    for (const auto [batch] : loader)
        std::ranges::copy(all_gather(batch).template to_vector<int>(), std::back_inserter(samples));
    return samples;
}

TEST_F(ShardedLoader, CutsOneOrderIntoEqualSteps) {
    for (const int count : {1, 13}) {
        const data::TensorDataset numbers(arange(count));
        data::Loader whole(numbers, {.batch_size = count, .shuffle = true, .seed = 0});
        data::Loader sharded(numbers,
                             {.batch_size = 2, .shuffle = true, .num_workers = 1, .seed = rank, .shard = true});
        EXPECT_EQ(sharded.size(), (count + 2 * size - 1) / (2 * size));
        std::vector<int> expected = std::get<0>(*whole.begin()).to_vector<int>();
        for (std::size_t at = 0; expected.size() % size != 0; ++at) expected.push_back(expected[at]);
        EXPECT_EQ(joint_epoch(sharded), expected);

        const Tensor seen = zeros(count);
        data::Loader exact(numbers, {.batch_size = 2, .shard = true, .equal_steps = false});
        for (const auto [batch] : exact) seen[batch] += 1;
        EXPECT_CLOSE(all_reduce(seen), ones(count));
    }
}

TEST_F(ShardedLoader, TakesOverAnEpochThatBeganWithOtherBatches) {
    data::Loader loader(data::TensorDataset(arange(13)), {.batch_size = 2, .shard = true});
    loader.seek({.batch = 1, .sample_count = 13, .batch_size = 7});
    const data::LoaderPosition middle = loader.position();
    EXPECT_EQ(joint_epoch(loader), (std::vector{7, 8, 9, 10, 11, 12}));
    EXPECT_EQ(joint_epoch(loader)[0], 0);
    loader.seek(middle);
    EXPECT_EQ(joint_epoch(loader)[0], 7);
    loader.seek({.batch = 2, .sample_count = 13, .batch_size = 7});
    EXPECT_TRUE(joint_epoch(loader).empty());
    EXPECT_EQ(loader.epoch(), 1);
    EXPECT_ERROR(loader.seek({.batch = 99, .sample_count = 13, .batch_size = 7}), "batches of 7");
}

}  // namespace
}  // namespace tenon::test
