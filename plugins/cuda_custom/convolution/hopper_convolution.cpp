// Ordinary convolutions of one or two axes and their gradients, on the main loop of Hopper's matrix products.
#include <array>
#include <utility>

#include "convolution.hpp"
#include "matmul/hopper_tiling.hpp"

namespace tenon::cuda_custom {
namespace {

/// The copy engine's limit on the extent of a box.
constexpr i64 longest_box = 256;
/// With more padding than this in the boxes or the slices, convolution.cu does better.
constexpr i64 most_waste = 3;

/// Along the width, the height and the samples.
using Extents = std::array<i64, 3>;

/// One spatial axis. One that the images lack has a single pixel.
struct Axis {
    i64 input = 1;
    i64 output = 1;
    i64 window = 1;
    i64 stride = 1;
    i64 padding = 0;
    i64 dilation = 1;
};

class HopperConvolution {
public:
    HopperConvolution(const Problem& problem, const Dims& inputs)
        : operands_(operands_of(problem)), inputs_(inputs), dtype_(operands_.input.dtype) {
        for (int at = 0, axis = operands_.input.rank() - 1; axis >= 2; ++at, --axis) {
            const auto attribute = [&](const char* name) { return problem.integers(name).at(axis - 2); };
            axes_.at(at) = {operands_.input.shape[axis], operands_.output.shape[axis], operands_.weight.shape[axis],
                            attribute("stride"),         attribute("padding"),         attribute("dilation")};
        }
    }

    bool is_possible() const {
        const i64 slice = hopper_slice_depth(dtype_);
        for (const TensorInfo* tensor : {&operands_.input, &operands_.weight, &operands_.output}) {
            if (!tensor->is_channels_last() || tensor->alignment < 16 || tensor->shape[1] % full_width(dtype_) != 0)
                return false;
        }
        for (const Axis& axis : axes_) {
            if (axis.stride > most_phases || std::max(axis.input + 2 * axis.padding, axis.dilation) > 1 << 28)
                return false;
        }
        if (!is_for_weight()) return source().shape[1] * most_waste >= slice;
        // A box must not overhang the image, where it would multiply a NaN that no window reads by 0.
        const i64 pixels = operands_.output.numel() / operands_.output.shape[1];
        return operands_.input.shape[1] % slice == 0 && box_count(box_of(slice)) * slice <= pixels * most_waste;
    }

    /// Its factors hold only what the tiling needs.
    ProductView product() const {
        const i64 slice = hopper_slice_depth(dtype_);
        ProductView product{.dtype = dtype_};
        if (is_for_weight()) {
            product.left = {.size = operands_.output.shape[1], .outer_stride = 1};
            product.right = {.size = operands_.weight.numel() / product.left.size, .outer_stride = 1};
            product.depth = box_count(box_of(slice)) * slice;
            for (int axis = 2; axis < operands_.weight.rank(); ++axis) product.column_axes.push_back(axis);
        } else {
            product.left = {.depth_stride = 1};
            product.right = {.size = operands_.weight.shape[is_for_data() ? 1 : 0],
                             .depth_stride = !is_weight_across()};
            product.depth = padded_channels();
            for (const Axis& axis : axes_) product.depth *= ceil_divide(axis.window, tap_period(axis));
        }
        product.column_axes.push_back(1);
        return product;
    }

    Recipe for_pixels(const ProductView& product, const FusedMap& map, const Gpu& gpu) const {
        const i64 phases = is_for_data() ? axes_[0].stride * axes_[1].stride : 1;
        const HopperWork work{product, map, [&](i64 rows) { return phases * box_count(box_of(rows)); }};
        const HopperTiling tiling = choose_tiling(work, gpu);
        const Extents box = box_of(tiling.rows());
        const PixelTiles tiles{.axes = {pixel_axis(0, box), pixel_axis(1, box)},
                               .boxes = make_divisor(box_count(box)),
                               .samples = static_cast<u32>(operands_.input.shape[0]),
                               .channels = static_cast<u32>(padded_channels())};
        Recipe recipe;
        const TensorView filters = weight_view(recipe, tiling);
        launch_on_hopper(recipe, source_of("hopper_convolution.cu", box), work, tiling, words_of(tiles),
                         {image_view(!is_for_data(), inputs_[0], box), filters}, gpu);
        return recipe;
    }

