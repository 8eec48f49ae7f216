#include <tenon/data/npy.hpp>

#include <charconv>
#include <utility>

#include "data/files/stored_elements.hpp"
#include "io/atomic_file.hpp"
#include "io/zip_archive.hpp"

namespace tenon::data {
namespace {

using internal::StoredType;

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::string_view ending = ".npy";
constexpr std::size_t longest_header = 65535;
constexpr std::size_t most_axes = 64;

/// The header, a Python literal such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class Header {
public:
    explicit Header(std::string_view text) : rest_(text) {
        expect("{");
        while (!accept("}")) {
            read_entry();
            if (!accept(",") && !rest_.starts_with('}')) reject("',' or '}'");
        }
        if (!type || !is_fortran || !shape) fail("its header lacks 'descr', 'fortran_order' or 'shape'");
    }

    std::optional<StoredType> type;
    std::optional<bool> is_fortran;
    std::optional<Shape> shape;

private:
    [[noreturn]] void reject(std::string_view wanted) const {
        fail("its header is damaged: ", wanted, " should come ", rest_.size(), " bytes before its end");
    }

    bool accept(std::string_view token) {
        rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
        if (!rest_.starts_with(token)) return false;
        rest_.remove_prefix(token.size());
        return true;
    }

    void expect(std::string_view token) {
        if (!accept(token)) reject(token);
    }

    std::string_view quoted() {
        const char* quote = accept("'") ? "'" : accept("\"") ? "\"" : nullptr;
        if (quote == nullptr) reject("a string");
        const std::string_view text = rest_.substr(0, rest_.find(quote));
        rest_.remove_prefix(text.size());
        expect(quote);
        return text;
    }

    void read_entry() {
        const std::string_view key = quoted();
        expect(":");
        if (key == "descr" && !type) {
            if (accept("[")) fail("it holds records with named fields, not plain numbers");
            type = type_named(quoted());
        } else if (key == "fortran_order" && !is_fortran) {
            is_fortran = accept("True");
            if (!*is_fortran) expect("False");
        } else if (key == "shape" && !shape) {
            shape = sizes();
        } else {
            fail("its header has an unknown or repeated key '", key.substr(0, 40), "'");
        }
    }

    Shape sizes() {
        Shape values;
        expect("(");
        while (!accept(")")) {
            std::int64_t size = 0;
            const auto [end, failure] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
            if (failure != std::errc()) reject("a size");
            if (values.size() == most_axes) fail("it has more than ", most_axes, " axes");
            values.push_back(size);
            rest_.remove_prefix(end - rest_.data());
            accept("L");  // as Python 2 wrote it
            if (!accept(",") && !rest_.starts_with(')')) reject("',' or ')'");
        }
        return values;
    }

    static StoredType type_named(std::string_view name) {
        if (name.size() == 3 && std::string_view("<>|=").find(name[0]) != std::string_view::npos) {
            const char* kind = name[1] == 'f' ? "float" : name[1] == 'i' ? "int" : name[1] == 'u' ? "uint" : "";
            const std::string long_name = name.ends_with("b1") ? "bool" : text_of(kind, 8 * (name[2] - '0'));
            if (const auto type = internal::stored_type(long_name, name[0] == '>')) return *type;
        }
        fail("it holds ", name == "|O" ? "pickled Python objects" : text_of("'", name.substr(0, 40), "'"),
             ", but only floats, integers and bools of up to 64 bits are read");
    }

