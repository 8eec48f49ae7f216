// How threads share the gradient of an image, to any pixel of which a point may add.
#pragma once

#include <tenon/plugin/problem.hpp>

#include <cstring>

#include "runtime/threads.hpp"

namespace tenon::onednn {

/// Each thread has whole images if there are enough, and else some channels of all. So no two add to one element, and
/// each element gets its terms in one order.
class ImageShares {
public:
    /// The image has no gaps.
    ImageShares(const plugin::TensorInfo& image, int threads)
        : count_(image.shape[0]),
          channels_(image.shape[1]),
          elements_(image.numel()),
          threads_(threads),
          multiple_(image.strides[1] == 1 ? 16 : 1),
          has_whole_images_(count_ % threads == 0 || count_ >= divide_up(channels_, multiple_)) {}

    /// Clears the image, and calls `add(images, channels)` on each thread.
    template <class Add>
    void fill(float* image, const Add& add) const {
        parallel(threads_, [&](int part) {
            const Range mine = share(elements_, part, threads_, 16);
            std::memset(image + mine.begin, 0, mine.size() * sizeof(float));
        });
        parallel(threads_, [&](int part) {
            if (has_whole_images_) return add(share(count_, part, threads_), Range{0, channels_});
            add(Range{0, count_}, share(channels_, part, threads_, multiple_));
        });
    }

private:
    std::int64_t count_;
    std::int64_t channels_;
    std::int64_t elements_;
    int threads_;
    /// Channels that lie side by side are shared in whole cache lines.
    std::int64_t multiple_;
    bool has_whole_images_;
};

inline bool has_no_gaps(const plugin::TensorInfo& image) {
    return image.is_contiguous() || image.is_channels_last();
}

}  // namespace tenon::onednn
