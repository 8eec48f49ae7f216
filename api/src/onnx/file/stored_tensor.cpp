#include "stored_tensor.hpp"

#include <tenon/ops/create.hpp>
#include <tenon/ops/math.hpp>

#include <charconv>
#include <filesystem>

#include "element_types.hpp"
#include "fields.hpp"

namespace tenon::onnx {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_axes = 32;

/// Strides have to fit, even where another axis is empty.
std::size_t size_in_bytes(const Shape& shape, DType dtype) {
    auto size = static_cast<std::int64_t>(size_of(dtype));
    for (const std::int64_t length : shape) {
        if (length < 0 || __builtin_mul_overflow(size, std::max<std::int64_t>(length, 1), &size))
            fail("it cannot have the shape ", shape);
    }
    return shape.contains(0) ? 0 : size;
}

/// Elements that are listed as numbers. Narrow ones, and the bits of 16-bit floats, are the low bytes of an integer.
std::string listed_elements(std::string_view message, DType dtype) {
    std::string elements;
    const auto append = [&](auto value) { elements.append(reinterpret_cast<const char*>(&value), size_of(dtype)); };
    const bool is_wide_unsigned = dtype == DType::u32 || dtype == DType::u64;
    const std::uint32_t integers = dtype == DType::i64 ? tensor_field::i64
                                   : is_wide_unsigned  ? tensor_field::u64
                                                       : tensor_field::i32;
    Field::for_each(message, [&](const Field& field) {
        if (dtype == DType::f32) {
            if (field.number() == tensor_field::f32) field.for_each_real<float>(append);
        } else if (dtype == DType::f64) {
            if (field.number() == tensor_field::f64) field.for_each_real<double>(append);
        } else if (field.number() == integers) {
            field.for_each_integer(append);
        }
    });
    return elements;
}

void add_entry(std::map<std::string, std::string>& entries, std::string_view message) {
    std::string key, value;
    Field::for_each(message, [&](const Field& field) {
        if (field.number() == entry_field::key) key = field.text();
        if (field.number() == entry_field::value) value = field.text();
    });
    if (key == "location" || key == "offset" || key == "length") entries[key] = value;
}

std::size_t number_in(const std::map<std::string, std::string>& entries, const char* key, std::size_t otherwise) {
    const auto found = entries.find(key);
    if (found == entries.end()) return otherwise;
    const char* const end = found->second.data() + found->second.size();
    std::size_t number = 0;
    if (std::from_chars(found->second.data(), end, number) != std::from_chars_result{end, std::errc()})
        fail("its external ", key, " is no number");
    return number;
}

/// A hub's cache links the model and its data into one other folder, so the model's real folder counts as its own too.
fs::path real_path_beside(const fs::path& model, const std::string& location) {
    std::error_code error;
    const fs::path relative(location), folder = fs::absolute(model).parent_path();
    const auto is_inside = [](const fs::path& path) {
        return !path.empty() && path.is_relative() && *path.lexically_normal().begin() != "..";
    };
    const bool is_plain = is_inside(relative) && location.find('\0') == std::string::npos;
    const fs::path real = is_plain ? fs::canonical(folder / relative, error) : fs::path();
    if (error) fail("its data should be in ", location, ": ", error.message());
    if (!is_inside(real.lexically_relative(fs::canonical(folder, error))) &&
        !is_inside(real.lexically_relative(fs::canonical(model, error).parent_path())))
        fail("its data is in ", location, ", outside the model's folder");
    return real;
}

}  // namespace

TensorReader::TensorReader(const std::string& path) : path_(path), file_(path) {
    constexpr std::size_t most_bytes = std::size_t{1} << 31;
    if (bytes().size() > most_bytes) fail("it has ", bytes().size(), " bytes, but ONNX allows 2 GiB in one file");
}

std::string_view TensorReader::bytes() const {
    return {file_.bytes().data(), file_.bytes().size()};
}

