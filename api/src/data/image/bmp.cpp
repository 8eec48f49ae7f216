// stb_image decodes the pixels. It makes up those of a truncated file and those beyond the palette, so both are checked
// here.
#include <tenon/core/error.hpp>

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG
#include <stb/stb_image.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "codecs.hpp"

namespace tenon::internal {
namespace {

constexpr std::size_t file_header_bytes = 14;
constexpr std::size_t shortest_info_header = 40;
constexpr std::size_t pixel_offset_field = 10;

template <class Number>
std::int64_t field(std::string_view file, std::size_t offset) {
    if (file.size() < offset + sizeof(Number)) fail("it is a truncated BMP file");
    Number number = 0;
    std::memcpy(&number, &file[offset], sizeof number);
    return number;
}

struct Header {
    explicit Header(std::string_view file)
        : pixel_offset(field<std::uint32_t>(file, pixel_offset_field)),
          palette_offset(file_header_bytes + field<std::uint32_t>(file, file_header_bytes)),
          width(field<std::int32_t>(file, 18)),
          height(std::abs(field<std::int32_t>(file, 22))),
          bits(field<std::uint16_t>(file, 28)),
          compression(field<std::uint32_t>(file, 30)) {
        constexpr int bit_fields = 3;
        if (palette_offset < file_header_bytes + shortest_info_header ||
            (compression != 0 && compression != bit_fields))
            fail("it is a compressed or OS/2 BMP file, and those are not read; convert it");
        const bool is_usual = bits == 1 || bits == 4 || bits == 8 || bits == 16 || bits == 24 || bits == 32;
        if (!is_usual || pixel_offset < palette_offset) fail("it is a damaged BMP file");
        check_claimed_size(height, width, file.size(), 8.0 / bits);
        if (pixel_offset + (width * bits + 31) / 32 * 4 * height > std::ssize(file)) fail("it is a truncated BMP file");
    }

    std::int64_t pixel_offset;
    std::int64_t palette_offset;
    std::int64_t width;
    std::int64_t height;
    std::int64_t bits;
    std::int64_t compression;
};

/// With the file's own channels if `channels` is 0.
Raster decode_pixels(std::string_view file, int channels) {
    int width = 0;
    int height = 0;
    int stored_channels = 0;
    const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
        stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(file.data()), static_cast<int>(file.size()), &width,
                              &height, &stored_channels, channels),
        stbi_image_free);
    if (!pixels) fail("it is a BMP file that cannot be read: ", stbi_failure_reason());
    Raster raster{height, width, channels > 0 ? channels : stored_channels};
    raster.bytes.assign(pixels.get(), pixels.get() + raster.height * raster.row_bytes());
    return raster;
}

/// stb_image gives only colours. With a palette in which colour i is grey i, those are the indices.
Raster decode_indices(std::string_view file, const Header& header) {
    std::string copy(file.substr(0, header.palette_offset));
    for (int index = 0; index < 256; ++index) copy.append(4, static_cast<char>(index));
    const auto pixel_offset = static_cast<std::uint32_t>(copy.size());
    std::memcpy(&copy[pixel_offset_field], &pixel_offset, sizeof pixel_offset);
    return decode_pixels(copy.append(file.substr(header.pixel_offset)), 1);
}

}  // namespace

Raster decode_bmp(std::string_view file) {
    const Header header(file);
    if (header.bits > 8) return decode_pixels(file, 0);

    Raster raster = decode_indices(file, header);
    const std::int64_t count = std::min<std::int64_t>((header.pixel_offset - header.palette_offset) / 4, 256);
    if (count == 0) fail("it is a damaged BMP file: it has no palette");
    bool is_grey = true;
    for (std::int64_t index = 0; index < count; ++index) {
        const auto* entry = reinterpret_cast<const std::uint8_t*>(&file[header.palette_offset + 4 * index]);
        const auto grey = static_cast<std::uint8_t>(count == 2 ? 255 * index : index);
        is_grey =
            raster.palette.emplace_back(Colour{entry[2], entry[1], entry[0]}) == Colour{grey, grey, grey} && is_grey;
    }
    // The format has no other way to store a grey image, or a black and white one.
    if (is_grey && std::ranges::max(raster.bytes) < count) {
        for (std::uint8_t& value : raster.bytes) value = raster.palette[value][0];
        raster.palette.clear();
    }
    return raster;
}

}  // namespace tenon::internal
