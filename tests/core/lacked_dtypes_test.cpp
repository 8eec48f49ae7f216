// Devices that lack dtypes, from plugins/narrow_device.cpp. Their kernels fail on any that they are shown.
#include <tenon/core/observer.hpp>
#include <tenon/models/gpt2.hpp>
#include <tenon/verify.hpp>

#include <cfloat>

#include "fixtures.hpp"

namespace tenon::test {
namespace {

class LackedDtypes : public testing::Test {
protected:
    static void SetUpTestSuite() { add_plugin_folder(program_folder() + "/../lib/narrow"); }

    /// Whether `function` gives the reference's very bytes, and keeps its work on the device.
    static void expect_exact(const std::function<Tensors()>& function) {
        const auto bytes_on = [&](const char* backend) {
            const BackendScope scope(backend);
            manual_seed(0x123456789abcdef);
            std::vector<std::vector<std::uint8_t>> all;
            for (const Tensor& result : function()) {
                const Tensor host = result.to("cpu").contiguous();
                const auto* first = static_cast<const std::uint8_t*>(host.array().address());
                all.emplace_back(first, first + host.numel() * size_of(host.dtype()));
            }
            return all;
        };
        const auto expected = bytes_on("cpu_reference");
        for (const char* device : {"narrow", "single"}) {
            const Trips trips;
            const auto actual = bytes_on(device);
            EXPECT_EQ(trips.count, 0) << device;
            for (std::size_t at = 0; at < expected.size(); ++at) EXPECT_EQ(actual[at], expected[at]) << device << at;
        }
    }

    /// Counts the kernels that run on the host while it lives.
    struct Trips : Observer {
        void run(const Op&, const Call&, const KernelInfo& kernel, const std::function<void()>& launch) override {
            count += kernel.device_kind == "cpu" ? 1 : 0;
            launch();
        }