    Recipe for_weight(const ProductView& product, const FusedMap& map, const Gpu& gpu) const {
        const HopperWork work{product, map, [&](i64 rows) { return ceil_divide(product.left.size, rows); }};
        const HopperTiling tiling = choose_tiling(work, gpu);
        const Extents box = box_of(hopper_slice_depth(dtype_));
        const WeightTiles tiles{tiles_of(product, tiling.rows(), tiling.columns),
                                {pixel_axis(0, box), pixel_axis(1, box)},
                                make_divisor(operands_.input.shape[1]),
                                make_divisor(axes_[0].window)};
        Recipe recipe;
        launch_on_hopper(recipe, source_of("hopper_convolution_weight.cu", box), work, tiling, words_of(tiles),
                         {image_view(false, inputs_[0], box), image_view(true, inputs_[1], box)}, gpu);
        return recipe;
    }

    bool is_for_weight() const { return operands_.pass == Pass::backward_weight; }

private:
    bool is_for_data() const { return operands_.pass == Pass::backward_data; }
    /// Whether the kernel reads the weight across the depth. For TF32 it reads a transposed copy instead.
    bool is_weight_across() const { return is_for_data() && dtype_ != DType::f32; }
    const TensorInfo& source() const { return is_for_data() ? operands_.output : operands_.input; }

    i64 padded_channels() const {
        return ceil_divide(source().shape[1], hopper_slice_depth(dtype_)) * hopper_slice_depth(dtype_);
    }

    i64 tap_period(const Axis& axis) const {
        return is_for_data() ? axis.stride / std::gcd(axis.stride, axis.dilation) : 1;
    }

    /// The pixels of one phase.
    i64 extent(int at) const {
        return is_for_data() ? ceil_divide(axes_[at].input, axes_[at].stride) : axes_[at].output;
    }

    i64 box_count(const Extents& box) const {
        return ceil_divide(extent(0), box[0]) * ceil_divide(extent(1), box[1]) *
               ceil_divide(operands_.input.shape[0], box[2]);
    }

    /// The box of `pixels` that wastes the least, and among those the widest and highest.
    Extents box_of(i64 pixels) const {
        Extents best{1, 1, pixels};
        const auto fits = [&](int at, i64 side) {
            return side * axes_[at].stride <= longest_box && (!is_for_weight() || extent(at) % side == 0);
        };
        for (i64 width = 1; pixels % width == 0 && fits(0, width); width *= 2) {
            for (i64 height = 1; pixels % (width * height) == 0 && fits(1, height); height *= 2) {
                const Extents box{width, height, pixels / (width * height)};
                if (box_count(box) <= box_count(best)) best = box;
            }
        }
        return best;
    }

    PixelAxis pixel_axis(int at, const Extents& box) const {
        const Axis& axis = axes_[at];
        const i64 period = tap_period(axis);
        PixelAxis result{
            .boxes = make_divisor(ceil_divide(extent(at), box[at])),
            .phase_count = make_divisor(is_for_data() ? axis.stride : 1),
            .pixels = static_cast<u32>(is_for_data() ? axis.input : axis.output),
            .source_step = static_cast<u32>(is_for_data() ? 1 : axis.stride),
            .tap_period = static_cast<u32>(period),
            .shift = static_cast<i32>(is_for_data() ? -period * axis.dilation / axis.stride : axis.dilation)};
        if (!is_for_data()) {
            result.phases[0] = {0, static_cast<u32>(axis.window), static_cast<i32>(-axis.padding)};
            return result;
        }
        for (i64 tap = 0; tap < std::min(period, axis.window); ++tap) {
            const i64 offset = tap * axis.dilation - axis.padding;
            const i64 phase = (offset % axis.stride + axis.stride) % axis.stride;
            result.phases[phase] = {static_cast<u32>(tap), static_cast<u32>(ceil_divide(axis.window - tap, period)),
                                    static_cast<i32>((phase - offset) / axis.stride)};
        }
        return result;
    }

