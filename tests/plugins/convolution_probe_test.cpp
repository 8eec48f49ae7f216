// cuda_cudnn's probe of engines, with cpu_reference in the part of a sound engine and of faulty ones.
#include "../../plugins/cuda_cudnn/runtime/probe.hpp"
#include "testing.hpp"

namespace tenon::cudnn {
namespace {

constexpr Pass passes[] = {Pass::forward, Pass::backward_data, Pass::backward_weight};
constexpr DType floating[] = {DType::f32, DType::f64, DType::bf16, DType::f16};

struct Layer {
    Shape x, weight;
    Shape stride, padding, dilation;
};

const Layer plain{{6, 8, 9, 10}, {12, 8, 3, 3}, {1, 1}, {1, 1}, {1, 1}};

const Layer layers[] = {
    plain,
    {{1, 5, 6, 8}, {64, 5, 4, 2}, {2, 1}, {2, 4}, {2, 1}},
    {{3, 12, 1, 19}, {6, 4, 1, 3}, {1, 3}, {0, 1}, {1, 2}},
    {{2, 4, 5, 6, 7}, {4, 1, 3, 2, 3}, {2, 1, 2}, {1, 0, 1}, {1, 1, 1}},
    {{1, 1, 1, 1}, {1, 1, 1, 1}, {1, 1}, {0, 0}, {1, 1}},
    {{2, 3, 1, 1}, {2, 3, 1, 1}, {2, 2}, {3, 3}, {1, 1}},  // no window meets the image
};

/// A probe's operands as f64 tensors, and what a sound engine makes of them.
class Probed {
public:
    Probed(const Layer& layer, Pass pass, DType dtype, bool allows_tf32 = false, bool has_relu = false)
        : layer_(layer),
          pass_(pass),
          dtype_(dtype),
          y_(convolve(zeros(layer.x), zeros(layer.weight)).shape()),
          probe_({pass, dtype, dims(layer.x), dims(layer.weight), dims(y_), dims(layer.stride), dims(layer.padding),
                  dims(layer.dilation), allows_tf32, has_relu}) {
        first = filled(0, pass == Pass::forward ? layer.x : y_);
        second = filled(1, pass == Pass::backward_weight ? layer.x : layer.weight);
    }

    Tensor result_of(const Tensor& a, const Tensor& b) const {
        if (pass_ == Pass::forward) return convolve(a, b);
        const bool is_for_data = pass_ == Pass::backward_data;
        const Tensor leaf = zeros(is_for_data ? layer_.x : layer_.weight, {.dtype = a.dtype()}).requires_grad_();
        return grad({is_for_data ? convolve(leaf, b) : convolve(b, leaf)}, {leaf}, {.grad_outputs = {a}})[0];
    }

    Tensor result() const { return result_of(first, second); }

    /// The probe's verdict on `result`, once that has been stored.
    std::optional<std::string> error_in(const Tensor& result) const {
        const std::vector<double> values = in_memory_order(result.to(dtype_)).to_vector<double>();
        return probe_.find_error([&](std::int64_t offset, std::int64_t count) {
            EXPECT_TRUE(offset >= 0 && offset + count <= std::ssize(values));
            return std::vector(values.begin() + offset, values.begin() + offset + count);
        });
    }

    Tensor first, second;

private:
    static plugin::Dims dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

    Tensor convolve(const Tensor& x, const Tensor& weight) const {
        const ConvFuncOptions options{layer_.stride, layer_.padding, layer_.dilation, layer_.x[1] / layer_.weight[1]};
        return (x.dim() == 4 ? conv2d : conv3d)(x, weight, {}, options);
    }

    static Tensor in_memory_order(const Tensor& image) { return image.flatten(2).transpose(1, 2); }

    Tensor filled(int input, const Shape& shape) const {
        std::vector<double> values;
        while (std::ssize(values) < shape.numel()) values.push_back(probe_.input(input).at(std::ssize(values)));
        return tensor(values, {.dtype = DType::f64}).view({shape[0], -1, shape[1]}).transpose(1, 2).reshape(shape);
    }

    const BackendScope scope_{"cpu_reference"};
    Layer layer_;
    Pass pass_;
    DType dtype_;
    Shape y_;
    ConvolutionProbe probe_;
};

TEST(ConvolutionProbe, PassesASoundEngine) {
    for (const Layer& layer : layers) {
        for (const Pass pass : passes) {
            for (const DType dtype : floating) {
                const Probed probed(layer, pass, dtype);
                EXPECT_EQ(probed.error_in(probed.result()), std::nullopt) << text_of(dtype, layer.x, int(pass));
            }
        }
        const Probed rectified(layer, Pass::forward, DType::bf16, false, true);
        EXPECT_EQ(rectified.error_in(relu(rectified.result())), std::nullopt);
    }
}

TEST(ConvolutionProbe, FindsAnInfinityThatIsLostOrThatSpreads) {
    for (const Layer& layer : {layers[0], layers[1], layers[2]}) {
        const Probed probed(layer, Pass::forward, DType::f16);
        const Tensor y = probed.result();
        for (const double instead : {0.0, -65504.0, double{NAN}})
            EXPECT_TRUE(probed.error_in(where(isinf(y), instead, y)));
        const Tensor is_beside = isinf(cat({y.slice(3, 0, 1), y.slice(3, 0, -1)}, 3)) & ~isinf(y);
        EXPECT_TRUE(probed.error_in(where(is_beside, NAN, y))) << text_of(layer.x);
    }
}

TEST(ConvolutionProbe, FindsPartialSumsThatWereRoundedTo16Bits) {
    for (const DType dtype : {DType::bf16, DType::f16}) {
        for (const std::int64_t splits : {2, 6}) {
            const Probed probed(plain, Pass::backward_weight, dtype);
            Tensor in_f32 = zeros(plain.weight);
            Tensor in_16_bits = zeros(plain.weight);
            const Tensor part_of_sample = remainder(arange(plain.x[0]), splits).view({-1, 1, 1, 1});
            for (std::int64_t split = 0; split < splits; ++split) {
                const Tensor part = probed.result_of(where(part_of_sample == split, probed.first, 0), probed.second);
                in_f32 += part.to(DType::f32);
                in_16_bits += part.to(dtype);
            }
            EXPECT_EQ(probed.error_in(in_f32), std::nullopt);
            EXPECT_TRUE(probed.error_in(in_16_bits)) << text_of(dtype, " in ", splits);
        }
    }
}

TEST(ConvolutionProbe, FindsTf32UnlessItIsAllowed) {
    for (const Pass pass : passes) {
        for (const bool is_allowed : {false, true}) {
            const Probed probed(plain, pass, DType::f32, is_allowed);
            const auto narrowed = [](const Tensor& x) { return x.to(DType::f16).to(DType::f64); };  // as many digits
            const Tensor result = probed.result_of(narrowed(probed.first), narrowed(probed.second));
            EXPECT_NE(probed.error_in(result).has_value(), is_allowed) << int(pass);
        }
    }
}

TEST(ConvolutionProbe, FindsAGridThatLeavesOutTheLastSample) {
    const Layer layer{{70'000, 2, 1, 2}, {2, 2, 1, 2}, {1, 1}, {0, 0}, {1, 1}};
    for (const Pass pass : passes) {
        const Probed probed(layer, pass, DType::f32);
        EXPECT_EQ(probed.error_in(probed.result()), std::nullopt);
        probed.first[-1] = 0;
        EXPECT_TRUE(probed.error_in(probed.result())) << int(pass);
    }
}

}  // namespace
}  // namespace tenon::cudnn
