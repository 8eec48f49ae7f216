// A file is the length of its header in 8 bytes, the header, and then the tensors' row-major elements, without gaps.
#include <tenon/io/safetensors.hpp>

#include <bit>
#include <cstring>

#include "atomic_file.hpp"
#include "compile/tracer.hpp"
#include "nn/ties.hpp"
#include "nn/type_name.hpp"
#include "safetensors_header.hpp"
#include "weight_readers.hpp"

namespace tenon {
namespace {

static_assert(std::endian::native == std::endian::little, "files are little-endian, and are not converted");

using internal::StoredTensor;

/// The format's name for each type, and NumPy's.
constexpr std::pair<std::string_view, std::string_view> type_names[] = {
    {"F32", "float32"}, {"F64", "float64"}, {"BF16", "bfloat16"}, {"F16", "float16"}, {"I64", "int64"},
    {"I32", "int32"},   {"I16", "int16"},   {"I8", "int8"},       {"U64", "uint64"},  {"U32", "uint32"},
    {"U16", "uint16"},  {"U8", "uint8"},    {"BOOL", "bool"},
};

internal::StoredType type_of(const StoredTensor& tensor) {
    for (const auto& [name, long_name] : type_names) {
        if (name == tensor.dtype) return internal::stored_type(long_name).value();
    }
    fail(tensor.name, " has dtype ", tensor.dtype, ", which Tenon does not read");
}

std::string stored_name_of(DType dtype) {
    for (const auto& [name, long_name] : type_names) {
        if (long_name == traits_of(dtype).long_name) return std::string(name);
    }
    fail("safetensors has no name for ", dtype);
}

/// What a file that is often taken for a safetensors file really is.
std::string_view mistaken_format(std::string_view file) {
    if (file.starts_with("version https://git-lfs")) return "a Git LFS pointer, whose content was never downloaded";
    if (file.starts_with('\x80') && file.ends_with('.')) return "a pickle that torch.save did not write";
    if (file.starts_with("\x93NUMPY")) return "a .npy file, for data::read_npy";
    if (file.size() > 262 && file.substr(257, 5) == "ustar")
        return "a tar archive. If an early PyTorch wrote it, load it in Python and save it again";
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

Tensor read_tensor(const StoredTensor& stored, const internal::FileBytes& source, internal::Memory memory) {
    const internal::StoredType type = type_of(stored);
    if (type.dtype == DType::boolean && !std::ranges::all_of(source.bytes, [](char byte) { return (byte & ~1) == 0; }))
        fail(stored.name, " is BOOL, but holds other bytes than 0 and 1");
    return internal::take_elements(source, type, stored.shape, memory);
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

}  // namespace

TensorFile internal::read_safetensors(const FileBytes& file, Memory memory) {
    const std::string_view text = header_of(file.bytes);
    const FileBytes data = file.part(sizeof(std::uint64_t) + text.size());
    SafetensorsHeader header = parse_safetensors_header(text);
    require_consistent(header.tensors, data.bytes.size());

    TensorFile result{{}, std::move(header.metadata)};
    for (const StoredTensor& stored : header.tensors) {
        const FileBytes elements = data.part(stored.begin, stored.end - stored.begin);
        result.tensors.emplace(stored.name, read_tensor(stored, elements, memory));
    }
    return result;
}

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

}  // namespace tenon
