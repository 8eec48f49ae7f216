// Grey, RGB and palette samples are taken as they are stored. libtiff's own conversion, which cuts 16 bits to 8 and
// multiplies by alpha, serves only the other colour spaces.
#include <tenon/core/error.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "codecs.hpp"
#include "tiff_file.hpp"

namespace tenon::internal {
namespace {

using std::uint16_t;
using std::uint32_t;

/// The most bytes that one byte unpacks to. Some codecs have no bound.
double best_ratio(int compression) {
    switch (compression) {
        case COMPRESSION_NONE: return 1;
        case COMPRESSION_PACKBITS: return 64;
        case COMPRESSION_DEFLATE:
        case COMPRESSION_ADOBE_DEFLATE:
        case COMPRESSION_LZW:
        case COMPRESSION_JPEG: return 4096;
        default: return INFINITY;
    }
}

/// The strips or tiles in which samples are stored.
struct Blocks {
    Blocks(const TiffFile& file, const Raster& raster)
        : are_tiles(LIBTIFF(TIFFIsTiled)(file.get()) != 0),
          width(are_tiles ? file.tag<uint32_t>(TIFFTAG_TILEWIDTH) : raster.width),
          height(are_tiles ? file.tag<uint32_t>(TIFFTAG_TILELENGTH)
                           : std::min<std::int64_t>(file.tag<uint32_t>(TIFFTAG_ROWSPERSTRIP), raster.height)),
          channels(file.tag<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? 1 : raster.channels),
          bits(file.tag<uint16_t>(TIFFTAG_BITSPERSAMPLE)),
          row_bytes((width * channels * bits + 7) / 8) {}

