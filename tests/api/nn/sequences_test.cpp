#include <tenon/nn/attention.hpp>
#include <tenon/nn/recurrent.hpp>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Recurrent);
TENON_SUITE_ON_EACH_BACKEND(Attention);

std::string names_and_shapes(const nn::Module& module) {
    std::string text;
    for (const auto& [name, parameter] : module.named_parameters()) text += text_of(name, parameter.shape(), " ");
    return text;
}

/// Fills the parameters with sin(1), sin(2)... in their order.
void fill_with_sines(const nn::Module& module) {
    const NoGrad guard;
    std::int64_t next = 1;
    for (const Tensor& parameter : module.parameters()) {
        parameter.copy_(sin(arange(next, next + parameter.numel(), {.dtype = DType::f64})).reshape(parameter.shape()));
        next += parameter.numel();
    }
}

TEST_P(Recurrent, GruResetGateScalesTheHiddenBias) {
    const Tensors params{floats({{0.1}, {0.2}, {0.3}}), floats({{0.4}, {0.5}, {0.6}}), floats({0.1, -0.1, 0.2}),
                         floats({-0.2, 0.3, 0.9})};
    const Tensor h0 = leaf({{0.5}});
    const Tensor output = gru(floats({{1}, {-2}}), h0, params).output;
    EXPECT_CLOSE(output, {{0.6100911}, {0.4215148}});
    EXPECT_CLOSE(grad(output.sum(), h0), {{1.184369}});
    EXPECT_CLOSE(gru_cell(floats({1}), floats({0.5}), params[0], params[1], params[2], params[3]), {0.6100911});
}

TEST_P(Recurrent, LstmOrdersItsStatesAndIgnoresPadding) {
    const nn::LSTM lstm(1, 1, {.num_layers = 2, .bidirectional = true});
    fill_with_sines(lstm);
    const Tensor of_long = floats({-0.008143866, 0.117786, 0.2753471, 0.06817138});
    const Tensor of_short = floats({-0.005478339, 0.03997169, 0.173451, 0.02986931});
    const auto [output, state] = lstm(floats({{1}, {-2}, {3}}));
    EXPECT_CLOSE(state.h.flatten(), of_long);
    EXPECT_CLOSE(output[0], {0.1827138, 0.06817138});
    EXPECT_CLOSE(lstm(floats({{2}})).state.h.flatten(), of_short);

    const Tensor batch = leaf({{{1}, {2}}, {{-2}, {NAN}}, {{3}, {INFINITY}}});
    const auto padded = lstm(batch, {}, tensor({3, 1}));
    EXPECT_CLOSE(padded.state.h.squeeze(2).t(), stack({of_long, of_short}));
    EXPECT_CLOSE(padded.output.select(1, 1).slice(0, 1), {{0, 0}, {0, 0}});
    (padded.output.sum() + padded.state.c.sum()).backward();
    EXPECT_CLOSE(batch.grad().select(1, 1).slice(0, 1), {{0}, {0}});
    for (const Tensor& parameter : lstm.parameters()) EXPECT_TRUE(all(isfinite(parameter.grad())).item<bool>());
}

TEST_P(Recurrent, ASequenceOfNoStepsKeepsItsState) {
    const Tensor h0 = randn({2, 2, 3});
    const auto [output, h] = nn::GRU(1, 3, {.bidirectional = true})(randn({2, 2, 1}), h0, tensor({0, 2}));
    EXPECT_CLOSE(h.select(1, 0), h0.select(1, 0));
    EXPECT_CLOSE(output.select(1, 0), zeros({2, 6}));
}

