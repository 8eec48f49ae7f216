// Padding with a constant, or with copies of a tensor's own elements.
#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>

#include "array/axis_order.hpp"
#include "array/recorder.hpp"
#include "ops/composite.hpp"
#include "tensor/image_order.hpp"

namespace tenon {
namespace {

Tensor pad_with_constant(const Tensor& input, const Shape& padding, Scalar value) {
    Shape shape = input.shape();
    Tensor kept = input.detach();
    for (std::size_t pair = 0; pair < padding.size() / 2; ++pair) {
        const auto axis = static_cast<std::int64_t>(shape.size() - 1 - pair);
        const std::int64_t cut_before = std::max<std::int64_t>(-padding[2 * pair], 0);
        const std::int64_t length = shape[axis] - cut_before - std::max<std::int64_t>(-padding[2 * pair + 1], 0);
        if (length < 0) fail("padding ", padding, " crops more than all of shape ", input.shape());
        kept = narrow(kept, axis, cut_before, length);
        shape[axis] += padding[2 * pair] + padding[2 * pair + 1];
    }

    Tensor result(Array::empty(Layout::ordered_like(input.dtype(), shape, input.array().layout()), input.device()));
    // Where a pass over memory costs more than a few launches, only the borders are filled. A graph keeps one form.
    constexpr std::int64_t least_for_borders = 1 << 16;
    const bool fills_borders = input.device().is_cpu() && result.numel() >= least_for_borders &&
                               result.numel() - kept.numel() < result.numel() / 8 &&
                               internal::Recorder::active() == nullptr;
    Tensor interior = fills_borders ? result : result.fill_(value);
    for (std::size_t pair = 0; pair < padding.size() / 2; ++pair) {
        const auto axis = static_cast<std::int64_t>(shape.size() - 1 - pair);
        const std::int64_t start = std::max<std::int64_t>(padding[2 * pair], 0);
        if (fills_borders) {
            interior.slice(axis, 0, start).fill_(value);
            interior.slice(axis, start + kept.size(axis)).fill_(value);
        }
        interior = narrow(interior, axis, start, kept.size(axis));
    }
    interior.copy_(kept);

    Shape opposite = padding;
    for (std::int64_t& amount : opposite) amount = -amount;
    return record(std::move(result), {.name = "pad", .inputs = {input}},
                  [opposite](const Saved&, const Tensor& grad) { return Grads{pad_with_constant(grad, opposite, 0)}; });
}

/// The position along `axis` that each padded one copies.
Tensor copied_positions(const Tensor& input, const Shape& padding, std::int64_t axis, PadMode mode) {
    const std::int64_t size = input.size(axis), before = padding[-2 * axis - 2], after = padding[-2 * axis - 1];
    // A circle is made of what cropping leaves.
    const std::int64_t first = std::max<std::int64_t>(-before, 0),
                       kept = size - first + std::min<std::int64_t>(after, 0);
    const std::int64_t most = mode == PadMode::reflect ? size - 1 : mode == PadMode::circular ? kept : INT64_MAX;
    if (std::max(before, after) > most || size == 0 || before + size + after < 1) {
        const char* verb = mode == PadMode::reflect    ? "reflected"
                           : mode == PadMode::circular ? "wrapped"
                                                       : "replicated";
        fail("padding ", padding, " cannot be ", verb, " within shape ", input.shape());
    }
    const Tensor positions = arange(-before, size + after, {.device = input.device()});
    if (mode == PadMode::replicate) return clamp(positions, 0, size - 1);
    if (mode == PadMode::circular) return first + remainder(positions - first, kept);
    return (size - 1) - abs((size - 1) - abs(positions));
}

/// `index_select`, but a channels-last image stays so, and is not transposed.
Tensor select_in_order(const Tensor& input, std::int64_t axis, const Tensor& positions) {
    const Layout& layout = input.array().layout();
    if (layout.is_contiguous() || !layout.is_channels_last()) return index_select(input, axis, positions);
    const Axes order = internal::memory_order(layout), places = internal::inverse_of(order);
    const Tensor view = index_select(input.permute(order), places[axis], positions).permute(places);
    return record(Tensor(view.array()), {.name = "pad", .inputs = {view}},
                  [](const Saved&, const Tensor& grad) { return Grads{grad}; });
}

Tensor pad_with_copies(const Tensor& input, const Shape& padding, PadMode mode) {
    Tensor result = input;
    std::int64_t axis = -1;
    // Many small planes take one pass, with an index for a whole plane. A graph keeps one form.
    constexpr std::int64_t least_planes = 16;
    if (padding.size() >= 4 && input.array().layout().is_contiguous() &&
        (input.shape().part(0, input.dim() - 2).numel() >= least_planes || internal::Recorder::active() != nullptr)) {
        const Tensor rows = copied_positions(input, padding, -2, mode);
        const Tensor columns = copied_positions(input, padding, -1, mode);
        Shape shape = input.shape();
        shape[-2] = rows.numel();
        shape[-1] = columns.numel();
        const Tensor places = (rows.unsqueeze(1) * input.size(-1) + columns).flatten();
        result = internal::regrouped(index_select(input.flatten(-2), -1, places), shape);
        axis = -3;
    }
    for (; -2 * axis <= std::ssize(padding); --axis)
        result = select_in_order(result, axis, copied_positions(input, padding, axis, mode));
    return padding.empty() ? input.clone() : result;
}

/// The gradient of `pad_with_copies`, where nothing is cropped. Only the borders are added, and nothing is scattered.
Tensor fold_borders(const Tensor& grad, const Shape& padding, PadMode mode) {
    Tensor padded = grad.clone();
    for (std::int64_t axis = -1; -2 * axis <= std::ssize(padding); --axis) {
        const std::int64_t before = padding[-2 * axis - 2], after = padding[-2 * axis - 1];
        const std::int64_t size = padded.size(axis) - before - after;
        const Tensor inside = narrow(padded, axis, before, size);
        const auto add = [&](const Tensor& border, bool is_before) {
            const std::int64_t length = border.size(axis);
            if (length == 0) return;
            if (mode == PadMode::replicate) {
                narrow(inside, axis, is_before ? 0 : size - 1, 1).add_(sum(border, axis, true));
            } else if (mode == PadMode::circular) {
                narrow(inside, axis, is_before ? size - length : 0, length).add_(border);
            } else {
                narrow(inside, axis, is_before ? 1 : size - 1 - length, length)
                    .add_(length > 1 ? flip(border, axis) : border);
            }
        };
        add(narrow(padded, axis, 0, before), true);
        add(narrow(padded, axis, before + size, after), false);
        padded = inside;
    }
    return padded;
}

}  // namespace

Tensor pad(const Tensor& input, const Shape& padding, const PadOptions& options) {
    return named("pad", [&] {
        if (padding.size() % 2 != 0 || padding.size() > 2 * input.shape().size()) {
            fail("padding ", padding, " is not a pair for each of the last axes of shape ", input.shape());
        }
        if (options.mode == PadMode::constant) return pad_with_constant(input, padding, options.value);
        if (options.value.as<double>() != 0) fail("only the mode constant takes a value, but got ", options.value);
        if (std::ranges::any_of(padding, [](std::int64_t amount) { return amount < 0; }))
            return pad_with_copies(input, padding, options.mode);
        return record(pad_with_copies(input.detach(), padding, options.mode), {.name = "pad", .inputs = {input}},
                      [padding, mode = options.mode](const Saved&, const Tensor& grad) {
                          return Grads{fold_borders(grad, padding, mode)};
                      });
    });
}

}  // namespace tenon
