// ONNX's numbers for element types.
#pragma once

#include <tenon/onnx.hpp>

namespace tenon::onnx {

struct ElementType {
    const char* name;
    std::optional<DType> dtype = {};
};

// clang-format off
inline constexpr ElementType element_types[] = {
    {"undefined"}, {"float", DType::f32}, {"uint8", DType::u8}, {"int8", DType::i8}, {"uint16", DType::u16},
    {"int16", DType::i16}, {"int32", DType::i32}, {"int64", DType::i64}, {"string"}, {"bool", DType::boolean},
    {"float16", DType::f16}, {"double", DType::f64}, {"uint32", DType::u32}, {"uint64", DType::u64}, {"complex64"},
    {"complex128"}, {"bfloat16", DType::bf16}, {"float8e4m3fn"}, {"float8e4m3fnuz"}, {"float8e5m2"}, {"float8e5m2fnuz"},
    {"uint4"}, {"int4"}, {"float4e2m1"}, {"float8e8m0"}, {"uint2"}, {"int2"}, {"float6e2m3"}, {"float6e3m2"}};
// clang-format on

inline ElementType element_type(std::int64_t number) {
    return number >= 0 && number < std::ssize(element_types) ? element_types[number] : ElementType{"unknown"};
}

template <class... Parts>
[[noreturn]] void lack(const Parts&... parts) {
    throw OnnxUnsupported(text_of("Tenon lacks ", parts...));
}

inline DType dtype_of_number(std::int64_t number) {
    const ElementType type = element_type(number);
    if (!type.dtype) lack("the element type ", type.name);
    return *type.dtype;
}

inline std::int64_t number_of_dtype(DType dtype) {
    return std::ranges::find(element_types, dtype, &ElementType::dtype) - std::begin(element_types);
}

}  // namespace tenon::onnx
