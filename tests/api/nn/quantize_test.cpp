#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Quantize);

double relative_error(const Tensor& actual, const Tensor& expected) {
    return (norm(actual - expected) / norm(expected)).item();
}

struct Tied : nn::Module {
    nn::Embedding words{6, 40}, places{3, 40};
    nn::Linear hidden{40, 40}, head{40, 6, {.bias = false}};
    TENON_MEMBERS(words, places, hidden, head)

    Tied() { head.weight = words.weight; }
    Tensor operator()(const Tensor& ids) const { return head(hidden(words(ids))); }
};

TEST_P(Quantize, KeepsWeightsOfAnySizeWithinTheFormatsError) {
    manual_seed(0);
    for (const double size : {1e-20, 1.0, 1e20}) {
        const Tensor weight = randn({8, 70});
        weight[2] = 0;
        // Rounding to 16 even levels loses 0.089 of a normal weight.
        for (const auto& [format, most] : {std::pair(Quantization::int8, 0.006), {Quantization::int4, 0.08}}) {
            const Tensor back = dequantize(quantize(weight * size, format)) / size;
            EXPECT_LT(relative_error(back, pad(weight, {0, 26})), most);
            EXPECT_EQ(count_nonzero(back[2]).item(), 0);
        }
    }
    EXPECT_ERROR(quantize(floats({{1, NAN}}), Quantization::int8), "not finite");
    EXPECT_ERROR(quantize(ones(3), Quantization::int4), "must be a matrix");
}

TEST_P(Quantize, LayerIsLinearInWhatItsCodesStandFor) {
    nn::Linear layer(40, 7);
    nn::quantize(layer, Quantization::int4);
    EXPECT_EQ(layer.parameters().size(), 1);
    const Tensor x = randn({2, 3, 40}).requires_grad_();
    EXPECT_CLOSE(layer(x), linear(x, layer.plain_weight(), layer.bias), {0, 1e-3});
    EXPECT_CLOSE(grad(sum(layer(x)), x), sum(layer.plain_weight(), 0).expand(x.shape()), {0, 1e-5});
    EXPECT_ERROR(layer(ones(41)), "[41]", "[7, 40]");
}

TEST_P(Quantize, TiesSurviveSavingCloningAndConversion) {
    Tied model;
    const Tensor ids = tensor({{1, 5}, {0, 2}}), before = model(ids);
    nn::quantize(model, Quantization::int4);
    EXPECT_EQ(model.hidden.codes.dtype(), DType::u8);
    EXPECT_EQ(model.head.codes.dtype(), DType::i8);
    EXPECT_TRUE(model.head.codes.is_same(model.words.codes));
    EXPECT_FALSE(model.places.is_quantized());
    const Tensor after = model(ids);
    EXPECT_LT(relative_error(after, before), 0.25);

    const TemporaryFolder folder;
    save(model, folder.path() + "/model");
    Tied other;
    nn::quantize(other, Quantization::int4);
    load(other, folder.path() + "/model");
    EXPECT_CLOSE(nn::clone(other)(ids), after, {0, 0});
    other.to(DType::f64);
    EXPECT_CLOSE(other(ids).to(DType::f32), after, {0, 1e-2});
}

TEST(QuantizeModule, LeavesWeightsThatOthersRead) {
    nn::TransformerEncoderLayer layer(8, 2, {.dim_feedforward = 8});
    nn::quantize(layer, Quantization::int8);
    EXPECT_TRUE(layer.linear1.is_quantized());
    EXPECT_FALSE(layer.self_attn.out_proj.is_quantized());
    EXPECT_EQ(layer(ones({2, 1, 8})).shape(), Shape(2, 1, 8));
}

TEST(QuantizeModule, ChangesNothingIfItFails) {
    Tied model;
    model.hidden.weight.detach()[0] = INFINITY;
    EXPECT_ERROR(nn::quantize(model, Quantization::int8), "hidden", "not finite");
    EXPECT_FALSE(model.head.is_quantized());
}

/// Past each of the CPU kernel's blocks. Small integers make every sum exact.
TEST(QuantizedLinear, IsExactAcrossBlocksOfRowsColumnsAndGroups) {
    for (const auto& [rows, columns, groups] : {std::tuple(2, 19, 131), {271, 35, 1}, {7, 17, 26}}) {
        const Tensor x = randint(-3, 4, {rows, 32 * groups}).to(DType::f32);
        const Tensor scales = randint(-2, 3, {columns, groups}).to(DType::bf16);
        for (const Tensor& codes : {randint(-128, 128, {columns, 32 * groups}).to(DType::i8),
                                    randint(0, 256, {columns, 16 * groups}).to(DType::u8)})
            EXPECT_TRUE(equal(quantized_linear(x, {codes, scales}), linear(x, dequantize({codes, scales}))));
    }
}

TEST(QuantizedLinear, DoesNotOverflowAtTheEndsOfBothRanges) {
    const QuantizedMatrix weight{full({1, 32}, -128, {DType::i8}), ones({1, 1}, {DType::bf16})};
    for (const std::int64_t rows : {1, 3})
        EXPECT_CLOSE(quantized_linear(full({rows, 32}, -0.99998), weight), full({rows, 1}, 4096.0), {1e-4, 0});
}

}  // namespace
}  // namespace tenon::test