TEST_P(Recurrent, CellsStepAsTheLayersDo) {
    const Tensor x = randn({3, 2, 4});
    const auto expect_same = [&](const auto& layer, const auto& cell, auto state, const auto& hidden_of) {
        fill_with_sines(layer);
        fill_with_sines(cell);
        const Tensor output = layer(x).output;
        for (std::int64_t time = 0; time < 3; ++time) {
            state = cell(x[time], state);
            EXPECT_CLOSE(hidden_of(state), output[time], {.absolute = 1e-5});
        }
    };
    const auto itself = [](const Tensor& h) { return h; };
    constexpr auto relu = nn::Nonlinearity::relu;
    expect_same(nn::RNN(4, 2), nn::RNNCell(4, 2), Tensor(), itself);
    expect_same(nn::RNN(4, 2, {.nonlinearity = relu}), nn::RNNCell(4, 2, {.nonlinearity = relu}), Tensor(), itself);
    expect_same(nn::GRU(4, 2, {.bias = false}), nn::GRUCell(4, 2, {.bias = false}), Tensor(), itself);
    expect_same(nn::LSTM(4, 2), nn::LSTMCell(4, 2), LSTMState(), [](const LSTMState& state) { return state.h; });
}

TEST_P(Recurrent, HasPyTorchsParameters) {
    nn::GRU gru(3, 4, {.num_layers = 2, .bias = false, .bidirectional = true});
    EXPECT_EQ(names_and_shapes(nn::clone(gru)),
              "weight_ih_l0[12, 3] weight_hh_l0[12, 4] weight_ih_l0_reverse[12, 3] weight_hh_l0_reverse[12, 4] "
              "weight_ih_l1[12, 8] weight_hh_l1[12, 4] weight_ih_l1_reverse[12, 8] weight_hh_l1_reverse[12, 4] ");
    EXPECT_EQ(names_and_shapes(nn::RNN(1, 2)), "weight_ih_l0[2, 1] weight_hh_l0[2, 2] bias_ih_l0[2] bias_hh_l0[2] ");
    const nn::LSTMCell cell(9, 16);
    EXPECT_EQ(names_and_shapes(cell), "weight_ih[64, 9] weight_hh[64, 16] bias_ih[64] bias_hh[64] ");
    EXPECT_NEAR(max(abs(cell.weight_ih)).item(), 0.24, 0.01);
}

TEST_P(Recurrent, DropsBetweenLayersInTrainingOnly) {
    nn::RNN rnn(2, 3, {.num_layers = 2, .dropout = 1});
    const Tensor a = randn({2, 1, 2}), b = randn({2, 1, 2});
    EXPECT_CLOSE(rnn(a).output, rnn(b).output);
    EXPECT_FALSE(allclose(rnn(a).state[0], rnn(b).state[0]));
    EXPECT_TRUE(all(rnn(a).output != 0).item<bool>());
    rnn.eval();
    EXPECT_FALSE(allclose(rnn(a).output, rnn(b).output));
}

TEST_P(Recurrent, CompilesOnceForAllLengths) {
    const nn::LSTM lstm(2, 3, {.num_layers = 2, .batch_first = true, .bidirectional = true});
    const auto gradients = [&](const Tensor& x, const Tensor& lengths) {
        const auto [output, state] = lstm(x, {}, lengths);
        return grad({output.sum() + state.c.sum()}, lstm.parameters());
    };
    const auto compiled = compile(gradients);
    const Tensor x = randn({2, 3, 2});
    for (const Tensor& lengths : {tensor({3, 1}), tensor({2, 3}), Tensor(), Tensor()}) {
        const Tensors actual = compiled(x, lengths), expected = gradients(x, lengths);
        for (std::size_t at = 0; at < actual.size(); ++at) EXPECT_CLOSE(actual[at], expected[at]);
    }
    EXPECT_EQ(compiled.stats().recordings, 2);
    EXPECT_ERROR(compiled(x, tensor({4, 1})), "index 4 is out of range");
}

TEST_P(Recurrent, CanBeDifferentiatedRepeatedlyAndCheckpointed) {
    const nn::GRU gru(2, 3);
    const Tensor x = randn({4, 2, 2}, {.requires_grad = true});
    const Tensor total = gru(x).output.sum();
    const Tensor first = grad(total, x, {.retain_graph = true});
    EXPECT_CLOSE(grad(total, x), first);
    checkpoint([&](const Tensor& input) { return gru(input).output; }, x).sum().backward();
    EXPECT_CLOSE(x.grad(), first);
}

