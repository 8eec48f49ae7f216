#include <libexif/exif-data.h>

#include <memory>

#include "codecs.hpp"
#include "io/system_library.hpp"

#define EXIF(function) TENON_SYSTEM_FUNCTION(TENON_EXIF_SONAME, function)

namespace tenon::internal {

int exif_orientation(std::string_view exif) {
    constexpr std::string_view marker("Exif\0\0", 6);
    const std::string block = std::string(exif.starts_with(marker) ? "" : marker).append(exif);
    const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
        EXIF(exif_data_new_from_data)(reinterpret_cast<const unsigned char*>(block.data()), block.size()),
        EXIF(exif_data_unref));
    if (!data) throw std::bad_alloc();
    // The second directory has an orientation too, which is the thumbnail's.
    const ExifEntry* entry = EXIF(exif_content_get_entry)(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    if (entry == nullptr) return 1;
    const ExifByteOrder order = EXIF(exif_data_get_byte_order)(data.get());
    if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) return EXIF(exif_get_short)(entry->data, order);
    if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) return EXIF(exif_get_slong)(entry->data, order);
    return 1;
}

}  // namespace tenon::internal
