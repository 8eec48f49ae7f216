#include <tenon/data/idx.hpp>

#include "data/files/stored_elements.hpp"

namespace tenon::data {
namespace {

const char* element_type(const std::string& magic) {
    switch (magic[0] == 0 && magic[1] == 0 ? magic[2] : 0) {
        case 0x08: return "uint8";
        case 0x09: return "int8";
        case 0x0B: return "int16";
        case 0x0C: return "int32";
        case 0x0D: return "float32";
        case 0x0E: return "float64";
        default:
            fail("it is not an IDX file: it starts with the bytes ", magic[0] & 255, " ", magic[1] & 255, " ",
                 magic[2] & 255);
    }
}

}  // namespace

Tensor read_idx(const std::string& path) {
    return named(path, [&] {
        internal::InputFile file(path);
        const std::string magic = file.read_exactly(4, "the header");
        const internal::StoredType type = internal::stored_type(element_type(magic), /*is_big_endian=*/true).value();
        Shape shape = Shape::filled(magic[3] & 255, 0);
        const std::string sizes = file.read_exactly(4 * shape.size(), "the shape");
        for (std::size_t at = 0; at < sizes.size(); ++at) shape[at / 4] = shape[at / 4] << 8 | (sizes[at] & 255);
        return internal::read_elements(file, type, shape);
    });
}

}  // namespace tenon::data
