#include "formats.hpp"

#include <tenon/core/error.hpp>

#include <algorithm>

#include "data/files/letter_case.hpp"

namespace tenon::internal {
namespace {

using namespace std::string_view_literals;
using Start = std::string_view;
using enum ImageCodec;

bool has(Start start, std::size_t offset, std::initializer_list<std::string_view> choices) {
    return start.size() >= offset &&
           std::ranges::any_of(choices, [&](auto each) { return start.substr(offset).starts_with(each); });
}

/// "P6" and then a size or a comment. The kinds that are all text are known by their names only.
bool is_netpbm(Start start) {
    return has(start, 0, {"P4", "P5", "P6", "PF", "Pf"}) && has(start, 2, {"\n", " "}) && start.size() > 3 &&
           (start[3] == '#' || (start[3] >= '1' && start[3] <= '9'));
}

constexpr ImageFormat formats[] = {
    {"PNG", png, " png apng ", [](Start start) { return start.starts_with("\x89PNG"); }},
    {"JPEG", jpeg, " jpg jpeg jpe jfif ", [](Start start) { return start.starts_with("\xFF\xD8"); }},
    // The high bytes of its header's size tell it from text that starts with "BMI".
    {"BMP", bmp, " bmp dib ", [](Start start) { return start.starts_with("BM") && has(start, 15, {"\0\0\0"sv}); }},
    {"WebP", webp, " webp ", [](Start start) { return start.starts_with("RIFF") && has(start, 8, {"WEBP"}); }},
    {"TIFF", tiff, " tif tiff ",
     [](Start start) { return has(start, 0, {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}); }},
    {"GIF", none, " gif ", [](Start start) { return has(start, 0, {"GIF87a", "GIF89a"}); }},
    {"AVIF", none, " avif ", [](Start start) { return has(start, 4, {"ftypavif", "ftypavis"}); }},
    {"HEIC", none, " heic heif hif ",
     [](Start start) { return has(start, 4, {"ftyphei", "ftyphev", "ftypmif1", "ftypmsf1"}); }},
    {"JPEG XL", none, " jxl ",
     [](Start start) { return start.starts_with("\xFF\x0A") || has(start, 4, {"JXL \r\n"}); }},
    {"JPEG 2000", none, " jp2 j2k j2c jpf jpx ",
     [](Start start) { return start.starts_with("\xFF\x4F\xFF\x51") || has(start, 4, {"jP  \r\n"}); }},
    {"Netpbm", none, " ppm pgm pbm pnm pam pfm ", is_netpbm},
    {"OpenEXR", none, " exr ", [](Start start) { return start.starts_with("v/1\x01"); }},
    {"Radiance", none, " hdr ", [](Start start) { return has(start, 0, {"#?RADIANCE", "#?RGBE"}); }},
    {"Photoshop", none, " psd psb ", [](Start start) { return start.starts_with("8BPS\0"sv); }},
    {"QOI", none, " qoi ", [](Start start) { return start.starts_with("qoif\0"sv); }},
    {"DICOM", none, " dcm dicom ", [](Start start) { return has(start, 128, {"DICM"}); }},
    {"NIfTI", none, " nii ", nullptr},
    {"FITS", none, " fits ", nullptr},
    {"TGA", none, " tga ", nullptr},
    {"PCX", none, " pcx ", nullptr},
    {"DDS", none, " dds ", nullptr},
    {"ICO", none, " ico ", nullptr},
    {"SVG", none, " svg svgz ", nullptr},
    {"camera raw", none, " dng cr2 cr3 nef arw orf raf rw2 pef srw ", nullptr},
};

}  // namespace

const ImageFormat* image_format_of_content(std::string_view start) {
    for (const ImageFormat& format : formats) {
        if (format.matches != nullptr && format.matches(start)) return &format;
    }
    return nullptr;
}

const ImageFormat* image_format_of_name(std::string_view path) {
    std::string name = folded(path);
    if (name.ends_with(".gz")) name.resize(name.size() - 3);
    const std::size_t dot = name.find_last_of("./ ");
    if (dot == std::string::npos || name[dot] != '.') return nullptr;
    const std::string ending = " " + name.substr(dot + 1) + " ";
    for (const ImageFormat& format : formats) {
        if (format.endings.find(ending) != std::string_view::npos) return &format;
    }
    return nullptr;
}

void check_is_readable(const ImageFormat& format) {
    if (format.codec == none)
        fail("its format is ", format.name, ", but only PNG, JPEG, BMP, WebP and TIFF are read; convert it");
}

}  // namespace tenon::internal
