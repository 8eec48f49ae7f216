#include <tenon/autograd.hpp>
#include <tenon/ops/embedding.hpp>

#include "ops/along_axis.hpp"

namespace tenon {

Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingOptions& options) {
    return named("embedding", [&] {
        if (weight.dim() != 2) fail("the weight must be [count, width], but has shape ", weight.shape());
        const std::optional<std::int64_t> padding = options.padding_idx;
        if (padding && (*padding < -weight.size(0) || *padding >= weight.size(0)))
            fail("padding_idx ", *padding, " is out of range for weight ", weight.shape());
        const Tensor index = internal::slice_index(internal::as_index(input), weight.shape(), 0);
        Shape shape = input.shape();
        shape.push_back(weight.size(1));
        return record(internal::take_along(weight.detach(), index, {0}).reshape(shape),
                      {.name = "embedding", .inputs = {weight}, .saved = {index}},
                      [padding](const Saved& saved, const Tensor& grad) {
                          const Tensor rows = saved[0];
                          const Tensor total =
                              internal::spread_along(grad.reshape(rows.shape()), rows, saved.input_shape(0), {0});
                          if (padding) total.select(0, *padding).zero_();
                          return Grads{total};
                      });
    });
}

}  // namespace tenon
