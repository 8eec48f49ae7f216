// `roi_align` and its gradient in f32, bound by memory. A bin's weights are a product of one list for each axis, in
// which the samples that share a pixel have been merged. So a bin reads each of its pixels once.
#include <tenon/plugin/element.hpp>

#include <cmath>
#include <optional>
#include <span>

#include "image_shares.hpp"
#include "point_taps.hpp"
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

/// One box along one axis of the image.
struct Side {
    float start;
    float bin;
    /// The samples in a bin.
    float count;
};

/// The taps of each bin along one axis.
class BinTaps {
public:
    void find(const Side& side, std::int64_t bins, std::int64_t pixels, std::int64_t stride) {
        taps_.clear();
        starts_.assign(1, 0);
        const auto size = static_cast<float>(pixels);
        for (std::int64_t which = 0; which < bins; ++which) {
            for (std::int64_t sample = 0; sample < static_cast<std::int64_t>(side.count); ++sample) {
                const float x = side.start + static_cast<float>(which) * side.bin +
                                (static_cast<float>(sample) + 0.5F) * side.bin / side.count;
                if (!(x >= -1 && x <= size)) continue;
                const float place = std::clamp(x, 0.0F, size - 1), part = place - std::floor(place);
                const std::int64_t low = std::min(static_cast<std::int64_t>(place), pixels - 1);
                add(low * stride, (1 - part) / side.count);
                add(std::min(low + 1, pixels - 1) * stride, part / side.count);
            }
            starts_.push_back(taps_.size());
        }
    }

    std::span<const Tap> of(std::int64_t bin) const {
        return {taps_.data() + starts_[bin], taps_.data() + starts_[bin + 1]};
    }

private:
    void add(std::int64_t offset, float weight) {
        for (std::size_t at = taps_.size(); at > starts_.back() && at + 2 > taps_.size(); --at) {
            if (taps_[at - 1].offset == offset) return static_cast<void>(taps_[at - 1].weight += weight);
        }
        taps_.push_back({offset, weight});
    }

    std::vector<Tap> taps_;
    std::vector<std::size_t> starts_;
};

class RoiPlan : public Plan {
public:
    explicit RoiPlan(const Problem& problem)
        : boxes_(problem.input(1)),
          image_(problem.op() == "roi_align" ? problem.input(0) : problem.output(0)),
          pooled_(problem.op() == "roi_align" ? problem.output(0) : problem.input(0)),
          scale_(static_cast<float>(problem.real("scale"))),
          ratio_(static_cast<float>(problem.integer("ratio"))),
          is_aligned_(problem.integer("aligned") != 0),
          threads_(threads_for(64.0 * static_cast<double>(pooled_.numel()), problem.thread_count())) {
        if (problem.op() != "roi_align") shares_.emplace(image_, threads_);
    }

    void run(const Launch& launch) const override {
        const float* const from = launch.input<float>(0);
        float* const to = launch.output<float>(0);
        if (shares_) {
            return shares_->fill(to, [&](Range images, Range channels) {
                find_taps(launch, 0, 1, images, [&](PointTaps& taps) { taps.spread(from, to, channels); });
            });
        }
        // Boxes take turns, since they often come in order of size.
        parallel(threads_, [&](int part) {
            find_taps(launch, part, threads_, {0, image_.shape[0]},
                      [&](PointTaps& taps) { taps.read(from, to, image_.shape[1]); });
        });
    }

private:
    Side side_of(const float* box, int column, std::int64_t bins) const {
        const auto edge = [&](int at) { return box[at * boxes_.strides[1]] * scale_ - (is_aligned_ ? 0.5F : 0); };
        const float start = edge(column), length = edge(column + 2) - start;
        const float bin = (is_aligned_ ? length : std::max(length, 1.0F)) / static_cast<float>(bins);
        return {start, bin, ratio_ > 0 ? ratio_ : std::max(std::ceil(bin), 0.0F)};
    }

    /// Hands `use` the taps of every `step`th box from `first` on that lies in `images`, some bins at a time.
    template <class Use>
    void find_taps(const Launch& launch, std::int64_t first, std::int64_t step, Range images, const Use& use) const {
        const std::int64_t rows = pooled_.shape[2], columns = pooled_.shape[3];
        PointTaps taps(image_.strides[1], pooled_.strides[1]);
        BinTaps down, across;
        for (std::int64_t number = first; number < boxes_.shape[0]; number += step) {
            const float* const box = launch.input<float>(1) + number * boxes_.strides[0];
            const std::int64_t image = checked_index(convert<std::int64_t>(box[0]), image_.shape[0]);
            if (image < images.begin || image >= images.end) continue;
            Side x = side_of(box, 1, columns), y = side_of(box, 2, rows);
            if (!(x.count * y.count < 0x1p31F)) throw std::domain_error("a box is not finite, or far too large");
            if (x.count * y.count == 0) x.count = y.count = 0;
            across.find(x, columns, image_.shape[3], image_.strides[3]);
            down.find(y, rows, image_.shape[2], image_.strides[2]);
            for (std::int64_t row = 0; row < rows; ++row) {
                for (std::int64_t column = 0; column < columns; ++column) {
                    add_bin(taps, down.of(row), across.of(column), image * image_.strides[0],
                            number * pooled_.strides[0] + row * pooled_.strides[2] + column * pooled_.strides[3]);
                    if (taps.is_full()) use(taps);
                }
            }
        }
        use(taps);
    }

    static void add_bin(PointTaps& taps, std::span<const Tap> down, std::span<const Tap> across, std::int64_t image,
                        std::int64_t place) {
        Tap* next = taps.room(std::ssize(down) * std::ssize(across));
        for (const Tap y : down) {
            for (const Tap x : across) *next++ = {image + y.offset + x.offset, y.weight * x.weight};
        }
        taps.add(place, next);
    }

    TensorInfo boxes_;
    TensorInfo image_;
    TensorInfo pooled_;
    float scale_;
    float ratio_;
    bool is_aligned_;
    int threads_;
    /// Only for the gradient.
    std::optional<ImageShares> shares_;
};

}  // namespace

std::unique_ptr<Plan> prepare_roi_align(const Problem& problem) {
    return problem.op() == "roi_align" || has_no_gaps(problem.output(0)) ? prepare_as<RoiPlan>(problem) : nullptr;
}

}  // namespace tenon::onednn