TensorReader::Source TensorReader::external(const std::map<std::string, std::string>& entries, std::size_t size) {
    if (!entries.contains("location")) fail("it does not say where its data is");
    const std::string& location = entries.at("location");
    const std::string real = real_path_beside(path_, location);
    auto& [file, taken] = others_[real];
    if (!file) file = std::make_unique<internal::MappedFile>(real);
    const std::size_t offset = number_in(entries, "offset", 0), held = file->bytes().size();
    if (number_in(entries, "length", size) != size)
        fail("its external length is not the ", size, " bytes of its shape");
    if (offset > held || size > held - offset) fail(location, " is cut short: it has only ", held, " bytes");
    constexpr std::size_t most_copies = 4;
    taken += size;
    if (taken > most_copies * held) fail("the model reads ", location, " more than ", most_copies, " times over");
    return {file.get(), {file->bytes().data() + offset, size}};
}

StoredTensor TensorReader::read(std::string_view message) {
    StoredTensor tensor;
    Shape shape;
    Source source{nullptr, {}};
    bool is_external = false;
    std::map<std::string, std::string> entries;
    const auto add_axis = [&](std::int64_t size) {
        if (shape.size() == most_axes) fail("a tensor has more than ", most_axes, " axes");
        shape.push_back(size);
    };
    Field::for_each(message, [&](const Field& field) {
        if (field.number() == tensor_field::size) field.for_each_integer(add_axis);
        if (field.number() == tensor_field::type) tensor.element_type = field.integer();
        if (field.number() == tensor_field::name) tensor.name = field.text();
        if (field.number() == tensor_field::raw) source = {&file_, field.bytes()};
        if (field.number() == tensor_field::external) add_entry(entries, field.bytes());
        if (field.number() == tensor_field::location) is_external = field.integer() == 1;
    });
    const std::optional<DType> dtype = element_type(tensor.element_type).dtype;
    if (!dtype) return tensor;

    try {
        const std::size_t size = size_in_bytes(shape, *dtype);
        if (is_external) source = external(entries, size);
        const std::string listed = source.file == nullptr ? listed_elements(message, *dtype) : "";
        const std::string_view elements = source.file == nullptr ? listed : source.bytes;
        if (elements.size() != size) fail("it has ", elements.size(), " bytes, but ", *dtype, shape, " needs ", size);
        const bool is_bool = dtype == DType::boolean;
        tensor.values = from_host(elements.data(), is_bool ? DType::u8 : *dtype, shape, {.device = Device::cpu()});
        if (is_bool) tensor.values = tensor.values != 0;
        if (source.file != nullptr) source.file->release(elements);
    } catch (const OutOfMemory&) {
        throw;
    } catch (const Error& error) {
        fail("tensor '", tensor.name, "': ", error.what());
    }
    return tensor;
}

std::string tensor_header(const std::string& name, const Tensor& values) {
    std::string message;
    for (const std::int64_t size : values.shape()) add_integer(message, tensor_field::size, size);
    add_integer(message, tensor_field::type, number_of_dtype(values.dtype()));
    if (!name.empty()) add_bytes(message, tensor_field::name, name);
    return message;
}

void add_external(std::string& header, const std::string& file, std::size_t offset, std::size_t size) {
    const std::pair<const char*, std::string> entries[] = {
        {"location", file}, {"offset", text_of(offset)}, {"length", text_of(size)}};
    for (const auto& [key, value] : entries) {
        std::string entry;
        add_bytes(entry, entry_field::key, key);
        add_bytes(entry, entry_field::value, value);
        add_bytes(header, tensor_field::external, entry);
    }
    add_integer(header, tensor_field::location, 1);
}

std::string bytes_of(const Tensor& values) {
    const Tensor packed = values.detach().cpu().contiguous();
    std::string bytes(packed.numel() * size_of(packed.dtype()), '\0');
    if (!bytes.empty()) packed.array().storage()->read(packed.array().offset(), bytes.data(), bytes.size());
    return bytes;
}

}  // namespace tenon::onnx
