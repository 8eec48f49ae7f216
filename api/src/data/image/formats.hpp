// Telling image formats apart, including those that are not read: such a file has to be reported, not passed over.
#pragma once

#include <string_view>

namespace tenon::internal {

enum class ImageCodec { none, png, jpeg, bmp, webp, tiff };

struct ImageFormat {
    std::string_view name;
    ImageCodec codec;
    /// In lower case, each between spaces.
    std::string_view endings;
    /// Null if the format has no signature of its own.
    bool (*matches)(std::string_view start);
};

/// As many bytes as `image_format_of_content` looks at.
inline constexpr std::size_t image_signature_bytes = 132;

/// Null if these first bytes are those of no image.
const ImageFormat* image_format_of_content(std::string_view start);

/// By the ending, in either case and before any ".gz". Null if it is that of no image.
const ImageFormat* image_format_of_name(std::string_view path);

/// Throws unless the format has a codec.
void check_is_readable(const ImageFormat& format);

}  // namespace tenon::internal