        int count = 0;
        ObserverScope scope{this};
    };
};

/// Made on the host, so that no kernel under test has a part in it.
template <class T>
Tensor uploaded(DType dtype, const std::vector<T>& values) {
    return from_host(values.data(), dtype, std::ssize(values));
}

TEST_F(LackedDtypes, FloatsConvertAsOnTheHost) {
    std::vector<double> doubles{0, -0.0, INFINITY, -INFINITY, DBL_MAX, DBL_MIN, FLT_MAX, 65519.99, 65520, 0.1};
    for (const int exponent : {-151, -150, -149, -140, -134, -133, -127, -126, -25, -24, -15, -14, 0, 15, 127, 128}) {
        // On, before and behind the ties of each format.
        for (const double fraction : {0.0, 0.5, 0x1p-8, 0x3p-8, 0x1p-11, 0x1p-24, 0x3p-24, 0x1.000001p-24, 1 - 0x1p-25})
            doubles.push_back(std::ldexp(exponent % 2 == 0 ? 1 + fraction : -1 - fraction, exponent));
    }
    expect_exact([&] {
        const Tensor wide = uploaded(DType::f64, doubles), single = wide.to(DType::f32);
        const Tensor brain = single.to(DType::bf16), half = single.to(DType::f16);
        const Tensor nan = uploaded(DType::f64, std::vector{std::nan("1"), 1.0}).to(DType::f16).to(DType::f64);
        return Tensors{single,
                       brain,
                       half,
                       single.to(DType::f64),
                       brain.to(DType::f32),
                       half.to(DType::f64),
                       wide.slice(0, 1, {}, 3).clone(),
                       full(2, 0.1, {.dtype = DType::f64}),
                       isnan(nan.to(DType::bf16))};
    });
}

TEST_F(LackedDtypes, IntegersKeepAll64Bits) {
    const std::vector<std::int64_t> numbers{
        0,        1,          -1,        7,         INT32_MAX,   INT32_MIN,        1L << 31,
        1L << 32, 0xffffffff, INT64_MAX, INT64_MIN, -(1L << 32), 0x123456789abcdef};
    expect_exact([&] {
        const Tensor a = uploaded(DType::i64, numbers), b = a.unsqueeze(1), places = arange(a.size(0));
        const Tensor reals = uploaded(DType::f32, std::vector{-0.9F, 2.5F, -3e9F, 0x1p31F, 0x1.234568p55F, -0x1p63F});
        return Tensors{a + b,
                       a - b,
                       a * b,
                       a * 0x100000003,
                       abs(a),
                       fmod(a, b.slice(0, 1)),
                       floor_divide(a, b.slice(0, 1)),
                       floor_divide(places, -3),
                       a < b,
                       a == b,
                       maximum(a, b),
                       bitwise_xor(a, b),
                       a.to(DType::i32),
                       a.to(DType::boolean),
                       a.slice(0, 0, 12).to(DType::f32),
                       reals.to(DType::i64),
                       a[a.size(0) - 1 - places],
                       argmax(reals),
                       sum(a > 0)};
    });
}

TEST_F(LackedDtypes, DrawsAreThoseOfEveryBackend) {
    expect_exact([] {
        return Tensors{rand({3, 7}), randint(-3, 10, 5), rand(5, {.dtype = DType::bf16}), dropout(ones(9), 0.5, true)};
    });
}

TEST_F(LackedDtypes, WhatCannotBeExactThereRunsOnTheHost) {
    const BackendScope narrow("narrow");
    const Tensor reals = full(4, 1 + 0x1p-40, {.dtype = DType::f64}), wholes = full(4, 1 << 20);
    const std::string log = log_of([&] {
        reals.slice(0, 0, {}, 2) *= 3;
        EXPECT_EQ(sum(reals).item<double>(), 8 + 0x1p-37);
        EXPECT_EQ(sum(pow(wholes, 2)).item<std::int64_t>(), std::int64_t{4} << 40);
    });
    EXPECT_HOLDS(log, "needs 64-bit arithmetic that is lacking on narrow:0, so it runs on the CPU");
}

TEST_F(LackedDtypes, FaultsStayFaults) {
    const BackendScope narrow("narrow");
    EXPECT_ERROR(gather(ones(3), 0, full(1, std::int64_t{1} << 32)), "out of range for an axis of size 3");
    EXPECT_ERROR(fmod(full(1, INT64_MAX), full(1, 0)), "integer division by zero");
}

TEST_F(LackedDtypes, NarrowIndicesCanBeVerified) {
    const BackendScope narrow("narrow");
    set_verification_enabled(true);
    EXPECT_NO_THROW(argmax(arange(4).to(DType::f32)[arange(3)]));
    set_verification_enabled(false);
}

/// The losses of a few steps.
Tensor train_transformer(const char* backend, bool compiles, bool autocasts) {
    const BackendScope scope(backend);
    manual_seed(1);
    models::GPT2 model({.vocab_size = 8, .n_positions = 4, .n_embd = 4, .n_layer = 1, .n_head = 2});
    optim::AdamW optimizer(model.parameters(), {.lr = 0.05});
    const auto step = [&](const Tensor& tokens, const Tensor& labels) {
        std::optional<Autocast> autocast;
        if (autocasts) autocast.emplace(DType::bf16);
        Tensor loss = cross_entropy(model(tokens).flatten(0, 1), labels);
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        return loss.detach().to(DType::f32).reshape(1);
    };
    const auto compiled = compile(step);
    const Tensor tokens = tensor({{0, 3, 1, 7}}), labels = tensor({3, 1, 7, 2});
    Tensors losses;
    for (int at = 0; at < 5; ++at) {
        optimizer.set_learning_rate(0.05 - 0.005 * at);
        losses.push_back(compiles ? compiled(tokens, labels) : step(tokens, labels));
    }
    return cat(losses);
}

TEST_F(LackedDtypes, ATransformerTrainsInF32AndI32Alone) {
    for (const bool autocasts : {false, true}) {
        const Tensor expected = train_transformer("cpu_reference", false, autocasts);
        EXPECT_LT(expected[4].item<float>(), expected[0].item<float>() - 0.2);
        for (const bool compiles : {false, true}) {
            Tensor losses;
            {
                const Trips trips;
                losses = train_transformer("narrow", compiles, autocasts);
                EXPECT_EQ(trips.count, 0);
            }
            EXPECT_CLOSE(losses.to("cpu"), expected, {.relative = 1e-4});
        }
    }
}

}  // namespace
}  // namespace tenon::test
