// A TIFF file in memory, opened with libtiff.
#pragma once

#include <tiffio.h>

#include <memory>
#include <string>
#include <string_view>

#include "io/system_library.hpp"

#define LIBTIFF(function) TENON_SYSTEM_FUNCTION(TENON_TIFF_SONAME, function)

namespace tenon::internal {

/// It stands at the file's one image, past any previews. The bytes must outlive it.
class TiffFile {
public:
    explicit TiffFile(std::string_view bytes);
    TiffFile(const TiffFile&) = delete;
    TiffFile& operator=(const TiffFile&) = delete;

    TIFF* get() const { return tiff_.get(); }

    /// A tag of one number, whose type must be the one that libtiff has for it.
    template <class Number>
    Number tag(std::uint32_t id, Number absent = 0) const {
        LIBTIFF(TIFFGetFieldDefaulted)(get(), id, &absent);
        return absent;
    }

    /// Throws if a call has failed, or libtiff has reported damage.
    void check(bool has_succeeded) const;

private:
    void go_to_image();

    static int on_error(TIFF* tiff, void* self, const char* module, const char* format, va_list arguments);
    static int on_warning(TIFF* tiff, void* self, const char* module, const char* format, va_list arguments);
    static tmsize_t read(thandle_t self, void* target, tmsize_t count);
    static toff_t seek(thandle_t self, toff_t offset, int origin);
    static int map(thandle_t self, void** start, toff_t* size);

    std::string_view bytes_;
    toff_t position_ = 0;
    bool is_decoding_ = false;
    char message_[200] = "";
    std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_;
};

}  // namespace tenon::internal
