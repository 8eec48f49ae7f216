// Between the bytes of image files and their pixels.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::internal {

using Colour = std::array<std::uint8_t, 3>;

/// Pixels row by row, as they are stored, with their channels side by side.
struct Raster {
    std::int64_t height = 0;
    std::int64_t width = 0;
    std::int64_t channels = 0;
    /// Whether each value takes two bytes, the high one first.
    bool is_deep = false;
    std::vector<std::uint8_t> bytes;
    /// Where the first row and column belong, as EXIF and TIFF number it. Anything but 2 to 8 means upright.
    int orientation = 1;
    /// If there is one, the single channel holds indices into it.
    std::vector<Colour> palette;

    std::int64_t row_bytes() const { return width * channels * (is_deep ? 2 : 1); }
};

inline constexpr std::int64_t most_pixels = 1 << 28;

/// Throws if an image has no pixels or too many, or more than its file could hold at the format's best compression.
void check_claimed_size(std::int64_t height, std::int64_t width, std::size_t file_bytes, double most_pixels_per_byte);

/// Throws if there are several, as all but the first would be lost. `what` is "pages" or "frames".
void check_is_one_image(std::int64_t count, const char* what);

/// The orientation in a block of EXIF data, with or without "Exif" before it.
int exif_orientation(std::string_view exif);

Raster decode_png(std::string_view file);
std::string encode_png(const Raster& raster);

/// Grey or RGB.
Raster decode_jpeg(std::string_view file);

Raster decode_bmp(std::string_view file);
Raster decode_webp(std::string_view file);
Raster decode_tiff(std::string_view file);

}  // namespace tenon::internal
