#include <tenon/data/image.hpp>
#include <tenon/ops/create.hpp>

#include "../io/atomic_file.hpp"
#include "image_codecs.hpp"
#include "input_file.hpp"

namespace tenon {
namespace {

using data::ImageMode;
using internal::Raster;

constexpr std::size_t largest_file = std::size_t{1} << 30;
constexpr std::int64_t most_pixels = 1 << 28;

/// A tensor whose elements are `value(index of the pixel's first value in the raster, channel)`.
template <class Pixel, class Value>
Tensor planes(const Raster& raster, std::int64_t channels, const Value& value) {
    Tensor image =
        empty({channels, raster.height, raster.width}, {.dtype = dtype_of<Pixel>(), .device = Device::cpu()});
    Pixel* target = image.span<Pixel>().data();
    const std::int64_t step = raster.channels;
    const std::int64_t stop = raster.height * raster.width * step;
    for (std::int64_t channel = 0; channel < channels; ++channel) {
        for (std::int64_t pixel = 0; pixel < stop; pixel += step) *target++ = value(pixel, channel);
    }
    return image;
}

Tensor to_tensor(Raster raster, ImageMode mode) {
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
    if (height * width > most_pixels) fail("it has ", height, " x ", width, " pixels, and the limit is ", most_pixels);
    if (height * width > file_bytes * most_pixels_per_byte)
        fail("it is truncated or damaged: ", file_bytes, " bytes cannot hold ", height, " x ", width, " pixels");
}

Tensor data::read_image(const std::string& path, ImageMode mode) {
    return named(path, [&] {
        const std::string file = internal::InputFile(path).read_rest(largest_file);
        if (file.starts_with("\x89PNG"))
            return to_tensor(internal::decode_png(file, mode == ImageMode::unchanged), mode);
        if (file.starts_with("\xFF\xD8")) return to_tensor(internal::decode_jpeg(file), mode);
        fail(file.empty() ? "it is empty" : "it is neither a PNG nor a JPEG file");
    });
}

void data::write_png(const Tensor& image, const std::string& path) {
    named(path, [&] { internal::write_atomically(path, internal::encode_png(to_raster(image))); });
}

}  // namespace tenon
