// `grid_sample` and its gradients in f32. With few channels they are bound by finding each point's taps, which is done
// once for all channels; with many, by memory.
#include <array>
#include <cmath>
#include <optional>

#include "image_shares.hpp"
#include "point_taps.hpp"
#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

enum { image_in, grid_in, grad_in };
enum class Padding { zeros, border, reflection };

/// A place in pixels, and its derivative by the grid's coordinate.
struct Place {
    float x;
    float slope;

    Place clamped(float low, float high) const {
        return {std::min(std::max(x, low), high), x > low && x < high ? slope : 0};
    }
};

/// A point's taps along one axis, where a pixel of -1 is outside.
template <int width>
struct AxisTaps {
    std::int64_t pixels[width];
    float weights[width];
    float slopes[width];
};

class GridAxis {
public:
    GridAxis() = default;

    GridAxis(const Problem& problem, std::int64_t size)
        : padding_(problem.text("padding") == "zeros"    ? Padding::zeros
                   : problem.text("padding") == "border" ? Padding::border
                                                         : Padding::reflection),
          size_(static_cast<float>(size)),
          low_(problem.integer("align_corners") != 0 ? 0 : -0.5F),
          span_(low_ == 0 ? size_ - 1 : size_) {}

    /// One tap is `nearest`, two are `bilinear` and four `bicubic`.
    template <int width>
    [[gnu::always_inline]] AxisTaps<width> taps(float coordinate) const {
        const Place place = width == 4 ? place_of(coordinate) : folded(place_of(coordinate));
        const float whole = width == 4 ? std::floor(place.x) : near_floor(place.x), part = place.x - whole;
        if constexpr (width == 1) {
            return {{pixel_at(std::rint(place.x))}, {1}, {0}};
        } else if constexpr (width == 2) {
            return {{pixel_at(whole), pixel_at(whole + 1)}, {1 - part, part}, {-place.slope, place.slope}};
        } else {
            AxisTaps<width> taps;
            for (int at = 0; at < width; ++at) {
                const auto offset = static_cast<float>(at - 1);
                const float d = offset > 0 ? offset - part : part - offset;
                const bool is_near = at == 1 || at == 2;
                taps.pixels[at] = pixel_at(std::rint(folded({whole + offset, 0}).x));
                taps.weights[at] = is_near ? (1.25F * d - 2.25F) * d * d + 1 : -0.75F * (d - 1) * (d - 2) * (d - 2);
                taps.slopes[at] = (is_near ? (3.75F * d - 4.5F) * d : -0.75F * (d - 2) * (3 * d - 4)) *
                                  (offset > 0 ? -place.slope : place.slope);
            }
            return taps;
        }
    }

private:
    /// For a place within reach of the image. Without SSE4, `floor` is several times as long.
    static float near_floor(float x) {
        const auto whole = static_cast<float>(static_cast<std::int32_t>(x));
        return whole > x ? whole - 1 : whole;
    }

    Place place_of(float coordinate) const {
        const float scale = span_ / 2, scaled = (coordinate + 1) * scale;
        const bool reflects = padding_ == Padding::reflection;
        if (reflects ? !std::isfinite(scaled) : std::isnan(scaled)) return {low_, 0};
        const Place place{scaled + low_, scale};
        return reflects ? place : place.clamped(-3, size_ + 2);
    }

    Place folded(Place place) const {
        if (padding_ == Padding::zeros) return place;
        if (padding_ == Padding::reflection && span_ > 0) {
            const float distance = std::abs(place.x - low_);
            const float along = distance < 2 * span_ ? distance : std::fmod(distance, 2 * span_);
            place = {std::min(along, 2 * span_ - along) + low_,
                     (place.x > low_) == (along < span_) ? place.slope : -place.slope};
        }
        return place.clamped(0, size_ - 1);
    }

    std::int64_t pixel_at(float whole) const {
        return whole >= 0 && whole < size_ ? static_cast<std::int64_t>(whole) : -1;
    }

    Padding padding_ = Padding::zeros;
    float size_ = 0;
    /// The pixel that -1 stands for, and how far 1 is from there.
    float low_ = 0;
    float span_ = 0;
};

