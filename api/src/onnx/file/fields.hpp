// The numbers of the fields of ONNX's messages, and the means to go through them.
#pragma once

#include <tenon/core/error.hpp>

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include <bit>
#include <cstring>
#include <optional>

namespace tenon::onnx {

// clang-format off
namespace model_field { enum { ir_version = 1, producer = 2, graph = 7, opset = 8, function = 25 }; }
namespace opset_field { enum { domain = 1, version = 2 }; }
namespace graph_field { enum { node = 1, name = 2, initializer = 5, input = 11, output = 12, sparse_initializer = 15 }; }
namespace node_field { enum { input = 1, output = 2, name = 3, op = 4, attribute = 5, domain = 7, overload = 8 }; }
namespace attribute_field {
enum { name = 1, real = 2, integer = 3, text = 4, tensor = 5, graph = 6, reals = 7, integers = 8, texts = 9, type = 20,
       reference = 21 };
}
namespace function_field {
enum { name = 1, input = 4, output = 5, node = 7, opset = 9, domain = 10, attribute = 11, overload = 13 };
}
namespace tensor_field {
enum { size = 1, type = 2, f32 = 4, i32 = 5, i64 = 7, name = 8, raw = 9, f64 = 10, u64 = 11, external = 13, location = 14 };
}
namespace entry_field { enum { key = 1, value = 2 }; }
namespace value_field { enum { name = 1, type = 2 }; }
namespace type_field { enum { tensor = 1, element = 1, shape = 2, axis = 1, size = 1, axis_name = 2 }; }
// clang-format on

/// One field of a message. Protozero only asserts that a field is read as what it is, and this checks it.
class Field {
public:
    /// Calls `visit(field)` for each.
    template <class Visit>
    static void for_each(std::string_view message, const Visit& visit) {
        protozero::pbf_reader reader(message.data(), message.size());
        while (reader.length() > 0) visit(Field(reader));
    }

    /// The content of a field that occurs once, or nothing.
    static std::optional<std::string_view> find(std::string_view message, std::uint32_t number) {
        std::optional<std::string_view> found;
        for_each(message, [&](const Field& field) {
            if (field.number() == number) found = field.bytes();
        });
        return found;
    }

    std::uint32_t number() const { return number_; }

    /// As it is encoded, with its number.
    std::string_view whole() const { return whole_; }

    std::string_view bytes() const {
        require(protozero::pbf_wire_type::length_delimited);
        return bytes_;
    }

    std::string text() const { return std::string(bytes()); }

    std::int64_t integer() const {
        require(protozero::pbf_wire_type::varint);
        return static_cast<std::int64_t>(bits_);
    }

    /// Calls `visit` with one number, or with each of a packed list.
    template <class Visit>
    void for_each_integer(const Visit& visit) const {
        if (type_ != protozero::pbf_wire_type::length_delimited) return visit(integer());
        const char* at = bytes_.data();
        const char* const end = at + bytes_.size();
        while (at != end) visit(static_cast<std::int64_t>(checked([&] { return protozero::decode_varint(&at, end); })));
    }

    /// The same for f32 or f64.
    template <class Real, class Visit>
    void for_each_real(const Visit& visit) const {
        using Bits = std::conditional_t<sizeof(Real) == 4, std::uint32_t, std::uint64_t>;
        if (type_ != protozero::pbf_wire_type::length_delimited) {
            require(sizeof(Real) == 4 ? protozero::pbf_wire_type::fixed32 : protozero::pbf_wire_type::fixed64);
            return visit(std::bit_cast<Real>(static_cast<Bits>(bits_)));
        }
        if (bytes_.size() % sizeof(Real) != 0) fail("it is damaged: a list of numbers is cut short");
        for (std::size_t at = 0; at < bytes_.size(); at += sizeof(Real)) {
            Real value = 0;
            std::memcpy(&value, bytes_.data() + at, sizeof value);
            visit(value);
        }
    }

private:
    explicit Field(protozero::pbf_reader& reader) {
        const char* const start = reader.data().data();
        checked([&] {
            reader.next();
            number_ = reader.tag();
            type_ = reader.wire_type();
            if (type_ == protozero::pbf_wire_type::varint) bits_ = reader.get_uint64();
            if (type_ == protozero::pbf_wire_type::fixed32) bits_ = reader.get_fixed32();
            if (type_ == protozero::pbf_wire_type::fixed64) bits_ = reader.get_fixed64();
            if (type_ == protozero::pbf_wire_type::length_delimited) {
                const protozero::data_view view = reader.get_view();
                bytes_ = {view.data(), view.size()};
            }
        });
        whole_ = {start, reader.data().data()};
    }

    template <class Read>
    static std::invoke_result_t<Read> checked(const Read& read) {
        try {
            return read();
        } catch (const protozero::exception&) {
            fail("it is no ONNX file, or is damaged or cut short");
        }
    }

    void require(protozero::pbf_wire_type type) const {
        if (type_ != type) fail("it is no ONNX file, or is damaged: field ", number_, " has the wrong type");
    }

    std::uint32_t number_ = 0;
    protozero::pbf_wire_type type_ = protozero::pbf_wire_type::unknown;
    std::uint64_t bits_ = 0;
    std::string_view bytes_;
    std::string_view whole_;
};

inline void add_bytes(std::string& message, std::uint32_t number, std::string_view bytes) {
    protozero::pbf_writer(message).add_bytes(number, bytes.data(), bytes.size());
}

inline void add_integer(std::string& message, std::uint32_t number, std::int64_t value) {
    protozero::pbf_writer(message).add_int64(number, value);
}

}  // namespace tenon::onnx
