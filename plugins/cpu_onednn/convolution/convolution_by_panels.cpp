// A convolution or one of its gradients as a single product of our own, bound by the FMA units. With a 1 x 1 filter and
// a stride of 1 the image is the matrix of patches; any other is gathered a block at a time. The input's gradient is
// taken only for 1 x 1 filters, where no two patches overlap.
#include "matmul/thread_grid.hpp"
#include "patches.hpp"
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

/// Less work than this gains too little to be worth timing.
constexpr double least_multiply_adds = 1 << 22;

/// The shapes of the forward convolution.
struct Shapes {
    Dims image;
    Dims weight;
    Dims result;
};

class ProductPlan : public Plan {
public:
    std::size_t workspace_size() const override { return workspace_floats_ * sizeof(float); }

protected:
    ProductPlan(const Problem& problem, const Shapes& shapes)
        : patches_(problem, shapes.image, shapes.weight, shapes.result),
          images_(shapes.image[0]),
          pixels_(patches_.pixel_count()),
          outputs_(shapes.weight[0]),
          filter_size_(std::ssize(patches_.filter_offsets())),
          is_plain_(filter_size_ == shapes.image[1] && !patches_.has_padding() &&
                    pixels_ * filter_size_ == images_ * patches_.image_size()),
          threads_(threads_for(static_cast<double>(pixels_) * static_cast<double>(outputs_ * filter_size_),
                               problem.thread_count())),
          workspace_floats_(round_up(patches_.room_size(), 16)) {
        const Dims& offsets = patches_.filter_offsets();
        run_ = std::ranges::adjacent_find(offsets, [](auto a, auto b) { return b != a + 1; }) - offsets.begin() + 1;
        run_ = std::min(run_, filter_size_);
    }

    /// Calls `visit(pixel, offset of its patch)` for each of `pixels`.
    template <class Visit>
    void for_each_pixel(Range pixels, const Visit& visit) const {
        std::int64_t offsets[64];
        for (std::int64_t first = pixels.begin; first < pixels.end; first += std::ssize(offsets)) {
            const Range some{first, std::min(pixels.end, first + std::ssize(offsets))};
            patches_.write_pixel_offsets(some, offsets);
            for (std::int64_t pixel = first; pixel < some.end; ++pixel) visit(pixel, offsets[pixel - first]);
        }
    }

    void gather(const float* images, float* to, Range pixels, Range elements) const {
        const std::int64_t first_end = round_up(elements.begin + 1, run_);
        for_each_pixel(pixels, [&](std::int64_t, std::int64_t offset) {
            for (std::int64_t at = elements.begin, end = first_end; at < elements.end; at = end, end += run_) {
                to = std::copy_n(images + offset + patches_.filter_offsets()[at], std::min(end, elements.end) - at, to);
            }
        });
    }

    const Patches patches_;
    const std::int64_t images_;
    const std::int64_t pixels_;
    const std::int64_t outputs_;
    const std::int64_t filter_size_;
    /// Whether the image is the matrix of patches.
    const bool is_plain_;
    const int threads_;
    std::int64_t workspace_floats_;

private:
    /// The elements of a patch that lie side by side.
    std::int64_t run_;
};

/// `result[pixels, outputs] = patches[pixels, filter] weight^T`.
class ForwardPlan : public ProductPlan {
public:
    ForwardPlan(const Problem& problem, const Shapes& shapes)
        : ProductPlan(problem, shapes), has_bias_(problem.has_input(2)) {}

    void run(const Launch& launch) const override {
        const float* const images = patches_.padded(launch.input<float>(0), launch.workspace<float>(), threads_);
        parallel(threads_, [&](int part) {
            const ThreadGrid::Block block = grid_.block(gemm_, part);
            const auto gather_rows = [&](float* to, Range pixels, Range elements) {
                gather(images, to, pixels.shifted(block.rows.begin), elements);
            };
            multiply_block(gemm_, block, is_plain_ ? images : nullptr, launch.input<float>(1), launch.output<float>(0),
                           {.bias = has_bias_ ? launch.input<float>(2) : nullptr,
                            .gather_a = is_plain_ ? nullptr : GatherBlock(std::cref(gather_rows))});
        });
    }

private:
    const Gemm gemm_{DType::f32,           pixels_,          outputs_, filter_size_, {false, filter_size_},
                     {true, filter_size_}, {false, outputs_}};
    const ThreadGrid grid_ = ThreadGrid::of(gemm_, threads_, false);
    bool has_bias_;
};

/// `patches[pixels, filter] = grad[pixels, outputs] weight`. Under a stride, they are then spread out among zeros.
class DataPlan : public ProductPlan {
public:
    DataPlan(const Problem& problem, const Shapes& shapes) : ProductPlan(problem, shapes) {
        if (!is_plain_) workspace_floats_ = pixels_ * filter_size_;
    }

