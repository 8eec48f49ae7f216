#include <tenon/core/error.hpp>

#include <webp/decode.h>
#include <webp/demux.h>

#include <cmath>
#include <memory>

#include "codecs.hpp"
#include "io/system_library.hpp"

// libwebpdemux brings libwebp along.
#define WEBP(function) TENON_SYSTEM_FUNCTION(TENON_WEBPDEMUX_SONAME, function)

namespace tenon::internal {

Raster decode_webp(std::string_view file) {
    const WebPData data{reinterpret_cast<const std::uint8_t*>(file.data()), file.size()};
    const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(
        WEBP(WebPDemuxInternal)(&data, 0, nullptr, WEBP_DEMUX_ABI_VERSION), WEBP(WebPDemuxDelete));
    if (!chunks) fail("it is a truncated or damaged WebP file");
    const auto feature = [&](WebPFormatFeature which) { return WEBP(WebPDemuxGetI)(chunks.get(), which); };
    check_is_one_image(feature(WEBP_FF_FRAME_COUNT), "frames");
    Raster raster{feature(WEBP_FF_CANVAS_HEIGHT), feature(WEBP_FF_CANVAS_WIDTH)};
    // A few bytes hold a plain image of any size.
    check_claimed_size(raster.height, raster.width, file.size(), INFINITY);

    WebPIterator frame{};
    if (WEBP(WebPDemuxGetFrame)(chunks.get(), 1, &frame) == 0 || frame.width != raster.width ||
        frame.height != raster.height)
        fail("it is a WebP animation whose frame does not fill it");
    raster.channels = frame.has_alpha != 0 ? 4 : 3;
    // Into the library's memory, which is touched only as far as the data is sound.
    const auto decode = raster.channels == 4 ? WEBP(WebPDecodeRGBA) : WEBP(WebPDecodeRGB);
    int width = 0;
    int height = 0;
    const std::unique_ptr<std::uint8_t, void (*)(void*)> pixels(
        decode(frame.fragment.bytes, frame.fragment.size, &width, &height), WEBP(WebPFree));
    if (!pixels || width != raster.width || height != raster.height) fail("it is a damaged WebP file");
    raster.bytes.assign(pixels.get(), pixels.get() + raster.height * raster.row_bytes());

    if (WebPChunkIterator exif{}; WEBP(WebPDemuxGetChunk)(chunks.get(), "EXIF", 1, &exif) != 0)
        raster.orientation = exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    return raster;
}

}  // namespace tenon::internal
