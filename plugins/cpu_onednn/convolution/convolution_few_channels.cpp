// The gradient of a convolution's input, when that has too few channels to fill the vectors of oneDNN's kernel. For a
// chunk of pixels, one GEMM gives the gradients of their patches, which are added into a padded image while they are in
// the cache. Bound by that GEMM. Threads share the images.
#include "matmul/gemm.hpp"
#include "patches.hpp"
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

constexpr std::int64_t chunk_pixels = 192;

class FewChannelsPlan : public Plan {
public:
    explicit FewChannelsPlan(const Problem& problem)
        : patches_(problem, problem.output(0).shape, problem.input(1).shape, problem.input(0).shape),
          images_(problem.input(0).shape[0]),
          outputs_(problem.input(0).shape[1]),
          filter_size_(std::ssize(patches_.filter_offsets())),
          floats_per_thread_(round_up(chunk_pixels * filter_size_ + patches_.padded_size(), 16)),
          threads_(threads_for(static_cast<double>(problem.input(0).numel()) * static_cast<double>(filter_size_),
                               problem.thread_count())) {}

    std::size_t workspace_size() const override { return threads_ * floats_per_thread_ * sizeof(float); }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            const Range images = share(images_, part, threads_);
            float* scratch = launch.workspace<float>() + part * floats_per_thread_;
            for (std::int64_t image = images.begin; image < images.end; ++image) run_image(launch, image, scratch);
        });
    }

private:
    void run_image(const Launch& launch, std::int64_t image, float* scratch) const {
        float* padded = scratch + chunk_pixels * filter_size_;
        std::fill_n(padded, patches_.padded_size(), 0.0F);
        const std::int64_t pixels = patches_.pixel_count() / images_;
        for (std::int64_t first = 0; first < pixels; first += chunk_pixels) {
            const std::int64_t count = std::min(chunk_pixels, pixels - first);
            std::int64_t offsets[chunk_pixels];
            patches_.write_pixel_offsets({first, first + count}, offsets);
            // Pixels are the columns, as there are enough of them to fill the vectors.
            const Gemm gemm{DType::f32,           filter_size_,     count,         outputs_,
                            {true, filter_size_}, {true, outputs_}, {false, count}};
            multiply(gemm, launch.input(1), launch.input<float>(0) + (image * pixels + first) * outputs_, scratch);
            const float* gradient = scratch;
            for (const std::int64_t element : patches_.filter_offsets()) {
                for (std::int64_t pixel = 0; pixel < count; ++pixel) padded[element + offsets[pixel]] += *gradient++;
            }
        }
        patches_.unpad(padded, launch.output<float>(0) + image * patches_.image_size());
    }

    Patches patches_;
    std::int64_t images_;
    std::int64_t outputs_;
    std::int64_t filter_size_;
    std::int64_t floats_per_thread_;
    int threads_;
};

}  // namespace

std::unique_ptr<Plan> prepare_few_channels_backward_data(const Problem& problem) {
    return has_plain_layout(problem) && problem.output(0).shape[1] <= 4 ? prepare_as<FewChannelsPlan>(problem)
                                                                        : nullptr;
}

}  // namespace tenon::onednn
