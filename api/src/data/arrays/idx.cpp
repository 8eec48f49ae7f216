#include <tenon/data/idx.hpp>

#include "data/files/stored_elements.hpp"

namespace tenon::data {
namespace {

using internal::StoredType;

StoredType element_type(const std::string& magic) {
    using enum StoredType::Kind;
    switch (magic[0] == 0 && magic[1] == 0 ? magic[2] : 0) {
        case 0x08: return {unsigned_integer, 1, true};
        case 0x09: return {signed_integer, 1, true};
        case 0x0B: return {signed_integer, 2, true};
        case 0x0C: return {signed_integer, 4, true};
        case 0x0D: return {real, 4, true};
        case 0x0E: return {real, 8, true};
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
        const StoredType type = element_type(magic);
        Shape shape = Shape::filled(magic[3] & 255, 0);
        const std::string sizes = file.read_exactly(4 * shape.size(), "the shape");
        for (std::size_t at = 0; at < sizes.size(); ++at) shape[at / 4] = shape[at / 4] << 8 | (sizes[at] & 255);
        return internal::read_elements(file, type, shape);
    });
}

}  // namespace tenon::data