TEST_P(Recurrent, FollowsAutocast) {
    const nn::LSTM lstm(2, 3);
    const Tensor x = randn({3, 2, 2});
    const Tensor expected = lstm(x).output;
    const Autocast autocast;
    const Tensor output = lstm(x).output;
    EXPECT_EQ(output.dtype(), DType::bf16);
    EXPECT_CLOSE(output.to(DType::f32), expected, {.absolute = 0.02});
}

TEST_P(Recurrent, NamesWhatIsWrong) {
    const nn::LSTM layers(3, 4, {.num_layers = 2});
    const Tensor x = zeros({5, 2, 3}), state = zeros({2, 2, 4});
    EXPECT_ERROR(layers(zeros({5, 2, 7})), "lstm", "[5, 2, 7]", "takes 3");
    EXPECT_ERROR(layers(zeros(3)), "lstm", "[T, N, features]");
    EXPECT_ERROR(layers(zeros({0, 2, 3})), "no steps");
    EXPECT_ERROR(layers(x.to(DType::f64)), "lstm", "f64", "f32");
    EXPECT_ERROR(layers(x, {state, zeros({2, 1, 4})}), "cell state", "[2, 2, 4]", "[2, 1, 4]");
    EXPECT_ERROR(layers(x, {state}), "both h and c");
    EXPECT_ERROR(layers(x, {}, tensor({5, 6}, {.device = Device::cpu()})), "a length is 6", "5 steps");
    EXPECT_ERROR(layers(x, {}, tensor({5})), "lengths", "[2]", "i64[1]");
    EXPECT_ERROR(gru(x, {}, layers.parameters()), "gru", "4 params", "8");
    EXPECT_ERROR(gru(x, {}, layers.parameters(), {.num_layers = 2}), "3 * hidden", "[16, 4]");
    EXPECT_ERROR(nn::GRUCell(3, 4)(zeros({2, 3}), zeros({3, 4})), "gru_cell", "[2, 4]", "[3, 4]");
    EXPECT_ERROR(nn::RNN(3, 0), "RNN", "hidden_size=0");
    EXPECT_ERROR(nn::GRU(3, 4, {.dropout = 1.5}), "GRU", "1.5");
}

TEST_P(Attention, DropsTheSameWeightsBothWays) {
    // With equal scores and the identity as values, the result is the weights themselves.
    const Tensor same = zeros({1, 1, 32, 2});
    const Tensor value = eye(32, {.requires_grad = true});
    manual_seed(1);
    const Tensor weights = scaled_dot_product_attention(same, same, value, {.dropout_p = 0.25});
    EXPECT_NEAR(sum(weights == 0).item(), 256, 50);
    EXPECT_CLOSE(where(weights == 0, 1.0 / 24, weights), full(weights.shape(), 1.0 / 24));
    EXPECT_CLOSE(grad(weights.sum(), value).select(1, 0), weights.sum({0, 1, 2}));
    EXPECT_FALSE(equal(scaled_dot_product_attention(same, same, value, {.dropout_p = 0.25}), weights));

    const auto compiled = compile([&] { return scaled_dot_product_attention(same, same, value, {.dropout_p = 0.25}); });
    const NoGrad guard;
    manual_seed(1);
    EXPECT_CLOSE(compiled(), weights);
    EXPECT_FALSE(equal(compiled(), weights));
}

TEST_P(Attention, KeepsLargeScoresAndJoinsHeadsWithoutACopy) {
    const Tensor values = floats({{2}, {4}, {100}});
    EXPECT_CLOSE(scaled_dot_product_attention(floats({{1e4}}), floats({{1e4}, {1e4}, {-1e4}}), values), {{3}});

    const Tensors qkv = unbind(randn({2, 5, 3, 2, 4}).permute({2, 0, 3, 1, 4}));
    EXPECT_TRUE(scaled_dot_product_attention(qkv[0], qkv[1], qkv[2]).transpose(1, 2).is_contiguous());
}