    void run(const Launch& launch) const override {
        float* const patches = is_plain_ ? launch.output<float>(0) : launch.workspace<float>();
        parallel(threads_, [&](int part) {
            multiply_block(gemm_, grid_.block(gemm_, part), launch.input<float>(0), launch.input<float>(1), patches);
        });
        if (!is_plain_) parallel(threads_, [&](int part) { spread(launch, share(pixels_, part, threads_)); });
    }

private:
    void spread(const Launch& launch, Range pixels) const {
        const auto start_of = [&](std::int64_t pixel) {
            std::int64_t offset = images_ * patches_.image_size();
            if (pixel < pixels_) patches_.write_pixel_offsets({pixel, pixel + 1}, &offset);
            return launch.output<float>(0) + offset;
        };
        float* written = start_of(pixels.begin);
        for_each_pixel(pixels, [&](std::int64_t pixel, std::int64_t offset) {
            float* const to = launch.output<float>(0) + offset;
            std::fill(written, to, 0.0F);
            written = std::copy_n(launch.workspace<float>() + pixel * filter_size_, filter_size_, to);
        });
        std::fill(written, start_of(pixels.end), 0.0F);
    }

    const Gemm gemm_{DType::f32,           pixels_, filter_size_, outputs_, {false, outputs_}, {false, filter_size_},
                     {false, filter_size_}};
    const ThreadGrid grid_ = ThreadGrid::of(gemm_, threads_, false);
};

/// `weight[outputs, filter] = grad^T patches`.
class WeightPlan : public ProductPlan {
public:
    WeightPlan(const Problem& problem, const Shapes& shapes)
        : ProductPlan(problem, shapes), sums_at_(workspace_floats_) {
        workspace_floats_ += grid_.floats_apart(gemm_);
    }

    void run(const Launch& launch) const override {
        const float* const images = patches_.padded(launch.input<float>(1), launch.workspace<float>(), threads_);
        float *const weight = launch.output<float>(0), *const apart = launch.workspace<float>() + sums_at_;
        parallel(threads_, [&](int part) {
            const ThreadGrid::Block block = grid_.block(gemm_, part);
            const auto gather_rows = [&](float* to, Range pixels, Range elements) {
                gather(images, to, pixels.shifted(block.depth.begin), elements.shifted(block.columns.begin));
            };
            multiply_block(gemm_, block, launch.input<float>(0), is_plain_ ? images : nullptr,
                           block.layer == 0 ? weight : ThreadGrid::sums_of(gemm_, block.layer, apart),
                           {.gather_b = is_plain_ ? nullptr : GatherBlock(std::cref(gather_rows))});
        });
        if (grid_.layers > 1)
            parallel(threads_,
                     [&](int part) { grid_.add_layers(gemm_, share(outputs_, part, threads_), apart, weight); });
    }

private:
    const Gemm gemm_{DType::f32,           outputs_, filter_size_, pixels_, {true, outputs_}, {false, filter_size_},
                     {false, filter_size_}};
    const ThreadGrid grid_ = ThreadGrid::of(gemm_, threads_, true);
    std::int64_t sums_at_;
};

}  // namespace

std::unique_ptr<Plan> prepare_convolution_by_panels(const Problem& problem) {
    const TensorInfo first = problem.input(0), second = problem.input(1), output = problem.output(0);
    const bool is_forward = problem.op() == "convolution", is_of_data = problem.op() == "convolution_backward_data";
    const TensorInfo& weight = is_forward || is_of_data ? second : output;
    const TensorInfo& result = is_forward ? output : first;
    const std::int64_t filter_size = weight.numel() / weight.shape[0];
    const double multiply_adds = static_cast<double>(result.numel()) * static_cast<double>(filter_size);
    if (problem.integer("groups") != 1 || !first.is_channels_last() || !second.is_channels_last() ||
        !output.is_channels_last() || (problem.has_input(2) && !problem.input(2).is_contiguous()) ||
        (multiply_adds < least_multiply_adds && !has_preferred_variant())) {
        return nullptr;
    }
    if (is_forward) return std::make_unique<ForwardPlan>(problem, Shapes{first.shape, weight.shape, result.shape});
    if (!is_of_data) return std::make_unique<WeightPlan>(problem, Shapes{second.shape, weight.shape, result.shape});
    if (filter_size != weight.shape[1] || std::ranges::max(problem.integers("padding")) > 0) return nullptr;
    return std::make_unique<DataPlan>(problem, Shapes{output.shape, weight.shape, result.shape});
}

}  // namespace tenon::onednn
