// Max and average pooling and their gradients, in one pass over memory. Every image is treated as three-dimensional.
// Where the windows tile the image, a gradient is written once and threads share bands. Otherwise they share whole
// images, whose rows are zeroed just before they are added to.
#include "pooling.hpp"

#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

struct PoolAxis {
    std::int64_t size = 1;
    std::int64_t window = 1;
    std::int64_t stride = 1;
    std::int64_t padding = 0;
    std::int64_t dilation = 1;

    Taps taps(std::int64_t output, std::int64_t pixel_step, bool counts_padding) const {
        const std::int64_t start = output * stride - padding;
        const std::int64_t first = start < 0 ? divide_up(-start, dilation) : 0;
        const std::int64_t end = std::min(window, divide_up(size - start, dilation));
        const std::int64_t count = std::max<std::int64_t>(end - first, 0);
        return {(start + first * dilation) * pixel_step, count,
                counts_padding ? std::min(window, size + padding - start) : count};
    }

    /// The windows that no edge cuts.
    Range whole() const {
        return {divide_up(padding, stride), (size + padding + stride - (window - 1) * dilation - 1) / stride};
    }

    bool is_tiled_by(std::int64_t outputs) const {
        return stride == window && dilation == 1 && outputs * window - padding >= size;
    }

    /// The positions that each window spans, and those after it that no window does.
    std::vector<Range> spans(std::int64_t outputs) const {
        const auto inside = [&](std::int64_t position) { return std::clamp<std::int64_t>(position, 0, size); };
        std::vector<Range> all;
        for (std::int64_t output = 0; output < outputs; ++output) {
            const std::int64_t start = output * stride - padding;
            all.push_back({inside(start), inside(start + std::max(stride, (window - 1) * dilation + 1))});
        }
        all.back().end = size;
        return all;
    }
};

PoolAxis axis_of(const Problem& problem, int spatial, std::int64_t size, bool averages) {
    const auto value = [&](const char* name) { return problem.integers(name).at(spatial); };
    return {size, value("window"), value("stride"), value("padding"), averages ? 1 : value("dilation")};
}

}  // namespace

bool PoolingPlan::takes(const Problem& problem) {
    const bool has_indices = problem.op() == "max_pool_indices";
    if (has_indices && problem.input(0).numel() > INT32_MAX) return false;
    return std::ranges::all_of(problem.operands(), [&](const TensorInfo& operand) {
        return (has_indices || operand.dtype == DType::f32) && operand.is_channels_last();
    });
}

PoolingPlan::PoolingPlan(const Problem& problem)
    : averages_(problem.op().starts_with("avg")),
      is_backward_(problem.op().ends_with("backward")),
      has_indices_(problem.op() == "max_pool_indices") {
    const TensorInfo image = is_backward_ ? problem.output(0) : problem.input(0);
    const TensorInfo pooled = is_backward_ ? problem.input(0) : problem.output(0);
    const bool counts_padding = averages_ && problem.integer("count_include_pad") != 0;
    images_ = image.shape[0];
    channels_ = image.shape[1];
    is_volume_ = image.rank() == 5;
    floats_per_element_ = static_cast<std::int64_t>(size_of(image.dtype) / sizeof(float));
    double taps = 1;
    for (int slot = 2, spatial = image.rank() - 3; slot >= 0; --slot, --spatial) {
        const PoolAxis axis = spatial < 0 ? PoolAxis{} : axis_of(problem, spatial, image.shape[2 + spatial], averages_);
        const std::int64_t outputs = spatial < 0 ? 1 : pooled.shape[2 + spatial];
        for (std::int64_t output = 0; output < outputs; ++output) {
            taps_[slot].push_back(axis.taps(output, image_pixels_, counts_padding));
        }
        if (slot == 2) {
            whole_ = axis.whole();
            stride_ = axis.stride;
        }
        if (slot == (is_volume_ ? 0 : 1)) {
            for (const Range span : axis.spans(outputs)) {
                bands_.push_back({span.begin * image_pixels_, span.end * image_pixels_});
            }
        }
        steps_[slot] = axis.dilation * image_pixels_;
        image_pixels_ *= axis.size;
        accumulates_ = accumulates_ || (is_backward_ && !axis.is_tiled_by(outputs));
        taps *= static_cast<double>(axis.window);
    }
    const bool is_narrow = !is_backward_ && channels_ < 8 && stride_ <= 32 / channels_ && whole_.size() >= 8;
    function_ = has_indices_ ? indexing_pool_function(image.dtype)
                : is_narrow  ? narrow_pool_function(averages_)
                             : pool_function(averages_, is_backward_, accumulates_);
    threads_ =
        threads_for(static_cast<double>(pooled.numel() * size_of(image.dtype)) * (taps + 1), problem.thread_count());
}

void PoolingPlan::run(const Launch& launch) const {
    parallel(threads_, [&](int part) {
        const Range bands = bands_of(part, threads_);
        for (std::int64_t band = bands.begin; band < bands.end; ++band) run_band(launch, band);
    });
}

Range PoolingPlan::bands_of(int part, int parts) const {
    return share(images_ * std::ssize(bands_), part, parts, accumulates_ ? std::ssize(bands_) : 1);
}

Range PoolingPlan::pixels_of(std::int64_t band) const {
    const std::int64_t first = band / std::ssize(bands_) * image_pixels_;
    const Range within = bands_[band % std::ssize(bands_)];
    return {first + within.begin, first + within.end};
}

void PoolingPlan::run_band(const Launch& launch, std::int64_t band) const {
    const std::int64_t within = band % std::ssize(bands_);
    const std::int64_t image_offset = band / std::ssize(bands_) * image_pixels_ * channels_;
    if (accumulates_) {
        float* image = launch.output<float>(0) + image_offset;
        std::fill(image + (within == 0 ? 0 : bands_[within - 1].end) * channels_,
                  image + bands_[within].end * channels_, 0.0F);
    }
    const std::int64_t lines = is_volume_ ? std::ssize(taps_[1]) : 1;
    for (std::int64_t index = 0; index < lines; ++index) {
        PoolLine line{.depth = taps_[0][is_volume_ ? within : 0],
                      .height = taps_[1][is_volume_ ? index : within],
                      .widths = taps_[2],
                      .whole = whole_,
                      .stride = stride_,
                      .steps = {steps_[0], steps_[1], steps_[2]},
                      .channels = channels_};
        const std::int64_t line_offset = (band * lines + index) * std::ssize(taps_[2]) * channels_;
        if (is_backward_) {
            line.y_grad = launch.input<float>(0) + line_offset;
            line.x_grad = launch.output<float>(0) + image_offset;
        }
        if (!is_backward_ || !averages_) {
            const int x_operand = is_backward_ ? 1 : 0;  // y is the operand after it
            line.x = launch.operand<float>(x_operand) + image_offset * floats_per_element_;
            line.y = launch.operand<float>(x_operand + 1) + line_offset * floats_per_element_;
        }
        if (has_indices_) line.indices = launch.output<std::int64_t>(1) + line_offset;
        function_(line);
    }
}

std::unique_ptr<Plan> prepare_pooling(const Problem& problem) {
    return PoolingPlan::takes(problem) ? prepare_as<PoolingPlan>(problem) : nullptr;
}

}  // namespace tenon::onednn
