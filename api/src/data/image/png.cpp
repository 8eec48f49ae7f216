// libpng reports an error by longjmp, so the functions that it jumps through own nothing.
#include <tenon/core/error.hpp>

#include <png.h>

#include <cstring>
#include <span>

#include "codecs.hpp"

namespace tenon::internal {
namespace {

constexpr double best_deflate_ratio = 1032;
/// EXIF data, and the header of an animation.
constexpr png_byte kept_chunks[] = "eXIf\0acTL";

class Codec {
public:
    explicit Codec(bool writes) : writes_(writes) {
        png = (writes ? png_create_write_struct : png_create_read_struct)(PNG_LIBPNG_VER_STRING, this, on_error,
                                                                          [](png_structp, const char*) {});
        info = png_create_info_struct(png);
        if (info != nullptr) return;
        release();
        fail("libpng cannot start");
    }

    ~Codec() { release(); }
    Codec(const Codec&) = delete;
    Codec& operator=(const Codec&) = delete;

    /// Runs calls of libpng, and turns its error into an exception.
    template <class Calls>
    void run(const Calls& calls) {
        if (setjmp(png_jmpbuf(png)) != 0) fail(writes_ ? "cannot encode it: " : "it is a damaged PNG file: ", message_);
        calls();
    }

    png_structp png;
    png_infop info;

private:
    static void on_error(png_structp png, const char* message) {
        auto* codec = static_cast<Codec*>(png_get_error_ptr(png));
        std::snprintf(codec->message_, sizeof codec->message_, "%s", message);
        png_longjmp(png, 1);
    }

    void release() { writes_ ? png_destroy_write_struct(&png, &info) : png_destroy_read_struct(&png, &info, nullptr); }

    bool writes_;
    char message_[200] = "";
};

void take_bytes(png_structp png, png_bytep target, std::size_t count) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
    if (count > rest.size()) png_error(png, "it is truncated");
    std::memcpy(target, rest.data(), count);
    rest.remove_prefix(count);
}

void append_bytes(png_structp png, png_bytep bytes, std::size_t count) {
    static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<const char*>(bytes), count);
}

std::vector<Colour> palette_of(const Codec& codec) {
    png_colorp colours = nullptr;
    int count = 0;
    if (png_get_color_type(codec.png, codec.info) == PNG_COLOR_TYPE_PALETTE)
        png_get_PLTE(codec.png, codec.info, &colours, &count);
    std::vector<Colour> palette;
    for (const png_color& colour : std::span(colours, count))
        palette.push_back({colour.red, colour.green, colour.blue});
    return palette;
}

void read_kept_chunks(const Codec& codec, Raster& raster) {
    png_unknown_chunkp chunks = nullptr;
    const int count = png_get_unknown_chunks(codec.png, codec.info, &chunks);
    for (const png_unknown_chunk& chunk : std::span(chunks, count)) {
        if (std::memcmp(chunk.name, "eXIf", 4) == 0) {
            raster.orientation = exif_orientation({reinterpret_cast<const char*>(chunk.data), chunk.size});
        } else if (chunk.size >= 4) {
            check_is_one_image(png_get_uint_32(chunk.data), "frames");
        }
    }
}

}  // namespace

Raster decode_png(std::string_view file) {
    Codec codec(false);
    const png_structp png = codec.png;
    const png_infop info = codec.info;
    std::string_view rest = file;
    codec.run([&] {
        png_set_read_fn(png, &rest, take_bytes);
        // Text and colour profiles are of no use here, and libpng would allocate whatever length they claim.
        png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
        png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, kept_chunks, sizeof kept_chunks / 5);
        png_read_info(png, info);
    });
    Raster raster{png_get_image_height(png, info), png_get_image_width(png, info)};
    const int bits_per_pixel = png_get_bit_depth(png, info) * png_get_channels(png, info);
    check_claimed_size(raster.height, raster.width, file.size(), best_deflate_ratio * 8 / bits_per_pixel);

    int passes = 0;
    codec.run([&] {
        if (png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE) {
            png_set_packing(png);
        } else if (bits_per_pixel < 8) {
            png_set_expand_gray_1_2_4_to_8(png);
        }
        passes = png_set_interlace_handling(png);
        png_read_update_info(png, info);
    });
    raster.channels = png_get_channels(png, info);
    raster.is_deep = png_get_bit_depth(png, info) == 16;
    raster.bytes.resize(raster.height * raster.row_bytes());
    codec.run([&] {
        for (std::int64_t row = 0; row < passes * raster.height; ++row)
            png_read_row(png, &raster.bytes[row % raster.height * raster.row_bytes()], nullptr);
        png_read_end(png, info);
    });
    raster.palette = palette_of(codec);
    read_kept_chunks(codec, raster);
    return raster;
}

std::string encode_png(const Raster& raster) {
    constexpr int colour_types[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                    PNG_COLOR_TYPE_RGB_ALPHA};
    Codec codec(true);
    std::string file;
    codec.run([&] {
        png_set_write_fn(codec.png, &file, append_bytes, [](png_structp) {});
        png_set_IHDR(codec.png, codec.info, raster.width, raster.height, raster.is_deep ? 16 : 8,
                     colour_types[raster.channels - 1], PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
                     PNG_FILTER_TYPE_DEFAULT);
        png_write_info(codec.png, codec.info);
        for (std::int64_t row = 0; row < raster.height; ++row)
            png_write_row(codec.png, &raster.bytes[row * raster.row_bytes()]);
        png_write_end(codec.png, nullptr);
    });
    return file;
}

}  // namespace tenon::internal