    /// A box takes every stride-th pixel of the input, or neighbouring ones of the output.
    TensorView image_view(bool is_input, i64 number, const Extents& box) const {
        const TensorInfo& image = is_input ? operands_.input : operands_.output;
        const i64 channels = image.shape[1];
        const i64 width = is_input ? axes_[0].input : axes_[0].output;
        const i64 height = is_input ? axes_[1].input : axes_[1].output;
        TensorView view =
            swizzled_view(operand(number), dtype_, {channels, width, height, image.shape[0]},
                          {1, channels, width * channels, height * width * channels}, {box[0], box[1], box[2]});
        if (is_input) view.steps = {1, axes_[0].stride, axes_[1].stride, 1};
        return view;
    }

    /// Adds the copy that it needs, if any.
    TensorView weight_view(Recipe& recipe, const HopperTiling& tiling) const {
        const TensorInfo& weight = operands_.weight;
        Binding address = operand(inputs_[1]);
        Dims shape{weight.shape[1], weight.shape[0], axes_[0].window, axes_[1].window};
        const auto strides = [&] { return Dims{1, shape[0] * shape[2] * shape[3], shape[0], shape[0] * shape[2]}; };
        if (is_for_data() && !is_weight_across()) {
            const TensorInfo original{dtype_, shape, strides(), weight.alignment};
            std::swap(shape[0], shape[1]);
            TensorInfo copy{dtype_, original.shape, strides(), weight.alignment};
            std::swap(copy.strides[0], copy.strides[1]);
            const Binding home = recipe.reserve(weight.numel() * size_of(dtype_));
            add_copy(recipe, original, std::exchange(address, home), copy, home);
        }
        const i64 lines = is_weight_across() ? strip_rows : tiling.columns;
        return swizzled_view(address, dtype_, shape, strides(), {lines, 1, 1});
    }

    static Source source_of(const char* file, const Extents& box) {
        return Addressing(false).source(file).constant("box_width", box[0]).constant("box_height", box[1]);
    }

    ConvolutionOperands operands_;
    Dims inputs_;
    DType dtype_;
    /// The innermost comes first.
    std::array<Axis, 2> axes_;
};

}  // namespace

std::optional<Recipe> plan_hopper_convolution(const Problem& problem, const Dims& inputs, const FusedMap& map,
                                              const Gpu& gpu) {
    const TensorInfo first = problem.input(0);
    // `wgmma` transposes only 16-bit factors, and the weight's gradient needs that of both images.
    const bool is_tf32 = first.dtype == DType::f32 && problem.allows_tf32() && !problem.op().ends_with("_weight");
    if (!is_hopper(gpu) || (size_of(first.dtype) != 2 && !is_tf32) || first.rank() > 4 ||
        problem.integer("groups") != 1 || needs_wide_index(std::array{first, problem.input(1), problem.output(0)}) ||
        needs_wide_index(map.tensors()))
        return std::nullopt;
    const HopperConvolution convolution(problem, inputs);
    if (!convolution.is_possible()) return std::nullopt;
    ProductView product = convolution.product();
    if (product.right.size <= thin_size) return std::nullopt;
    product.take_bias(problem, inputs);
    return convolution.is_for_weight() ? convolution.for_weight(product, map, gpu)
                                       : convolution.for_pixels(product, map, gpu);
}

}  // namespace tenon::cuda_custom
