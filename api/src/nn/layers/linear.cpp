#include <tenon/nn/linear.hpp>
#include <tenon/ops/matmul.hpp>

#include "nn/initial_values.hpp"

namespace tenon::nn {

using internal::initial_values;

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options) {
    const InitScope scope({options.dtype, options.device});
    weight = Parameter(named("Linear", [&] { return initial_values({out_features, in_features}, in_features); }));
    if (options.bias) bias = Parameter(initial_values(out_features, in_features));
}

Tensor Linear::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) {
        if (!is_quantized()) return with_weight(x, weight);
        if (x.dim() == 0 || x.size(-1) != weight_shape()[1])
            fail("linear: input ", x.shape(), " does not match weight ", weight_shape(), ", which is [out, in]");
        const Tensor output = quantized_linear(x, {codes, scales}, bias);
        return lora ? (*lora)(x, output) : output;
    });
}

Tensor Linear::with_weight(const Tensor& input, const Tensor& other_weight) const {
    const Tensor output = linear(input, other_weight, bias);
    return lora ? (*lora)(input, output) : output;
}

}  // namespace tenon::nn