TEST_P(Attention, HasTheRightGradientWhereAHugeMaskHidesEveryKey) {
    for (const std::int64_t queries : {1, 3}) {
        const Tensor value = randn({4, 16}).requires_grad_();
        const Tensor mask = full({queries, 4}, std::numeric_limits<float>::lowest());
        const Tensor y = scaled_dot_product_attention(randn({queries, 16}), randn({4, 16}), value, {.attn_mask = mask});
        EXPECT_CLOSE(y[0], mean(value, 0));
        EXPECT_CLOSE(grad(sum(y), value), full({4, 16}, static_cast<double>(queries) / 4));
    }
}

TEST_P(Attention, ModuleHasPyTorchsParametersAndDropsInTrainingOnly) {
    EXPECT_EQ(names_and_shapes(nn::MultiheadAttention(4, 2, {.bias = false, .kdim = 3})),
              "q_proj_weight[4, 4] k_proj_weight[4, 3] v_proj_weight[4, 4] out_proj.weight[4, 4] ");
    nn::MultiheadAttention attention(24, 2, {.dropout = 1, .batch_first = true});
    EXPECT_EQ(names_and_shapes(attention),
              "in_proj_weight[72, 24] in_proj_bias[72] out_proj.weight[24, 24] out_proj.bias[24] ");
    EXPECT_NEAR(max(abs(attention.in_proj_weight)).item(), 0.245, 0.005);

    const Tensor x = randn({2, 3, 24});
    EXPECT_CLOSE(attention(x, x, x, {.need_weights = false}).output, zeros_like(x));
    attention.eval();
    const auto [output, weights] = attention(x, x, x, {.is_causal = true});
    EXPECT_CLOSE(weights.select(1, 0), {{1, 0, 0}, {1, 0, 0}});
    EXPECT_CLOSE(attention(x, x.clone(), x, {.need_weights = false, .is_causal = true}).output, output);
}

TEST_P(Attention, NamesWhatIsWrong) {
    const Tensor x = zeros({2, 3, 4});
    const auto attend = [&](const AttentionOptions& options) { scaled_dot_product_attention(x, x, x, options); };
    EXPECT_ERROR(scaled_dot_product_attention(x, zeros({2, 3, 5}), x), "[2, 3, 4]", "[2, 3, 5]");
    EXPECT_ERROR(scaled_dot_product_attention(x, x, zeros({3, 3, 4})), "scaled_dot_product_attention", "[3, 3, 4]");
    EXPECT_ERROR(scaled_dot_product_attention(x, x.to(DType::f64), x), "f32", "f64");
    EXPECT_ERROR(attend({.attn_mask = zeros({3, 4})}), "attn_mask [3, 4]", "[2, 3, 3]");
    EXPECT_ERROR(attend({.attn_mask = zeros({3, 3}, {.dtype = DType::i64})}), "bool or floating", "i64");
    EXPECT_ERROR(attend({.dropout_p = 1.5}), "dropout_p", "1.5");

    const nn::MultiheadAttention attention(4, 2);
    EXPECT_ERROR(nn::MultiheadAttention(5, 2), "embed_dim=5", "num_heads=2");
    EXPECT_ERROR(attention(x, zeros({2, 1, 4}), zeros({2, 1, 4})), "MultiheadAttention", "[2, 1, 4]");
    EXPECT_ERROR(attention(x, zeros({2, 3, 6}), x), "key [2, 3, 6]", "[4, 4]");
    EXPECT_ERROR(attention(x, x, x, {.key_padding_mask = zeros({2, 3})}), "key_padding_mask", "[3, 2]", "[2, 3]");
}

}  // namespace
}  // namespace tenon::test
