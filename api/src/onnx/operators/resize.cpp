// Resizing. The usual cases are `interpolate`'s. In all others the host works out, for one axis after another, which
// pixels each result reads and with what weights.
#include "operators.hpp"

namespace tenon::onnx {
namespace {

enum Filter { nearest, linear, cubic };
enum Mapping { half_pixel, symmetric, pytorch, corners, asymmetric, crop, shifted };
enum Rounding { half_down, half_up, down, up };

struct ResizedAxis {
    Int from;
    Int to;
    double scale = 1;
    /// The part that `crop` takes.
    double start = 0;
    double end = 1;
};

class Resizer {
public:
    explicit Resizer(const OnnxNode& node)
        : node_(node),
          is_early_(node.version() < 11),
          filter_(choice(node, "mode", {"nearest", "linear", "cubic"})),
          mapping_(is_early_ ? Int{asymmetric}
                             : choice(node, "coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                       "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"})),
          rounding_(choice(node, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
          antialiases_(node.integer("antialias", 0) != 0) {
        const Shape shape = node.input(0).shape();
        for (const Int size : shape) axes_.push_back({size, size});
        const Axes chosen = node.has("axes") ? node.integers("axes") : axes_from(0, std::ssize(axes_));
        const std::vector<double> scales = node.has("scales") ? node.reals("scales") : node.reals_of(is_early_ ? 1 : 2);
        const std::vector<double> box = mapping_ == crop ? node.reals_of(1) : std::vector<double>();
        const Shape sizes = node.integers_of(3);
        if (scales.size() + sizes.size() != chosen.size() || (!scales.empty() && !sizes.empty()) ||
            (mapping_ == crop && box.size() != 2 * chosen.size()))
            fail("it needs a scale or a size for each of ", chosen.size(),
                 " axes, and to crop also a start and an end");
        for (std::size_t at = 0; at < chosen.size(); ++at) {
            ResizedAxis& axis = axes_[wrapped(chosen[at], std::ssize(axes_))];
            if (mapping_ == crop) axis.start = box[at], axis.end = box[at + chosen.size()];
            if (sizes.empty()) {
                set_scale(axis, scales[at], std::floor(static_cast<float>(scales[at]) * static_cast<float>(axis.from)));
            } else {
                set_scale(axis, ratio(sizes[at], axis.from), static_cast<double>(sizes[at]));
            }
        }
        if (!sizes.empty()) keep_aspect(chosen);
    }

    Tensor operator()(const Tensor& x) const {
        if (const std::optional<InterpolateOptions> options = as_interpolation(x)) return interpolate(x, *options);
        Tensor y = filter_ == nearest ? x : is_floating(x.dtype()) ? widened(x) : x.to(DType::f32);
        for (Int axis = 0; axis < x.dim(); ++axis) {
            if (is_changed(axes_[axis])) y = resize(y, axis);
        }
        for (Int axis = 0; axis < x.dim() && mapping_ == crop; ++axis) {
            std::vector<bool> is_outside;
            for (Int at = 0; at < axes_[axis].to; ++at)
                is_outside.push_back(source(axes_[axis], at) < 0 ||
                                     source(axes_[axis], at) > static_cast<double>(axes_[axis].from - 1));
            y = where(along(tensor(is_outside, {.device = x.device()}), axis, x.dim()),
                      node_.real("extrapolation_value", 0), y);
        }
        if (is_floating(x.dtype()) || filter_ == nearest) return y.to(x.dtype());
        return clamp(round(y), lowest_whole(x.dtype()), highest_whole(x.dtype())).to(x.dtype());
    }

private:
    static double ratio(Int a, Int b) { return a == b ? 1 : static_cast<double>(a) / static_cast<double>(b); }

    static void set_scale(ResizedAxis& axis, double scale, double size) {
        if (!(scale >= 0 && size >= 0 && size <= 1 << 30) || std::isinf(scale))
            fail("it cannot scale ", axis.from, " pixels by ", scale);
        axis.scale = scale;
        axis.to = static_cast<Int>(size);
    }

    static bool is_changed(const ResizedAxis& axis) { return axis.scale != 1 || axis.start != 0 || axis.end != 1; }

    void keep_aspect(const Axes& chosen) {
        const Int policy = choice(node_, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
        if (policy == 0) return;
        std::vector<double> scales;
        for (const Int axis : chosen) scales.push_back(axes_[wrapped(axis, std::ssize(axes_))].scale);
        const double scale = policy == 1 ? std::ranges::min(scales) : std::ranges::max(scales);
        for (const Int at : chosen) {
            ResizedAxis& axis = axes_[wrapped(at, std::ssize(axes_))];
            set_scale(axis, scale, std::floor(scale * static_cast<double>(axis.from) + 0.5));
        }
    }

    std::optional<InterpolateOptions> as_interpolation(const Tensor& x) const {
        if (x.dim() < 3 || x.dim() > 5 || !is_floating(x.dtype()) || x.numel() == 0 || antialiases_ ||
            is_changed(axes_[0]) || is_changed(axes_[1]))
            return std::nullopt;
        InterpolateOptions options;
        bool is_whole_multiple = true;
        for (const ResizedAxis& axis : std::span(axes_).subspan(2)) {
            if (axis.to < 2 || axis.scale != ratio(axis.to, axis.from)) return std::nullopt;
            is_whole_multiple &= axis.to % axis.from == 0;
            options.size.push_back(axis.to);
        }
        if (filter_ == nearest && mapping_ == asymmetric && (is_early_ || rounding_ == down) && is_whole_multiple)
            return options;
        constexpr InterpolationMode modes[] = {InterpolationMode::linear, InterpolationMode::bilinear,
                                               InterpolationMode::trilinear};
        options.mode = modes[x.dim() - 3];
        options.align_corners = mapping_ == corners;
        return filter_ == linear && mapping_ <= corners ? std::optional(options) : std::nullopt;
    }

    /// Where a pixel of the result lies in the input.
    double source(const ResizedAxis& axis, Int position) const {
        const auto at = static_cast<double>(position), from = static_cast<double>(axis.from),
                   to = static_cast<double>(axis.to);
        const double centred = (at + 0.5) / axis.scale - 0.5;
        switch (mapping_) {
            case symmetric: return centred + from / 2 * (1 - to / (axis.scale * from));
            case pytorch: return to > 1 ? centred : 0;
            case corners: return to > 1 ? at * (from - 1) / (to - 1) : 0;
            case asymmetric: return at / axis.scale;
            case crop: return (axis.start + (to > 1 ? at / (to - 1) : 0.5) * (axis.end - axis.start)) * (from - 1);
            case shifted: return centred + 0.5;
            default: return centred;
        }
    }

    /// A place that is whole or half but for the rounding of its scale counts as exactly that.
    double nearest_to(double place, double scale) const {
        const double halves = std::round(2 * place);
        if (std::abs(2 * place - halves) <= 2e-7 * std::abs(halves)) place = halves / 2;
        switch (is_early_ ? Int{scale < 1 ? up : down} : rounding_) {
            case half_down: return std::ceil(place - 0.5);
            case half_up: return std::floor(place + 0.5);
            case down: return std::floor(place);
            default: return std::ceil(place);
        }
    }

    double weight_at(double distance) const {
        if (filter_ == linear) return std::max(1 - distance, 0.0);
        const double a = node_.real("cubic_coeff_a", -0.75);
        if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
        return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
    }

    Tensor resize(const Tensor& x, Int number) const {
        const ResizedAxis& axis = axes_[number];
        if (axis.to == 0) return x.slice(number, 0, 0);
        const double squeeze = antialiases_ ? std::min(axis.scale, 1.0) : 1;
        const Int radius = static_cast<Int>(std::ceil(static_cast<double>(filter_) / squeeze)),
                  taps = std::max<Int>(2 * radius, 1);
        const auto last = static_cast<double>(axis.from - 1);
        const bool skips_outside = node_.integer("exclude_outside", 0) != 0;
        std::vector<Int> pixels;
        std::vector<double> weights;
        for (Int at = 0; at < axis.to; ++at) {
            const double place = source(axis, at);
            if (!std::isfinite(place)) fail("its region is not finite");
            const double first = filter_ == nearest ? nearest_to(place, axis.scale)
                                                    : std::floor(place) - static_cast<double>(radius - 1);
            for (Int tap = 0; tap < taps; ++tap) {
                const double pixel = first + static_cast<double>(tap), inside = std::clamp(pixel, 0.0, last);
                pixels.push_back(static_cast<Int>(inside));
                weights.push_back(skips_outside && pixel != inside ? 0 : weight_at(std::abs(pixel - place) * squeeze));
            }
        }
        const Tensor picks = tensor(pixels, {.device = x.device()}).reshape({axis.to, taps});
        if (filter_ == nearest) return index_select(x, number, picks.flatten());
        const Tensor raw = tensor(weights, like(x)).reshape(picks.shape()), shares = raw / sum(raw, 1, true);
        const auto term = [&](Int tap) {
            return index_select(x, number, picks.select(1, tap)) * along(shares.select(1, tap), number, x.dim());
        };
        Tensor total = term(0);
        for (Int tap = 1; tap < taps; ++tap) total = total + term(tap);
        return total;
    }

    const OnnxNode& node_;
    bool is_early_;
    Int filter_;
    Int mapping_;
    Int rounding_;
    bool antialiases_;
    std::vector<ResizedAxis> axes_;
};

Results resized(const OnnxNode& node) {
    return Resizer(node)(node.input(0));
}

constexpr Operator rows[] = {
    {"Resize", 10, resized, {.settings = {1, 2}}},
    {"Upsample", 7, resized, {.settings = {1}}},
};

}  // namespace

const Family resize_operators = rows;

}  // namespace tenon::onnx