    bool are_tiles;
    std::int64_t width;
    std::int64_t height;
    std::int64_t channels;
    int bits;
    std::int64_t row_bytes;
};

/// Where a block lies in the image.
struct Corner {
    std::int64_t top;
    std::int64_t left;
    std::int64_t channel;
};

void copy_block(const std::uint8_t* block, const Blocks& blocks, Corner corner, Raster& raster) {
    const std::int64_t count = std::min(blocks.width, raster.width - corner.left) * blocks.channels;
    const std::int64_t step = raster.channels / blocks.channels;
    const std::int64_t stop = std::min(corner.top + blocks.height, raster.height);
    // The raster grows with what has been decoded, and not with what the header claims.
    raster.bytes.resize(std::max<std::size_t>(raster.bytes.size(), stop * raster.row_bytes()));
    for (std::int64_t row = corner.top; row < stop; ++row, block += blocks.row_bytes) {
        std::int64_t target = (row * raster.width + corner.left) * raster.channels + corner.channel;
        for (std::int64_t at = 0; at < count; ++at, target += step) {
            if (raster.is_deep) {
                uint16_t value = 0;
                std::memcpy(&value, block + 2 * at, sizeof value);
                raster.bytes[2 * target] = value >> 8;
                raster.bytes[2 * target + 1] = value & 255;
            } else {
                const std::int64_t bit = at * blocks.bits;
                raster.bytes[target] = block[bit / 8] >> (8 - blocks.bits - bit % 8) & ((1 << blocks.bits) - 1);
            }
        }
    }
}

void read_samples(const TiffFile& file, const Blocks& blocks, Raster& raster) {
    const auto read = blocks.are_tiles ? LIBTIFF(TIFFReadEncodedTile) : LIBTIFF(TIFFReadEncodedStrip);
    const auto block = std::make_unique_for_overwrite<std::uint8_t[]>(blocks.height * blocks.row_bytes);
    uint32_t number = 0;
    for (std::int64_t channel = 0; channel < raster.channels; channel += blocks.channels) {
        for (std::int64_t top = 0; top < raster.height; top += blocks.height) {
            const std::int64_t rows = blocks.are_tiles ? blocks.height : std::min(blocks.height, raster.height - top);
            for (std::int64_t left = 0; left < raster.width; left += blocks.width) {
                file.check(read(file.get(), number++, block.get(), rows * blocks.row_bytes) == rows * blocks.row_bytes);
                copy_block(block.get(), blocks, {top, left, channel}, raster);
            }
        }
    }
}

/// Makes samples of `bits` into brightnesses of 8 or 16 bits that alpha is no factor of.
void convert_samples(Raster& raster, int bits, bool is_inverted, bool is_premultiplied) {
    if (bits >= 8 && !is_inverted && !is_premultiplied) return;
    const std::int64_t white = raster.is_deep ? 65535 : 255;
    const std::int64_t scale = white / ((1 << bits) - 1);
    std::uint8_t* bytes = raster.bytes.data();
    const auto load = [&](std::int64_t at) {
        return raster.is_deep ? bytes[2 * at] << 8 | bytes[2 * at + 1] : bytes[at];
    };
    const std::int64_t colours = raster.channels < 3 ? 1 : 3;
    for (std::int64_t pixel = 0; pixel < raster.height * raster.width * raster.channels; pixel += raster.channels) {
        const std::int64_t alpha = is_premultiplied ? load(pixel + colours) * scale : white;
        for (std::int64_t at = pixel; at < pixel + raster.channels; ++at) {
            std::int64_t value = load(at) * scale;
            if (at < pixel + colours && alpha > 0) value = std::min((value * white + alpha / 2) / alpha, white);
            if (at < pixel + colours && is_inverted) value = white - value;
            if (raster.is_deep) bytes[2 * at] = value >> 8;
            bytes[raster.is_deep ? 2 * at + 1 : at] = value & 255;
        }
    }
}

std::vector<Colour> read_palette(const TiffFile& file, int bits) {
    const uint16_t* maps[3] = {};
    file.check(LIBTIFF(TIFFGetField)(file.get(), TIFFTAG_COLORMAP, &maps[0], &maps[1], &maps[2]) != 0);
    std::vector<Colour> palette(std::size_t{1} << bits);
    // Some programs write 8 bits where 16 belong.
    const bool is_deep = std::ranges::any_of(
        maps, [&](const uint16_t* map) { return *std::max_element(map, map + palette.size()) > 255; });
    for (std::size_t index = 0; index < palette.size(); ++index) {
        for (int channel = 0; channel < 3; ++channel)
            palette[index][channel] = maps[channel][index] >> (is_deep ? 8 : 0);
    }
    return palette;
}

bool has_premultiplied_alpha(const TiffFile& file) {
    uint16_t count = 0;
    const uint16_t* kinds = nullptr;
    return LIBTIFF(TIFFGetField)(file.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds) != 0 && count > 0 &&
           kinds[0] == EXTRASAMPLE_ASSOCALPHA;
}

void read_as_rgb(const TiffFile& file, Raster& raster) {
    const std::int64_t count = raster.height * raster.width;
    const auto pixels = std::make_unique_for_overwrite<uint32_t[]>(count);
    // Asked for the file's own orientation, it leaves the pixels where they are.
    file.check(LIBTIFF(TIFFReadRGBAImageOriented)(file.get(), raster.width, raster.height, pixels.get(),
                                                  raster.orientation, 1) != 0);
    raster.channels = 3;
    raster.bytes.resize(3 * count);
    for (std::int64_t at = 0; at < 3 * count; ++at) raster.bytes[at] = pixels[at / 3] >> (at % 3 * 8) & 255;
}

void check_samples(const TiffFile& file, int photometric, std::int64_t channels) {
    const int bits = file.tag<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const int format = file.tag<uint16_t>(TIFFTAG_SAMPLEFORMAT);
    if (format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID)
        fail("it is a TIFF file of signed or floating-point samples, which are not read; save them as .npy");
    const bool is_grey = photometric == PHOTOMETRIC_MINISBLACK || photometric == PHOTOMETRIC_MINISWHITE;
    const bool may_have_alpha = is_grey || photometric == PHOTOMETRIC_RGB;
    const int colours = is_grey || photometric == PHOTOMETRIC_PALETTE ? 1
                        : photometric == PHOTOMETRIC_SEPARATED        ? 4
                                                                      : 3;
    const bool has_usual_bits = bits == 1 || bits == 2 || bits == 4 || bits == 8 || (bits == 16 && may_have_alpha);
    if (!has_usual_bits || channels < colours || channels > colours + (may_have_alpha ? 1 : 0)) {
        fail("it is a TIFF file of ", channels, " channels of ", bits, " bits in colour space ", photometric,
             ", which is not read; save them as .npy");
    }
}

}  // namespace

Raster decode_tiff(std::string_view bytes) {
    const TiffFile file(bytes);
    Raster raster{file.tag<uint32_t>(TIFFTAG_IMAGELENGTH), file.tag<uint32_t>(TIFFTAG_IMAGEWIDTH),
                  file.tag<uint16_t>(TIFFTAG_SAMPLESPERPIXEL)};
    raster.orientation = file.tag<uint16_t>(TIFFTAG_ORIENTATION);
    const int photometric = file.tag<uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
    check_samples(file, photometric, raster.channels);
    const Blocks blocks(file, raster);
    const double most_pixels_per_byte = best_ratio(file.tag<uint16_t>(TIFFTAG_COMPRESSION)) * 8 / blocks.bits;
    check_claimed_size(raster.height, raster.width, bytes.size(), most_pixels_per_byte);
    check_claimed_size(blocks.height, blocks.width, bytes.size(), most_pixels_per_byte);

    if (photometric > PHOTOMETRIC_PALETTE) {
        read_as_rgb(file, raster);
        return raster;
    }
    raster.is_deep = blocks.bits == 16;
    read_samples(file, blocks, raster);
    if (photometric == PHOTOMETRIC_PALETTE) {
        raster.palette = read_palette(file, blocks.bits);
    } else {
        const bool is_premultiplied = raster.channels % 2 == 0 && has_premultiplied_alpha(file);
        convert_samples(raster, blocks.bits, photometric == PHOTOMETRIC_MINISWHITE, is_premultiplied);
    }
    return raster;
}

}  // namespace tenon::internal
