// A convolution seen as a matrix product, without the matrix of patches ever being made.
#pragma once

#include <tenon/plugin/loop.hpp>

#include "runtime/threads.hpp"

namespace tenon::onednn {

/// Addresses in a batch of channels-last f32 images that have their padding written out. Element `f` of the patch of
/// output pixel `p` lies at that pixel's offset plus `filter_offsets()[f]`.
class Patches {
public:
    /// Takes the shapes of the forward convolution's input, weight and output. There is one group.
    Patches(const plugin::Problem& problem, const plugin::Dims& image, const plugin::Dims& weight,
            const plugin::Dims& result);

    bool has_padding() const { return padded_size_ != image_size_; }

    /// The elements of one image, without and with its padding.
    std::int64_t image_size() const { return image_size_; }
    std::int64_t padded_size() const { return padded_size_; }

    /// In the order of a channels-last weight.
    const plugin::Dims& filter_offsets() const { return filter_offsets_; }

    /// Output pixels are numbered through the whole batch.
    std::int64_t pixel_count() const { return pixels_.count(); }
    void write_pixel_offsets(Range pixels, std::int64_t* offsets) const;

    /// The batch in its padded form: `images` itself if there is no padding, and else a copy in `room`.
    const float* padded(const float* images, float* room, int threads) const;
    /// The floats of `room` that this takes.
    std::int64_t room_size() const { return has_padding() ? image_count() * padded_size_ : 0; }

    /// Copies one image from its padded form.
    void unpad(const float* padded, float* image) const;

private:
    std::int64_t image_count() const { return pixels_.shape[0]; }

    std::int64_t image_size_ = 1;
    std::int64_t padded_size_ = 1;
    plugin::Dims filter_offsets_;
    plugin::Loop pixels_;
    /// The offset in a padded image of each row of the image itself.
    plugin::Dims row_offsets_;
    std::int64_t row_size_;
};

/// Whether a convolution's problem has one group, and three channels-last operands.
bool has_plain_layout(const plugin::Problem& problem);

}  // namespace tenon::onednn
