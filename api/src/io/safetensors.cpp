// A file is the length of its header in 8 bytes, the header, and then the tensors' row-major elements, without gaps.
#include <tenon/io/safetensors.hpp>
#include <tenon/ops/create.hpp>

#include <bit>
#include <cstring>

#include "atomic_file.hpp"
#include "compile/tracer.hpp"
#include "mapped_file.hpp"
#include "nn/ties.hpp"
#include "nn/type_name.hpp"
#include "safetensors_header.hpp"

namespace tenon {
namespace {

static_assert(std::endian::native == std::endian::little, "files are little-endian, and are not converted");

using internal::StoredTensor;

/// Copies integers of a type that Tenon lacks, at any alignment, into a wider one.
template <class Stored, class Wide>
void widen(const char* bytes, const Tensor& target) {
    for (Wide& element : target.span<Wide>()) {
        Stored stored;
        std::memcpy(&stored, std::exchange(bytes, bytes + sizeof stored), sizeof stored);
        element = stored;
    }
}

struct StoredType {
    std::string_view name;
    DType dtype;
    std::size_t bytes = size_of(dtype);
    void (*convert)(const char*, const Tensor&) = nullptr;
};

constexpr StoredType stored_types[] = {
    {"F32", DType::f32},
    {"F64", DType::f64},
    {"BF16", DType::bf16},
    {"F16", DType::f16},
    {"I64", DType::i64},
    {"I32", DType::i32},
    {"U8", DType::u8},
    {"BOOL", DType::boolean},
    {"I8", DType::i32, 1, widen<std::int8_t, std::int32_t>},
    {"I16", DType::i32, 2, widen<std::int16_t, std::int32_t>},
    {"U16", DType::i32, 2, widen<std::uint16_t, std::int32_t>},
    {"U32", DType::i64, 4, widen<std::uint32_t, std::int64_t>},
};

const StoredType& type_of(const StoredTensor& tensor) {
    for (const StoredType& type : stored_types) {
        if (type.name == tensor.dtype) return type;
    }
    fail(tensor.name, " has dtype ", tensor.dtype, ", which Tenon does not read");
}

std::string stored_name_of(DType dtype) {
    return std::string(std::ranges::find(stored_types, dtype, &StoredType::dtype)->name);
}

/// What a file that is often taken for a safetensors file really is.
std::string_view mistaken_format(std::string_view file) {
    if (file.starts_with("version https://git-lfs")) return "a Git LFS pointer, whose content was never downloaded";
    if (file.starts_with("PK\x03\x04")) return "a zip archive, as torch.save writes";
    if (file.starts_with("\x1F\x8B\x08")) return "packed with gzip";
    if (file.starts_with("<!") || file.starts_with("<html")) return "a web page";
    return {};
}

std::string_view header_of(std::string_view file) {
    std::uint64_t length = 0;
    if (file.size() < sizeof length) fail("it is truncated: it has ", file.size(), " bytes, too few for a header");
    std::memcpy(&length, file.data(), sizeof length);
    const std::string_view rest = file.substr(sizeof length);
    if (length > std::min(rest.size(), internal::most_header_bytes)) {
        if (const auto format = mistaken_format(file); !format.empty()) fail("it is not safetensors, but ", format);
        if (length > internal::most_header_bytes) {
            fail("it is not safetensors: its header would have ", length, " bytes, and the limit is ",
                 internal::most_header_bytes);
        }
        fail("it is truncated: its header needs ", length, " bytes, but only ", rest.size(), " are left");
    }
    return rest.substr(0, length);
}

void require_size_agrees(const StoredTensor& tensor) {
    // Axes of size 0 count as 1 here, since the strides must not overflow either.
    std::int64_t reach = 16;
    for (const std::int64_t size : tensor.shape) {
        if (__builtin_mul_overflow(reach, std::max<std::int64_t>(size, 1), &reach)) {
            fail(tensor.name, " has shape ", tensor.shape, ", which is too large to address");
        }
    }
    const std::uint64_t needed = tensor.shape.numel() * type_of(tensor).bytes;
    if (needed == tensor.end - tensor.begin) return;
    fail(tensor.name, " is ", tensor.dtype, " ", tensor.shape, " and needs ", needed, " bytes, but is given ",
         tensor.end - tensor.begin);
}

/// Sorts the tensors by their place, and throws unless they fill the data exactly.
void require_consistent(std::vector<StoredTensor>& tensors, std::uint64_t data_bytes) {
    for (const StoredTensor& tensor : tensors) require_size_agrees(tensor);
    std::ranges::sort(tensors, {}, [](const StoredTensor& tensor) { return std::pair(tensor.begin, tensor.end); });
    std::uint64_t end = 0;
    for (const StoredTensor& tensor : tensors) {
        if (tensor.begin != end) {
            fail(tensor.name, " starts at byte ", tensor.begin, " of the data instead of ", end, ", so there is ",
                 tensor.begin < end ? "an overlap" : "a gap");
        }
        end = tensor.end;
    }
    if (end > data_bytes) fail("it is truncated: its tensors need ", end, " bytes, but only ", data_bytes, " are left");
    if (end < data_bytes) fail("it has ", data_bytes - end, " bytes after its last tensor");
}

Tensor read_tensor(const StoredTensor& stored, char* bytes, const std::shared_ptr<internal::MappedFile>& file) {
    const StoredType& type = type_of(stored);
    const std::size_t count = stored.end - stored.begin;
    const auto is_bool = [](char byte) { return byte == 0 || byte == 1; };
    if (type.dtype == DType::boolean && !std::all_of(bytes, bytes + count, is_bool)) {
        fail(stored.name, " is BOOL, but holds other bytes than 0 and 1");
    }
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(bytes) % type.bytes == 0;
    if (is_aligned && type.convert == nullptr && count > 0) {
        return from_blob(bytes, type.dtype, stored.shape, {.owner = file});
    }
    Tensor copy = empty(stored.shape, {.dtype = type.dtype, .device = Device::cpu()});
    type.convert != nullptr ? type.convert(bytes, copy) : copy.array().upload(bytes);
    return copy;
}

/// The widest dtypes come first, so that every tensor is aligned although there are no gaps.
internal::SafetensorsHeader lay_out(const StateDict& tensors, const Metadata& metadata) {
    internal::SafetensorsHeader header{{}, metadata};
    std::uint64_t end = 0;
    for (const std::size_t width : {8, 4, 2, 1}) {
        for (const auto& [name, tensor] : tensors) {
            if (!tensor.defined()) fail(name, " is undefined");
            if (size_of(tensor.dtype()) != width) continue;
            const std::uint64_t begin = std::exchange(end, end + tensor.numel() * width);
            header.tensors.push_back({name, stored_name_of(tensor.dtype()), tensor.shape(), begin, end});
        }
    }
    return header;
}

/// Tensors that still read the file, for a caller that copies them at once.
TensorFile map_tensors(const std::string& path) {
    internal::forbid_while_tracing("loading");
    return named(path, [&] {
        const auto file = std::make_shared<internal::MappedFile>(path);
        const std::string_view text = header_of({file->bytes().data(), file->bytes().size()});
        const std::span<char> data = file->bytes().subspan(sizeof(std::uint64_t) + text.size());
        internal::SafetensorsHeader header = internal::parse_safetensors_header(text);
        require_consistent(header.tensors, data.size());

        TensorFile result{{}, std::move(header.metadata)};
        for (const StoredTensor& stored : header.tensors) {
            result.tensors.emplace(stored.name, read_tensor(stored, data.data() + stored.begin, file));
        }
        return result;
    });
}

}  // namespace

void save(const StateDict& tensors, const std::string& path, const Metadata& metadata) {
    internal::forbid_while_tracing("saving");
    internal::AtomicFile file(path);
    named(path, [&] {
        const internal::SafetensorsHeader header = lay_out(tensors, metadata);
        std::string text = to_json(header);
        text.resize((text.size() + 7) / 8 * 8, ' ');
        const std::uint64_t length = text.size();
        if (length > internal::most_header_bytes) {
            fail("its header would have ", length, " bytes, and the limit is ", internal::most_header_bytes);
        }
        file.write(&length, sizeof length);
        file.write(text);
        for (const StoredTensor& stored : header.tensors) {
            const Tensor host = tensors.at(stored.name).detach().contiguous().cpu();
            if (host.numel() > 0) file.write(host.array().own_address(), stored.end - stored.begin);
        }
    });
    file.commit();
}

void save(const nn::Module& module, const std::string& path, const Metadata& metadata) {
    const StateDict state = internal::without_repeats(module.state_dict());
    if (state.empty())
        fail(path, ": ", internal::type_name(module), " has no tensors to save; does it list them in TENON_MEMBERS?");
    save(state, path, metadata);
}

LoadReport load(nn::Module& module, const std::string& path, const LoadOptions& options) {
    const TensorFile file = map_tensors(path);
    return named(path, [&] { return module.load_state_dict(file.tensors, options); });
}

TensorFile load_tensors(const std::string& path) {
    TensorFile file = map_tensors(path);
    for (auto& [name, tensor] : file.tensors) {
        if (tensor.array().storage()->is_borrowed()) tensor = tensor.clone();
    }
    return file;
}

}  // namespace tenon