/// Axes are in the order of a point's coordinates, with the image's last first.
template <int axes, int width>
class GridPlan : public Plan {
public:
    explicit GridPlan(const Problem& problem)
        : is_backward_(problem.has_input(grad_in)), image_(problem.input(image_in)) {
        const TensorInfo grid = problem.input(grid_in),
                         result = is_backward_ ? problem.input(grad_in) : problem.output(0);
        for (int axis = 0; axis < axes; ++axis) axes_[axis] = {problem, image_.shape[axes + 1 - axis]};
        coordinate_step_ = grid.strides.back();
        result_step_ = result.strides[1];
        Dims result_strides = result.strides, images(axes + 2, 0);
        result_strides.erase(result_strides.begin() + 1);
        result_strides.push_back(0);
        images[0] = 1;
        points_ = Loop{grid.shape, {grid.strides, result_strides, images}}.without({axes + 1}).coalesced();
        threads_ = threads_for(static_cast<double>(points_.count() * taps_per_point * (8 * image_.shape[1] + 64)),
                               problem.thread_count());
        if (is_backward_ && problem.has_output(0)) {
            image_grad_strides_ = problem.output(0).strides;
            shares_.emplace(problem.output(0), threads_);
        }
        has_grid_grad_ = problem.has_output(1);
    }

    void run(const Launch& launch) const override {
        const auto in_parts = [&](auto function) {
            parallel(threads_, [&](int part) { (this->*function)(launch, share(points_.count(), part, threads_)); });
        };
        if (!is_backward_) return in_parts(&GridPlan::sample);
        if (has_grid_grad_) in_parts(&GridPlan::find_grid_grad);
        if (!shares_) return;
        shares_->fill(launch.output<float>(0), [&](Range images, Range channels) {
            const std::int64_t each = points_.count() / image_.shape[0];
            find_taps(launch, {images.begin * each, images.end * each}, image_grad_strides_, [&](PointTaps& taps) {
                taps.spread(launch.input<float>(grad_in), launch.output<float>(0), channels);
            });
        });
    }

private:
    enum { grid_operand, result_operand, image_number };
    static constexpr int taps_per_point = width * width * (axes == 3 ? width : 1);
    using Point = std::array<AxisTaps<width>, axes>;
    /// Which of each axis' taps one of the point's is the product of.
    using Choice = std::array<int, axes>;

    /// Calls `visit(point, offset of its image, offset in the result)`.
    template <class Visit>
    [[gnu::always_inline]] void for_each_point(const Launch& launch, Range range, std::int64_t image_stride,
                                               Visit visit) const {
        const std::array<GridAxis, axes> all = axes_;
        const std::int64_t step = coordinate_step_, length = points_.shape.back();
        const std::int64_t grid_step = points_.strides[grid_operand].back(),
                           result_step = points_.strides[result_operand].back(),
                           image_step = points_.strides[image_number].back() * image_stride;
        while (range.size() > 0) {
            const Cursor<3> cursor(points_, range.begin);
            const std::int64_t count = std::min(range.size(), length - cursor.inner_coordinate(0));
            const std::int64_t image = cursor.offset(image_number) * image_stride,
                               place = cursor.offset(result_operand);
            const float* grid = launch.input<float>(grid_in) + cursor.offset(grid_operand);
            for (std::int64_t at = 0; at < count; ++at) {
                Point point;
#pragma GCC unroll 3
                for (int axis = 0; axis < axes; ++axis)
                    point[axis] = all[axis].template taps<width>(grid[at * grid_step + axis * step]);
                visit(point, image + at * image_step, place + at * result_step);
            }
            range.begin += count;
        }
    }

    /// Calls `visit(offset, choice, is_inside)`.
    template <class Visit>
    [[gnu::always_inline]] static void for_each_tap(const Point& point, const std::int64_t* strides, Visit visit) {
#pragma GCC unroll 16
        for (int tap = 0; tap < taps_per_point; ++tap) {
            Choice choice;
            std::int64_t offset = 0, signs = 0;
#pragma GCC unroll 3
            for (int axis = 0, rest = tap; axis < axes; ++axis, rest /= width) {
                choice[axis] = rest % width;
                offset += point[axis].pixels[choice[axis]] * strides[axes + 1 - axis];
                signs |= point[axis].pixels[choice[axis]];
            }
            visit(offset, choice, signs >= 0);
        }
    }

    /// A tap's weight, or its derivative by the coordinate `by`.
    [[gnu::always_inline]] static float weight_of(const Point& point, const Choice& choice, int by = -1) {
        float weight = 1;
#pragma GCC unroll 3
        for (int axis = axes - 1; axis >= 0; --axis)
            weight *= axis == by ? point[axis].slopes[choice[axis]] : point[axis].weights[choice[axis]];
        return weight;
    }

    /// Hands `use` the taps in an image of these strides, some points at a time.
    template <class Use>
    [[gnu::flatten]] void find_taps(const Launch& launch, Range range, const Dims& image_strides,
                                    const Use& use) const {
        std::int64_t strides[axes + 2];
        std::ranges::copy(image_strides, strides);
        PointTaps taps(strides[1], result_step_);
        for_each_point(launch, range, strides[0], [&](const Point& point, std::int64_t image, std::int64_t place) {
            Tap* next = taps.room(taps_per_point);
            for_each_tap(point, strides, [&](std::int64_t offset, const Choice& choice, bool is_inside) {
                *next = {image + offset, weight_of(point, choice)};
                next += is_inside ? 1 : 0;
            });
            taps.add(place, next);
            if (taps.is_full()) use(taps);
        });
        use(taps);
    }

