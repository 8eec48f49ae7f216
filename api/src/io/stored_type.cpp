#include "stored_type.hpp"

#include <tenon/ops/create.hpp>

#include <algorithm>
#include <bit>
#include <cstring>

namespace tenon::internal {
namespace {

static_assert(std::endian::native == std::endian::little);

using Kind = DTypeTraits::Kind;

/// Whether a tensor holds the very bytes. Not for bools, of which a file may have others than 0 and 1.
bool is_native(StoredType type) {
    return type.kind == traits_of(type.dtype).kind && type.bytes == size_of(type.dtype) && type.kind != Kind::boolean &&
           (!type.is_big_endian || type.bytes == 1);
}

void convert_elements(std::string_view bytes, StoredType type, char* target) {
    const std::size_t spare_bits = 64 - 8 * type.bytes;
    const bool becomes_signed = type.kind == Kind::unsigned_integer && traits_of(type.dtype).kind != type.kind;
    for (std::size_t at = 0; at < bytes.size(); at += type.bytes, target += size_of(type.dtype)) {
        std::uint64_t bits = 0;
        std::memcpy(&bits, &bytes[at], type.bytes);
        if (type.is_big_endian) bits = __builtin_bswap64(bits) >> spare_bits;
        if (type.kind == Kind::signed_integer) bits = static_cast<std::int64_t>(bits << spare_bits) >> spare_bits;
        if (type.kind == Kind::boolean) bits = bits != 0 ? 1 : 0;
        if (becomes_signed && bits > INT64_MAX) fail("it holds the number ", bits, ", which is too large for i64");
        std::memcpy(target, &bits, size_of(type.dtype));
    }
}

}  // namespace

std::optional<StoredType> stored_type(std::string_view long_name, bool is_big_endian) {
    if (const auto dtype = find_dtype([&](const DTypeTraits& each) { return each.long_name == long_name; }))
        return StoredType{*dtype, traits_of(*dtype).kind, size_of(*dtype), is_big_endian};
    const bool is_signed = !long_name.starts_with('u');
    for (const int bits : {8, 16, 32, 64}) {
        if (long_name != text_of(is_signed ? "int" : "uint", bits)) continue;
        return StoredType{integer_type(is_signed ? bits - 1 : bits, is_signed),
                          is_signed ? Kind::signed_integer : Kind::unsigned_integer, bits / std::size_t{8},
                          is_big_endian};
    }
    return std::nullopt;
}

FileBytes map_file(const std::string& path) {
    const auto file = std::make_shared<MappedFile>(path);
    return {{file->bytes().data(), file->bytes().size()}, file};
}

Tensor take_elements(const FileBytes& source, StoredType type, const Shape& shape, Memory memory) {
    const LayoutPtr layout = Layout::contiguous(type.dtype, shape);
    const std::string_view bytes = source.bytes.substr(0, layout->numel() * type.bytes);
    if (is_native(type) && !bytes.empty() && reinterpret_cast<std::uintptr_t>(bytes.data()) % type.bytes == 0) {
        if (source.unpacked.defined()) {
            const Array& whole = source.unpacked.array();
            return Tensor(Array(whole.storage(), layout, bytes.data() - static_cast<char*>(whole.own_address())));
        }
        if (memory == Memory::borrowed)
            return from_blob(const_cast<char*>(bytes.data()), type.dtype, shape, {.owner = source.file});
    }
    Tensor copy = empty(shape, {.dtype = type.dtype, .device = Device::cpu()});
    for (std::size_t at = 0; at < bytes.size(); at += MappedFile::piece_bytes) {
        const std::string_view piece = bytes.substr(at, MappedFile::piece_bytes);
        char* target = static_cast<char*>(copy.array().own_address()) + at / type.bytes * size_of(type.dtype);
        if (is_native(type)) {
            piece.copy(target, piece.size());
        } else {
            convert_elements(piece, type, target);
        }
        if (source.file) source.file->release(piece);
    }
    return copy;
}

}  // namespace tenon::internal
