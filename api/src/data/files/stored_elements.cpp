#include "stored_elements.hpp"

#include <tenon/ops/create.hpp>

namespace tenon::internal {
namespace {

static_assert(std::endian::native == std::endian::little);

using Kind = StoredType::Kind;

DType dtype_for(StoredType type) {
    switch (type.kind) {
        case Kind::boolean: return DType::boolean;
        case Kind::real: return type.bytes == 2 ? DType::f16 : type.bytes == 4 ? DType::f32 : DType::f64;
        case Kind::signed_integer: return integer_type(8 * type.bytes - 1, true);
        default: return integer_type(8 * type.bytes, false);
    }
}

std::int64_t integer_at(const char* element, StoredType type) {
    std::uint64_t value = 0;
    std::memcpy(&value, element, type.bytes);
    const std::size_t spare_bits = 64 - 8 * type.bytes;
    if (type.kind == Kind::signed_integer) return static_cast<std::int64_t>(value << spare_bits) >> spare_bits;
    if (value > INT64_MAX) fail("it holds the number ", value, ", which is too large for i64");
    return static_cast<std::int64_t>(value);
}

}  // namespace

Tensor read_elements(InputFile& file, StoredType type, const Shape& shape) {
    const DType dtype = dtype_for(type);
    const std::size_t count = Layout::contiguous(dtype, shape)->numel();
    std::string bytes = file.read_exactly(count * type.bytes, "shape " + to_string(shape));
    if (!file.read(1).empty()) fail("it goes on after the ", bytes.size(), " bytes of shape ", shape);

    if (type.is_big_endian && type.bytes > 1) {
        for (auto at = bytes.begin(); at != bytes.end(); at += type.bytes) std::reverse(at, at + type.bytes);
    }
    const bool is_native = type.kind == Kind::real || dtype == DType::u8 ||
                           (type.kind == Kind::signed_integer && type.bytes == size_of(dtype));
    if (is_native) return from_host(bytes.data(), dtype, shape, {.device = Device::cpu()});

    Tensor result = empty(shape, {.dtype = dtype, .device = Device::cpu()});
    void* elements = result.array().own_address();
    for (std::size_t at = 0; at < count; ++at)
        store_element(dtype, elements, static_cast<std::int64_t>(at), integer_at(&bytes[at * type.bytes], type));
    return result;
}

}  // namespace tenon::internal
