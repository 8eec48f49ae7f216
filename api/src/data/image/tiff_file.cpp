#include "tiff_file.hpp"

#include <tenon/core/error.hpp>

#include <cstdio>

#include "codecs.hpp"

namespace tenon::internal {

TiffFile::TiffFile(std::string_view bytes) : bytes_(bytes), tiff_(nullptr, LIBTIFF(TIFFClose)) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(LIBTIFF(TIFFOpenOptionsAlloc)(),
                                                                               LIBTIFF(TIFFOpenOptionsFree));
    if (!options) throw std::bad_alloc();
    LIBTIFF(TIFFOpenOptionsSetErrorHandlerExtR)(options.get(), on_error, this);
    LIBTIFF(TIFFOpenOptionsSetWarningHandlerExtR)(options.get(), on_warning, this);
    // libtiff would allocate whatever length a tag claims.
    LIBTIFF(TIFFOpenOptionsSetMaxSingleMemAlloc)(options.get(), (tmsize_t{64} << 20) + 64 * std::ssize(bytes));
    const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
    const auto close = [](thandle_t) { return 0; };
    const auto size = [](thandle_t self) -> toff_t { return static_cast<TiffFile*>(self)->bytes_.size(); };
    const auto unmap = [](thandle_t, void*, toff_t) {};
    tiff_.reset(LIBTIFF(TIFFClientOpenExt)("", "r", this, read, write, seek, close, size, map, unmap, options.get()));
    if (!tiff_) check(false);
    go_to_image();
    message_[0] = '\0';  // about tags that are of no use here
    is_decoding_ = true;
}

void TiffFile::go_to_image() {
    std::int64_t count = 0;
    std::uint64_t offset = 0;
    while (true) {
        if ((tag<std::uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) == 0) {
            count += std::max(tag<std::uint32_t>(TIFFTAG_IMAGEDEPTH), 1U);
            offset = LIBTIFF(TIFFCurrentDirOffset)(get());
        }
        if (LIBTIFF(TIFFLastDirectory)(get()) != 0) break;
        if (LIBTIFF(TIFFReadDirectory)(get()) == 0) check(false);
    }
    if (count == 0) fail("it is a TIFF file with a preview for its only page, as a camera's raw files are; convert it");
    check_is_one_image(count, "pages");
    if (offset != LIBTIFF(TIFFCurrentDirOffset)(get()) && LIBTIFF(TIFFSetSubDirectory)(get(), offset) == 0)
        check(false);
}

void TiffFile::check(bool has_succeeded) const {
    if (has_succeeded && message_[0] == '\0') return;
    fail("it is a truncated, damaged or unusual TIFF file", message_[0] != '\0' ? ": " : "", message_);
}

int TiffFile::on_error(TIFF*, void* self, const char*, const char* format, va_list arguments) {
    auto& file = *static_cast<TiffFile*>(self);
    if (file.message_[0] == '\0') std::vsnprintf(file.message_, sizeof file.message_, format, arguments);
    return 1;  // handled, so that nothing is printed
}

/// After a warning, a codec makes up pixels.
int TiffFile::on_warning(TIFF* tiff, void* self, const char* module, const char* format, va_list arguments) {
    return static_cast<TiffFile*>(self)->is_decoding_ ? on_error(tiff, self, module, format, arguments) : 1;
}

tmsize_t TiffFile::read(thandle_t self, void* target, tmsize_t count) {
    auto& file = *static_cast<TiffFile*>(self);
    if (file.position_ >= file.bytes_.size()) return 0;
    const std::size_t got = file.bytes_.copy(static_cast<char*>(target), count, file.position_);
    file.position_ += got;
    return static_cast<tmsize_t>(got);
}

toff_t TiffFile::seek(thandle_t self, toff_t offset, int origin) {
    auto& file = *static_cast<TiffFile*>(self);
    return file.position_ = offset + (origin == SEEK_CUR   ? file.position_
                                      : origin == SEEK_END ? file.bytes_.size()
                                                           : 0);
}

int TiffFile::map(thandle_t self, void** start, toff_t* size) {
    const std::string_view bytes = static_cast<TiffFile*>(self)->bytes_;
    *start = const_cast<char*>(bytes.data());  // libtiff does not write to what it maps
    *size = bytes.size();
    return 1;
}

}  // namespace tenon::internal
