// cpu_onednn's recurrent layers and attention, both ways, against their decompositions in f64.
#include <tenon/nn/recurrent.hpp>
#include <tenon/ops/attention.hpp>

#include "cpu_onednn_fixture.hpp"

namespace tenon {
namespace {

class CpuOnednnSequences : public OnCpuOnednn {
protected:
    using Layer = std::function<Tensor(const Tensors&)>;

    /// Expects `op` and its backward op to run whole, and to agree within 1e-5 of each result's largest magnitude.
    void expect_matches(const std::string& op, const std::string& variant, const Tensors& inputs, const Layer& layer) {
        SCOPED_TRACE(to_string(inputs[0].shape()));
        Tensor inferred;
        EXPECT_TRUE(kernels_of([&] { inferred = layer(inputs); }).contains(op + "/" + variant));
        const Tensor weights = randn(inferred.shape());
        Tensors actual;
        const auto kernels = kernels_of([&] { actual = with_gradients(inputs, layer, weights); });
        for (const std::string& each : {op, op + "_backward"})
            EXPECT_TRUE(kernels.contains(each + "/" + variant)) << each << " was decomposed";

        const Tensors expected = with_gradients(inputs, layer, weights.to(DType::f64));
        actual.push_back(inferred);
        for (std::size_t at = 0; at < actual.size(); ++at) {
            const Tensor& wanted = expected[at % expected.size()];
            const double scale = max(where(isnan(wanted), 0, abs(wanted))).item();
            EXPECT_CLOSE(actual[at], wanted, {.relative = 0, .absolute = 1e-5 * scale}) << "result " << at;
        }
    }

private:
    static Tensors with_gradients(const Tensors& inputs, const Layer& layer, const Tensor& weights) {
        Tensors leaves;
        for (const Tensor& input : inputs) leaves.push_back(input.detach().to(weights.dtype()).requires_grad_());
        Tensors results{layer(leaves)};
        results[0].backward(weights);
        for (const Tensor& leaf : leaves) results.push_back(leaf.grad());
        return results;
    }
};

/// The input, two states, and the module's parameters.
Tensors layer_inputs(const nn::Module& module, const Shape& input, const Shape& state) {
    Tensors inputs{randn(input), randn(state), randn(state)};
    for (const Tensor& parameter : module.parameters()) inputs.push_back(parameter.detach());
    return inputs;
}

TEST_F(CpuOnednnSequences, TakesRecurrentLayersWhole) {
    manual_seed(0);
    struct Sample {
        Shape x;
        std::int64_t hidden;
        bool is_plain;
    };
    // Threads share the sequences of the first, the hidden units of the second, and nothing of the third.
    for (const auto& [x, hidden, is_plain] :
         {Sample{{4, 19, 48}, 64, true}, {{3, 5, 9}, 150, false}, {{3, 5, 7}, 19, false}}) {
        const RecurrentFuncOptions options{.has_biases = hidden > 19,
                                           .bidirectional = !is_plain,
                                           .lengths = is_plain ? Tensor() : tensor({3, 1, 0, 2, 3})};
        const nn::RecurrentOptions module{.bias = options.has_biases, .bidirectional = !is_plain};
        const Shape state(is_plain ? 1 : 2, x[1], hidden);
        const auto with_one_state = [&](decltype(gru)* function) {
            return [&, function](const Tensors& in) {
                const auto [output, h] = function(in[0], in[1] + in[2], {in.begin() + 3, in.end()}, options);
                return cat({output.flatten(), h.flatten()});
            };
        };
        const nn::RNN elman(x[2], state[2], {.bias = module.bias, .bidirectional = module.bidirectional});
        expect_matches("recurrent", "fused", layer_inputs(elman, x, state), with_one_state(rnn_tanh));
        expect_matches("recurrent", "fused", layer_inputs(elman, x, state), with_one_state(rnn_relu));
        expect_matches("recurrent", "fused", layer_inputs(nn::GRU(x[2], state[2], module), x, state),
                       with_one_state(gru));
        expect_matches("recurrent", "fused", layer_inputs(nn::LSTM(x[2], state[2], module), x, state),
                       [&](const Tensors& in) {
                           const auto [output, last] = lstm(in[0], {in[1], in[2]}, {in.begin() + 3, in.end()}, options);
                           return cat({output.flatten(), last.h.flatten(), last.c.flatten()});
                       });
    }
}

TEST_F(CpuOnednnSequences, RecurrentLayersPassNanOn) {
    const Tensor x = randn({3, 2, 4});
    x.set({1, 0, 0}, NAN);
    for (const Tensor& output :
         {nn::RNN(4, 20)(x).output, nn::RNN(4, 20, {.nonlinearity = nn::Nonlinearity::relu})(x).output,
          nn::GRU(4, 20)(x).output, nn::LSTM(4, 20)(x).output}) {
        EXPECT_CLOSE(sum(isnan(output), 2), {{0, 0}, {20, 0}, {20, 0}});
    }
}

TEST_F(CpuOnednnSequences, TakesAttentionWholeAcrossTiles) {
    manual_seed(0);
    const Tensor keys = arange(300);
    const Tensor window = abs(keys - 3 * arange(130).unsqueeze(1)) < 40;  // the last queries see nothing
    const AttentionOptions variants[] = {{},
                                         {.is_causal = true},
                                         {.attn_mask = window},
                                         {.attn_mask = where(window, randn(300), -INFINITY), .scale = 1},
                                         {.attn_mask = keys >= 70, .is_causal = true},
                                         {.attn_mask = (keys != 0) & (keys != 99), .dropout_p = 0.3},
                                         {.attn_mask = window, .dropout_p = 0.5, .is_causal = true}};
    for (const AttentionOptions& options : variants) {
        expect_matches("attention", "tiled", {randn({2, 130, 9}), randn({2, 300, 9}), randn({2, 300, 17})},
                       [&](const Tensors& in) {
                           manual_seed(1);
                           return scaled_dot_product_attention(in[0], in[1], in[2], options);
                       });
    }
    // All threads share the one head, and the mask is transposed and has a gradient.
    expect_matches("attention", "tiled", {randn({200, 5}), randn({290, 5}), randn({290, 3}), randn({290, 200})},
                   [](const Tensors& in) {
                       return scaled_dot_product_attention(in[0], in[1], in[2],
                                                           {.attn_mask = in[3].t(), .is_causal = true});
                   });
    expect_matches("attention", "tiled", {randn({1, 270, 3, 2, 8})}, [](const Tensors& in) {
        const Tensors heads = unbind(in[0].permute({2, 0, 3, 1, 4}));
        return scaled_dot_product_attention(heads[0], heads[1], heads[2], {.is_causal = true});
    });
}

TEST_F(CpuOnednnSequences, AttentionIn16BitsRoundsOnlyWhatItStores) {
    for (const DType dtype : {DType::bf16, DType::f16}) {
        const Tensor heads = randn({4, 2, 70, 24}).to(dtype);
        const auto run = [&](DType type) {
            const Tensor leaf = heads.slice(0, 0, 3).to(type).detach().requires_grad_();
            const Tensor result = scaled_dot_product_attention(leaf[0], leaf[1], leaf[2], {.is_causal = true});
            result.backward(heads[3].to(type));
            return Tensors{result.detach().to(DType::f64), leaf.grad().to(DType::f64)};
        };
        Tensors actual;
        const auto kernels = kernels_of([&] { actual = run(dtype); });
        EXPECT_TRUE(kernels.contains("attention/tiled") && kernels.contains("attention_backward/tiled"));
        expect_all_close(actual, run(DType::f64), dtype == DType::bf16 ? 0x1p-7 : 0x1p-10);
    }
}

TEST_F(CpuOnednnSequences, FewQueriesShareTheKeysOfOneHeadAmongThreads) {
    const NoGrad no_grad;
    const Tensor query = randn({7, 64}), key = randn({600, 64}), value = randn({600, 72});
    // Queries see nothing, only the first keys, only the last, or all.
    const Tensor starts = tensor({0, 0, 590, 0, 250, 3, 0}), ends = tensor({0, 5, 600, 600, 270, 599, 300});
    const Tensor mask = (arange(600) >= starts.unsqueeze(1)) & (arange(600) < ends.unsqueeze(1));
    const AttentionOptions variants[] = {
        {}, {.attn_mask = mask}, {.attn_mask = where(mask, 1.0, -INFINITY)}, {.is_causal = true}};
    for (const AttentionOptions& options : variants) {
        const Tensor exact =
            scaled_dot_product_attention(query.to(DType::f64), key.to(DType::f64), value.to(DType::f64), options);
        EXPECT_CLOSE(scaled_dot_product_attention(query, key, value, options), exact.to(DType::f32), {1e-5, 1e-5});
    }
}

TEST_F(CpuOnednnSequences, AttentionDoesNotReadMaskedTiles) {
    const Tensor query = randn({70, 4}), key = randn({600, 4});
    const Tensor value = cat({ones({70, 4}), full({530, 4}, NAN)});
    EXPECT_CLOSE(scaled_dot_product_attention(query, key, value, {.is_causal = true}), ones({70, 4}));
    EXPECT_CLOSE(scaled_dot_product_attention(query, key, value, {.attn_mask = arange(600) < 70}), ones({70, 4}));
}

}  // namespace
}  // namespace tenon
