#include "prober.hpp"

#include <tenon/core/backend.hpp>
#include <tenon/ops.hpp>

#include "translation.hpp"

namespace tenon::onnx {

Prober::Prober(const std::function<Tensors(const Tensors&)>& function, const Tensors& examples,
               const std::vector<NamedAxis>& axes)
    : function_(function), examples_(examples), axes_(axes) {
    for (const NamedAxis& axis : axes) {
        const std::int64_t size = examples[axis.input].size(axis.axis);
        if (size == 0) fail("the example's axis ", axis.name, " is empty");
        if (given_.emplace(axis.name, size).first->second != size)
            fail("the axes called ", axis.name, " differ in size");
    }
}

/// Each axis goes through its sizes in another order, so that no two move together.
std::array<AxisSizes, sample_count> Prober::samples() const {
    std::array<AxisSizes, sample_count> sizes;
    std::size_t number = 0;
    for (const auto& [name, size] : given_) {
        const std::vector<std::int64_t> choices = sizes_for(name, size);
        const std::size_t step = number % (sample_count - 1) + 1, shift = number / (sample_count - 1);
        for (std::size_t at = 0; at < sample_count; ++at)
            sizes[at][name] = choices[(at * step + shift) % sample_count % choices.size()];
        ++number;
    }
    return sizes;
}

internal::RecordedOps Prober::record(const AxisSizes& sizes) const {
    std::vector<LayoutPtr> layouts;
    for (std::size_t input = 0; input < examples_.size(); ++input) {
        Shape shape = examples_[input].shape();
        for (const NamedAxis& axis : axes_) {
            if (axis.input == input) shape[axis.axis] = sizes.at(axis.name);
        }
        layouts.push_back(Layout::contiguous(examples_[input].dtype(), shape));
    }
    return internal::record_ops(function_, layouts, examples_.empty() ? current_device() : examples_[0].device(),
                                is_translated);
}

Tensors Prober::inputs(const AxisSizes& sizes) const {
    Tensors inputs = examples_;
    for (const NamedAxis& axis : axes_) {
        Tensor& input = inputs[axis.input];
        input = index_select(input, axis.axis,
                             remainder(arange(sizes.at(axis.name), {.device = input.device()}), input.size(axis.axis)));
    }
    Generator generator;
    for (Tensor& input : inputs) {
        const Tensor noise = rand(input.shape(), {.device = input.device(), .generator = &generator});
        // Integers may be indices, for which only 0 and 1 are a safe guess.
        input = (is_floating(input.dtype()) ? input + noise : where(input == 0, (noise < 0.5).type_as(input), input))
                    .type_as(input);
    }
    return inputs;
}

/// With a size of 1, views would stand in for copies.
std::vector<std::int64_t> Prober::sizes_for(const std::string& name, std::int64_t n) const {
    constexpr std::size_t fewest = 4;
    std::vector<std::int64_t> sizes;
    std::string refusal;
    for (const std::int64_t size :
         {n,      2 * n + 1, n + 1, n / 2 + 1, 3 * n + 2, n - 2, n + 3,  n + 6,  n - 1, n - 5, n - 3,
          n + 10, 2 * n,     n / 2, 3 * n,     n + 8,     n - 8, n + 32, n - 32, 5 * n, 4 * n, 7 * n}) {
        if (size < 2 || sizes.size() == sample_count || std::ranges::count(sizes, size) > 0) continue;
        AxisSizes trial = given_;
        trial[name] = size;
        try {
            record(trial);
            sizes.push_back(size);
        } catch (const Error& error) {
            if (refusal.empty()) refusal = text_of("at ", size, " it throws \"", error.what(), "\"");
        }
    }
    if (sizes.size() < fewest)
        fail("the axis ", name, " cannot be dynamic, since the function takes too few other sizes of it: ", refusal);
    return sizes;
}

}  // namespace tenon::onnx
