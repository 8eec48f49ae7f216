#include "read_image.hpp"

#include <tenon/ops/create.hpp>

#include <algorithm>

#include "codecs.hpp"
#include "data/files/input_file.hpp"
#include "formats.hpp"
#include "io/atomic_file.hpp"

namespace tenon {
namespace {

using data::ImageMode;
using internal::most_pixels;
using internal::Raster;

constexpr std::size_t largest_file = std::size_t{1} << 30;

Raster decode(std::string_view file) {
    using enum internal::ImageCodec;
    const internal::ImageFormat* format = internal::image_format_of_content(file);
    if (file.empty()) fail("it is empty");
    if (format == nullptr) fail("it is not a PNG, JPEG, BMP, WebP or TIFF file, or is truncated");
    internal::check_is_readable(*format);
    switch (format->codec) {
        case png: return internal::decode_png(file);
        case jpeg: return internal::decode_jpeg(file);
        case bmp: return internal::decode_bmp(file);
        case webp: return internal::decode_webp(file);
        default: return internal::decode_tiff(file);
    }
}

/// The way through a raster's values that gives the upright image, row by row.
struct Walk {
    explicit Walk(const Raster& raster)
        : height(raster.height), width(raster.width), down(raster.width * raster.channels), right(raster.channels) {
        const int orientation = raster.orientation;
        if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) {
            start += (width - 1) * right;
            right = -right;
        }
        if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) {
            start += (height - 1) * down;
            down = -down;
        }
        if (orientation >= 5 && orientation <= 8) {
            std::swap(height, width);
            std::swap(down, right);
        }
    }

    std::int64_t height;
    std::int64_t width;
    std::int64_t down;
    std::int64_t right;
    std::int64_t start = 0;
};

/// An upright tensor whose elements are `value(index of the pixel's first value in the raster, channel)`.
template <class Pixel, class Value>
Tensor planes(const Raster& raster, std::int64_t channels, const Value& value) {
    const Walk walk(raster);
    Tensor image = empty({channels, walk.height, walk.width}, {.dtype = dtype_of<Pixel>(), .device = Device::cpu()});
    Pixel* target = image.span<Pixel>().data();
    for (std::int64_t channel = 0; channel < channels; ++channel) {
        for (std::int64_t row = 0; row < walk.height; ++row) {
            const std::int64_t first = walk.start + row * walk.down;
            for (std::int64_t at = 0; at < walk.width; ++at) *target++ = value(first + at * walk.right, channel);
        }
    }
    return image;
}

void look_up_colours(Raster& raster) {
    if (const std::size_t index = std::ranges::max(raster.bytes); index >= raster.palette.size())
        fail("it is damaged: a pixel has colour ", index, ", but its palette has ", raster.palette.size());
    std::vector<std::uint8_t> colours(3 * raster.bytes.size());
    auto target = colours.begin();
    for (const std::uint8_t index : raster.bytes) target = std::ranges::copy(raster.palette[index], target).out;
    raster.bytes = std::move(colours);
    raster.channels = 3;
}

/// Sensors seldom fill 16 bits, so scaling to 8 can leave a depth map or an X-ray all but black.
void check_fits_in_8_bits(const Raster& raster) {
    for (std::size_t at = 0; raster.is_deep && at < raster.bytes.size(); at += 2) {
        if (raster.bytes[at] != raster.bytes[at + 1])
            fail("it has 16 bits; set mode to ImageMode::unchanged to keep them, or to ImageMode::rgb to round to 8");
    }
}