    std::string_view rest_;
};

/// `next` gives so many more bytes of the file.
std::string read_header_text(const std::function<std::string(std::size_t)>& next) {
    const std::string start = next(magic.size() + 2);
    if (start.starts_with("PK")) fail("it is a zip archive, as .npz files are; read_npz reads those");
    if (!start.starts_with(magic)) fail("it is not a .npy file");
    const int version = start[magic.size()] & 255;
    if (version < 1 || version > 3) fail("it has format version ", version, ", but only 1 to 3 are known");
    const std::string length_bytes = next(version == 1 ? 2 : 4);
    std::uint32_t length = 0;
    std::memcpy(&length, length_bytes.data(), length_bytes.size());
    if (length > longest_header) fail("its header claims ", length, " bytes, and the limit is ", longest_header);
    return next(length);
}

/// `read` gives the elements in the order in which they are stored, as a row-major tensor of the shape it is told.
Tensor read_in_order(const Header& header, const std::function<Tensor(const Shape&)>& read) {
    if (!*header.is_fortran) return read(*header.shape);
    Shape reversed;
    Axes axes;
    for (std::size_t axis = header.shape->size(); axis-- > 0;) {
        reversed.push_back((*header.shape)[axis]);
        axes.push_back(static_cast<std::int64_t>(axis));
    }
    return read(reversed).permute(axes).contiguous();
}

Tensor read_member(internal::FileBytes rest) {
    const std::string text = read_header_text([&](std::size_t count) {
        if (count > rest.bytes.size()) fail("it is truncated: its header ends early");
        return std::string(std::exchange(rest.bytes, rest.bytes.substr(count)).substr(0, count));
    });
    const Header header(text);
    return read_in_order(header, [&](const Shape& shape) {
        const std::size_t needed = Layout::contiguous(header.type->dtype, shape)->numel() * header.type->bytes;
        if (needed != rest.bytes.size())
            fail("shape ", *header.shape, " needs ", needed, " bytes, but there are ", rest.bytes.size());
        return internal::take_elements(rest, *header.type, shape);
    });
}

std::string header_of(const Tensor& tensor) {
    const DType dtype = tensor.dtype();
    constexpr const char* letters[] = {"b", "u", "i", "f"};  // by kind
    const std::string kind = text_of(size_of(dtype) == 1 ? "|" : "<", letters[static_cast<int>(traits_of(dtype).kind)]);
    std::string text = text_of("{'descr': '", kind, size_of(dtype), "', 'fortran_order': False, 'shape': (");
    for (const std::int64_t size : tensor.shape()) text += text_of(text.back() == '(' ? "" : ", ", size);
    text += tensor.dim() == 1 ? ",), }" : "), }";
    // The elements start at a multiple of 64 bytes.
    text.append(63 - (magic.size() + 4 + text.size()) % 64, ' ') += '\n';
    const char version_and_length[] = {1, 0, static_cast<char>(text.size()), static_cast<char>(text.size() >> 8)};
    return std::string(magic).append(version_and_length, 4) + text;
}

}  // namespace

Tensor read_npy(const std::string& path) {
    return named(path, [&] {
        internal::InputFile file(path);
        const std::string text =
            read_header_text([&](std::size_t count) { return file.read_exactly(count, "the header"); });
        const Header header(text);
        return read_in_order(header,
                             [&](const Shape& shape) { return internal::read_elements(file, *header.type, shape); });
    });
}

std::map<std::string, Tensor> read_npz(const std::string& path, const std::vector<std::string>& names) {
    const internal::ZipArchive archive = named(path, [&] {
        const internal::FileBytes file = internal::map_file(path);
        if (file.bytes.starts_with(magic)) fail("it is a .npy file; read_npy reads those");
        return internal::ZipArchive(file);
    });
    std::map<std::string, Tensor> arrays;
    for (const std::string& name : names) arrays[name] = Tensor();
    if (names.empty()) {
        for (const auto& [member, place] : archive.members()) {
            if (member.ends_with(ending)) arrays[member.substr(0, member.size() - ending.size())] = Tensor();
        }
        if (arrays.empty() && !archive.members().empty()) fail(path, ": it is a zip archive without .npy files");
    }
    for (auto& entry : arrays) {
        const internal::FileBytes member = named(path, [&] { return archive.read(text_of(entry.first, ending)); });
        entry.second = named(text_of(path, ": ", entry.first), [&] { return read_member(member); });
    }
    return arrays;
}

void write_npy(const Tensor& tensor, const std::string& path) {
    named(path, [&] {
        if (tensor.dim() > most_axes) fail("NumPy allows ", most_axes, " axes, not ", tensor.dim());
        const DType dtype = tensor.dtype() == DType::bf16 ? DType::f32 : tensor.dtype();
        const Tensor host = tensor.detach().to(dtype).contiguous().to(Device::cpu());
        internal::AtomicFile file(path);
        file.write(header_of(host));
        file.write({static_cast<const char*>(host.array().own_address()), host.array().layout().extent_bytes()});
        file.commit();
    });
}

}  // namespace tenon::data
