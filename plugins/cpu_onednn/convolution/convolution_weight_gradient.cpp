// The gradient of a convolution's weight, bound by the FMA units, of whose peak oneDNN's kernel reaches 60% on AVX2.
// The output gradient is packed into *panels* of two vectors of channels by a chunk of pixels, which stay in L1 while
// every element of the filter is read straight from the padded images. Threads share the pixels, each with sums of its
// own, and if those would not fit in its L2 they share the panels as well.
#include "elementwise/tile_functions.hpp"
#include "matmul/panel_products.hpp"
#include "outer_products.hpp"
#include "patches.hpp"
#include "runtime/kernels.hpp"
#include "simd/block_copy.hpp"

namespace tenon::onednn {
namespace {

constexpr std::int64_t chunk_pixels = 192;
constexpr std::int64_t cached_sums = 64 << 10;

class WeightGradientPlan : public Plan {
public:
    explicit WeightGradientPlan(const Problem& problem)
        : patches_(problem, problem.input(1).shape, problem.output(0).shape, problem.input(0).shape),
          filter_offsets_(patches_.filter_offsets()),
          filter_size_(std::ssize(filter_offsets_)),
          outputs_(problem.input(0).shape[1]),
          panels_(divide_up(outputs_, kernel_.panel_width)),
          panel_sums_(round_up(filter_size_, tile_elements) * kernel_.panel_width),
          threads_(threads_for(static_cast<double>(problem.input(0).numel()) * static_cast<double>(filter_size_),
                               problem.thread_count())) {
        filter_offsets_.resize(round_up(filter_size_, tile_elements));
        for (int parts = 2; parts <= std::min<std::int64_t>(threads_, panels_); ++parts) {
            if (threads_ % parts == 0 && panels_ * panel_sums_ > cached_sums * panel_parts_) panel_parts_ = parts;
        }
        pixel_parts_ = threads_ / panel_parts_;
    }

    /// The sums of each share of the pixels, and then the padded images.
    std::size_t workspace_size() const override {
        return (pixel_parts_ * panels_ * panel_sums_ + patches_.room_size()) * sizeof(float);
    }

    void run(const Launch& launch) const override {
        const float* images = patches_.padded(launch.input<float>(1), sums(launch, pixel_parts_, 0), threads_);
        parallel(threads_, [&](int part) { accumulate(launch, images, part); });
        parallel(threads_, [&](int part) { write_weights(launch, share(panels_, part, threads_)); });
    }

private:
    float* sums(const Launch& launch, std::int64_t pixel_part, std::int64_t panel) const {
        return launch.workspace<float>() + (pixel_part * panels_ + panel) * panel_sums_;
    }

    std::int64_t channels_in(std::int64_t panel) const {
        return std::min(kernel_.panel_width, outputs_ - panel * kernel_.panel_width);
    }

    void accumulate(const Launch& launch, const float* images, int part) const {
        const int pixel_part = part / panel_parts_;
        const Range pixels = share(patches_.pixel_count(), pixel_part, pixel_parts_);
        const Range panels = share(panels_, part % panel_parts_, panel_parts_);
        std::fill_n(sums(launch, pixel_part, panels.begin), panels.size() * panel_sums_, 0.0F);
        alignas(64) float packed[chunk_pixels * widest_panel]{};
        std::int64_t offsets[chunk_pixels];
        const std::int64_t chunks = divide_up(pixels.size(), chunk_pixels);
        for (std::int64_t index = 0; index < chunks; ++index) {
            const Range within = share(pixels.size(), index, chunks);
            const std::int64_t first = pixels.begin + within.begin;
            patches_.write_pixel_offsets({first, first + within.size()}, offsets);
            const PatchChunk chunk{images, offsets, within.size(), filter_offsets_.data(), std::ssize(filter_offsets_)};
            for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
                const float* grad = launch.input<float>(0) + first * outputs_ + panel * kernel_.panel_width;
                const bool is_whole = channels_in(panel) == kernel_.panel_width;
                if (!is_whole)
                    copy_(packed, {kernel_.panel_width, 1}, grad, {outputs_, 1}, within.size(), channels_in(panel));
                kernel_.add(chunk, is_whole ? grad : packed, is_whole ? outputs_ : kernel_.panel_width, packed,
                            sums(launch, pixel_part, panel));
            }
        }
    }

    void write_weights(const Launch& launch, Range panels) const {
        for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
            float* total = sums(launch, 0, panel);
            for (int part = 1; part < pixel_parts_; ++part) {
                add_(total, total, sums(launch, part, panel), nullptr, nullptr, panel_sums_);
            }
            copy_(launch.output<float>(0) + panel * kernel_.panel_width * filter_size_, {filter_size_, 1}, total,
                  {1, kernel_.panel_width}, channels_in(panel), filter_size_);
        }
    }

    OuterProducts kernel_ = outer_products();
    Patches patches_;
    /// Made up to whole tiles with offsets whose sums are dropped.
    Dims filter_offsets_;
    std::int64_t filter_size_;
    std::int64_t outputs_;
    std::int64_t panels_;
    std::int64_t panel_sums_;
    int threads_;
    int panel_parts_ = 1;
    int pixel_parts_ = 1;
    CopyBlock copy_ = block_copier(sizeof(float));
    TileFunction add_ = arithmetic_function(TENON_OP_ADD, DType::f32);
};

}  // namespace

std::unique_ptr<Plan> prepare_weight_gradient(const Problem& problem) {
    const std::int64_t outputs = problem.output(0).shape[0], width = outer_products().panel_width;
    const bool fills_panels = 3 * round_up(outputs, width) <= 4 * outputs;
    if (width < 16 || !fills_panels || !has_plain_layout(problem)) return nullptr;
    return prepare_as<WeightGradientPlan>(problem);
}

}  // namespace tenon::onednn