Tensor to_tensor(Raster raster, ImageMode mode) {
    if (!raster.palette.empty() && mode != ImageMode::unchanged) look_up_colours(raster);
    std::uint8_t* bytes = raster.bytes.data();
    const auto deep = [bytes](std::int64_t at) { return bytes[2 * at] << 8 | bytes[2 * at + 1]; };
    if (raster.is_deep && mode == ImageMode::unchanged)
        return planes<std::int32_t>(raster, raster.channels, [&](auto at, auto channel) { return deep(at + channel); });
    for (std::size_t at = 0; raster.is_deep && at < raster.bytes.size() / 2; ++at) bytes[at] = (deep(at) + 128) / 257;

    const bool has_colour = raster.channels >= 3;
    if (mode == ImageMode::gray && has_colour) {
        // The weights of ITU-R BT.601, in 16 bits.
        return planes<std::uint8_t>(raster, 1, [bytes](auto at, auto) {
            return (19595 * bytes[at] + 38470 * bytes[at + 1] + 7471 * bytes[at + 2] + 32768) >> 16;
        });
    }
    const std::int64_t channels = mode == ImageMode::unchanged ? raster.channels : mode == ImageMode::rgb ? 3 : 1;
    const std::int64_t step = mode == ImageMode::unchanged || has_colour ? 1 : 0;
    return planes<std::uint8_t>(raster, channels, [=](auto at, auto channel) { return bytes[at + channel * step]; });
}

Raster to_raster(const Tensor& image) {
    const Shape& shape = image.shape();
    if (image.numel() == 0 || !(image.dim() == 2 || (image.dim() == 3 && shape[0] <= 4)))
        fail("shape ", shape, " is not [height, width], or [channels, height, width] with 1 to 4 channels");
    if (image.dtype() != DType::u8 && image.dtype() != DType::i32)
        fail("the image is ", image.dtype(), "; scale it and convert it to u8, or to i32 for 16 bits");
    if (image.size(-2) * image.size(-1) > most_pixels) fail("shape ", shape, " has more than ", most_pixels, " pixels");
    Raster raster{image.size(-2), image.size(-1), image.dim() == 2 ? 1 : shape[0], image.dtype() == DType::i32};
    const Tensor pixels = image.dim() == 2 ? image : image.permute({1, 2, 0});
    if (!raster.is_deep) {
        raster.bytes = pixels.to_vector<std::uint8_t>();
        return raster;
    }
    for (const std::int32_t value : pixels.to_vector<std::int32_t>()) {
        if (value < 0 || value > 65535) fail("a pixel is ", value, ", but 16 bits hold 0 to 65535");
        raster.bytes.push_back(value >> 8);
        raster.bytes.push_back(value & 255);
    }
    return raster;
}

}  // namespace

void internal::check_claimed_size(std::int64_t height, std::int64_t width, std::size_t file_bytes,
                                  double most_pixels_per_byte) {
    if (height < 1 || width < 1) fail("it is damaged: it has ", height, " x ", width, " pixels");
    if (height > most_pixels / width) fail("it has ", height, " x ", width, " pixels, and the limit is ", most_pixels);
    if (height * width > file_bytes * most_pixels_per_byte)
        fail("it is truncated or damaged: ", file_bytes, " bytes cannot hold ", height, " x ", width, " pixels");
}

void internal::check_is_one_image(std::int64_t count, const char* what) {
    if (count > 1) fail("it has ", count, " ", what, ", but an image has one; save each in a file of its own");
}

Tensor internal::read_image(const std::string& path, std::optional<ImageMode> mode,
                            data::ImageOrientation orientation) {
    return named(path, [&] {
        Raster raster = decode(InputFile(path).read_rest(largest_file));
        if (orientation == data::ImageOrientation::stored) raster.orientation = 1;
        if (!mode) check_fits_in_8_bits(raster);
        return to_tensor(std::move(raster), mode.value_or(ImageMode::rgb));
    });
}

Tensor data::read_image(const std::string& path, ImageMode mode, ImageOrientation orientation) {
    return internal::read_image(path, mode, orientation);
}

void data::write_png(const Tensor& image, const std::string& path) {
    named(path, [&] { internal::write_atomically(path, internal::encode_png(to_raster(image))); });
}

}  // namespace tenon
