// libjpeg reports an error by longjmp, so the functions that it jumps through own nothing.
#include <tenon/core/error.hpp>

#include <csetjmp>
#include <cstdio>

// jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include <jerror.h>

#include "codecs.hpp"

namespace tenon::internal {
namespace {

/// A block of 8 x 8 pixels takes at least one bit.
constexpr double most_pixels_per_byte = 64 * 8;

class Decoder {
public:
    Decoder() {
        jpeg.err = jpeg_std_error(&errors_);
        jpeg.client_data = this;
        errors_.error_exit = on_error;
        errors_.emit_message = on_message;
        run([&] { jpeg_create_decompress(&jpeg); });
    }

    ~Decoder() { jpeg_destroy_decompress(&jpeg); }
    Decoder(const Decoder&) = delete;
    Decoder& operator=(const Decoder&) = delete;

    /// Runs calls of libjpeg, and turns its error into an exception.
    template <class Calls>
    void run(const Calls& calls) {
        if (setjmp(exit_) != 0)
            fail("it is a ", errors_.msg_code == JWRN_JPEG_EOF ? "truncated" : "damaged", " JPEG file: ", message_);
        calls();
    }

    jpeg_decompress_struct jpeg{};

private:
    static void on_error(j_common_ptr common) {
        auto* decoder = static_cast<Decoder*>(common->client_data);
        common->err->format_message(common, decoder->message_);
        std::longjmp(decoder->exit_, 1);
    }

    /// After most warnings libjpeg makes up pixels, so they count as errors. Cameras cause the few that are let pass.
    static void on_message(j_common_ptr common, int level) {
        const int code = common->err->msg_code;
        const bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                                 code == JWRN_NOT_SEQUENTIAL;
        if (level < 0 && !is_harmless) on_error(common);
    }

    jpeg_error_mgr errors_{};
    std::jmp_buf exit_{};
    char message_[JMSG_LENGTH_MAX] = "";
};

/// JPEG files hold inks inverted, so a colour is the product of its ink and black.
void convert_cmyk_to_rgb(Raster& raster) {
    std::vector<std::uint8_t>& bytes = raster.bytes;
    const std::int64_t pixel_count = raster.height * raster.width;
    for (std::int64_t pixel = 0; pixel < pixel_count; ++pixel) {
        const int black = bytes[4 * pixel + 3];
        for (int ink = 0; ink < 3; ++ink) bytes[3 * pixel + ink] = (bytes[4 * pixel + ink] * black + 127) / 255;
    }
    raster.channels = 3;
    bytes.resize(3 * pixel_count);
}

/// XMP data comes in the same kind of marker.
int orientation_of(const jpeg_decompress_struct& jpeg) {
    for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
        const std::string_view content(reinterpret_cast<const char*>(marker->data), marker->data_length);
        if (content.starts_with("Exif")) return exif_orientation(content);
    }
    return 1;
}

}  // namespace

Raster decode_jpeg(std::string_view file) {
    Decoder decoder;
    jpeg_decompress_struct& jpeg = decoder.jpeg;
    decoder.run([&] {
        jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(file.data()), file.size());
        jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
        jpeg_read_header(&jpeg, TRUE);
    });
    if (jpeg.out_color_space == JCS_UNKNOWN) fail("it is a JPEG file of ", jpeg.num_components, " unknown channels");
    check_claimed_size(jpeg.image_height, jpeg.image_width, file.size(), most_pixels_per_byte);
    decoder.run([&] { jpeg_start_decompress(&jpeg); });

    Raster raster{jpeg.output_height, jpeg.output_width, jpeg.output_components};
    raster.orientation = orientation_of(jpeg);
    raster.bytes.resize(raster.height * raster.row_bytes());
    decoder.run([&] {
        while (jpeg.output_scanline < jpeg.output_height) {
            JSAMPROW row = &raster.bytes[jpeg.output_scanline * raster.row_bytes()];
            jpeg_read_scanlines(&jpeg, &row, 1);
        }
        jpeg_finish_decompress(&jpeg);
    });
    if (raster.channels == 4) convert_cmyk_to_rgb(raster);
    return raster;
}

}  // namespace tenon::internal