    /// With few channels, listing the taps would cost more than reading them.
    template <int channels>
    [[gnu::flatten]] void sample_directly(const Launch& launch, Range range) const {
        std::int64_t strides[axes + 2];
        std::ranges::copy(image_.strides, strides);
        const float* const pixels = launch.input<float>(image_in);
        float* const result = launch.output<float>(0);
        const std::int64_t step = result_step_;
        for_each_point(launch, range, strides[0], [&](const Point& point, std::int64_t image, std::int64_t place) {
            float sums[channels] = {};
            for_each_tap(point, strides, [&](std::int64_t offset, const Choice& choice, bool is_inside) {
                if (!is_inside) return;
                const float weight = weight_of(point, choice);
#pragma GCC unroll 3
                for (int at = 0; at < channels; ++at) sums[at] += pixels[image + offset + at * strides[1]] * weight;
            });
#pragma GCC unroll 3
            for (int at = 0; at < channels; ++at) result[place + at * step] = sums[at];
        });
    }

    void sample(const Launch& launch, Range range) const {
        if (image_.shape[1] == 1) return sample_directly<1>(launch, range);
        if (image_.shape[1] == 2) return sample_directly<2>(launch, range);
        if (image_.shape[1] == 3) return sample_directly<3>(launch, range);
        find_taps(launch, range, image_.strides, [&](PointTaps& taps) {
            taps.read(launch.input<float>(image_in), launch.output<float>(0), image_.shape[1]);
        });
    }

    [[gnu::flatten]] void find_grid_grad(const Launch& launch, Range range) const {
        float* next = launch.output<float>(1) + range.begin * axes;
        if (width == 1) return static_cast<void>(std::fill_n(next, range.size() * axes, 0.0F));
        const float *const pixels = launch.input<float>(image_in), *const grad = launch.input<float>(grad_in);
        for_each_point(
            launch, range, image_.strides[0], [&](const Point& point, std::int64_t image, std::int64_t place) {
                float totals[axes] = {};
                for_each_tap(point, image_.strides.data(),
                             [&](std::int64_t offset, const Choice& choice, bool is_inside) {
                                 if (!is_inside) return;
                                 const float effect = product_over_channels(pixels + image + offset, grad + place);
#pragma GCC unroll 3
                                 for (int axis = 0; axis < axes; ++axis)
                                     totals[axis] += effect * weight_of(point, choice, axis);
                             });
                next = std::copy_n(totals, axes, next);
            });
    }

    float product_over_channels(const float* pixel, const float* grad) const {
        const std::int64_t channels = image_.shape[1], pixel_step = image_.strides[1];
        float sum = 0;
        if (pixel_step == 1 && result_step_ == 1 && channels >= 8) {
#pragma omp simd reduction(+ : sum)
            for (std::int64_t at = 0; at < channels; ++at) sum += pixel[at] * grad[at];
        } else {
            for (std::int64_t at = 0; at < channels; ++at) sum += pixel[at * pixel_step] * grad[at * result_step_];
        }
        return sum;
    }

    bool is_backward_;
    TensorInfo image_;
    std::array<GridAxis, axes> axes_;
    Loop points_;
    std::int64_t coordinate_step_;
    /// From one channel to the next in the result, or in its gradient.
    std::int64_t result_step_;
    int threads_;
    Dims image_grad_strides_;
    std::optional<ImageShares> shares_;
    bool has_grid_grad_;
};

}  // namespace

std::unique_ptr<Plan> prepare_grid_sample(const Problem& problem) {
    const TensorInfo image = problem.input(image_in);
    // Beyond that, f32 cannot count the pixels of an axis.
    if (*std::max_element(image.shape.begin() + 2, image.shape.end()) > 1 << 24) return nullptr;
    if (problem.has_input(grad_in) && ((problem.has_output(0) && !has_no_gaps(problem.output(0))) ||
                                       (problem.has_output(1) && !problem.output(1).is_contiguous())))
        return nullptr;
    if (problem.text("mode") == "bicubic") return prepare_as<GridPlan<2, 4>>(problem);
    if (problem.text("mode") == "nearest")
        return image.rank() == 4 ? prepare_as<GridPlan<2, 1>>(problem) : prepare_as<GridPlan<3, 1>>(problem);
    return image.rank() == 4 ? prepare_as<GridPlan<2, 2>>(problem) : prepare_as<GridPlan<3, 2>>(problem);
}

}  // namespace tenon::onednn
