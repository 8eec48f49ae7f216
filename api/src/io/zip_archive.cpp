#include "zip_archive.hpp"

#include <tenon/ops/create.hpp>

#include <zip.h>
#include <zlib.h>

#include "system_library.hpp"

#define ZIP(function) TENON_SYSTEM_FUNCTION(TENON_ZIP_SONAME, function)

namespace tenon::internal {
namespace {

constexpr std::int64_t most_members = 1 << 20;
/// No deflated stream grows by more.
constexpr std::uint64_t highest_deflate_ratio = 1032;
/// An archive may unpack to the larger of this size and this multiple of its own.
constexpr std::uint64_t unpacked_on_trust = std::uint64_t{4} << 30;
constexpr std::uint64_t ratio_on_trust = 32;

zip_stat_t status_of(zip_t* archive, std::uint64_t index) {
    zip_stat_t status;
    if (ZIP(zip_stat_index)(archive, index, 0, &status) != 0)
        fail("its zip archive is damaged: ", ZIP(zip_strerror)(archive));
    return status;
}

void require_readable(const zip_stat_t& member) {
    const bool is_stored = member.comp_method == ZIP_CM_STORE;
    if (member.encryption_method != ZIP_EM_NONE) fail(member.name, " is encrypted");
    if (!is_stored && member.comp_method != ZIP_CM_DEFLATE)
        fail(member.name, " is packed with method ", member.comp_method, ", but only deflate is read");
    if (is_stored ? member.size != member.comp_size : member.size / highest_deflate_ratio > member.comp_size)
        fail(member.name, " claims ", member.size, " bytes, which its ", member.comp_size, " cannot hold");
}

std::uint32_t checksum_of(const FileBytes& content) {
    uLong checksum = 0;
    for (std::size_t at = 0; at < content.bytes.size(); at += MappedFile::piece_bytes) {
        const std::string_view piece = content.bytes.substr(at, MappedFile::piece_bytes);
        checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
        content.file->release(piece);
    }
    return checksum;
}

}  // namespace

ZipArchive::ZipArchive(FileBytes file) : file_(std::move(file)), archive_(nullptr, ZIP(zip_discard)) {
    const std::uint64_t size = file_.bytes.size();
    zip_error_t error;
    ZIP(zip_error_init)(&error);
    const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> error_owner(&error, ZIP(zip_error_fini));
    source_ = ZIP(zip_source_buffer_create)(file_.bytes.data(), size, 0, &error);
    if (source_ != nullptr) archive_.reset(ZIP(zip_open_from_source)(source_, ZIP_RDONLY, &error));
    if (!archive_) {
        ZIP(zip_source_free)(source_);
        fail("it is a truncated or damaged zip archive: ", ZIP(zip_error_strerror)(&error));
    }

    const std::int64_t count = ZIP(zip_get_num_entries)(archive_.get(), 0);
    if (count > most_members) fail("it has ", count, " members, and the limit is ", most_members);
    const std::uint64_t limit = std::max(unpacked_on_trust, ratio_on_trust * size);
    std::uint64_t packed = 0;
    std::uint64_t unpacked = 0;
    for (std::int64_t index = 0; index < count; ++index) {
        const zip_stat_t member = status_of(archive_.get(), index);
        // Members that overlap would let a few bytes be unpacked again and again.
        if (member.comp_size > size - packed) fail("its members claim more than its ", size, " bytes");
        require_readable(member);
        packed += member.comp_size;
        unpacked += member.size;
        if (unpacked > limit)
            fail("unpacked, it is larger than the limit of ", limit >> 20, " MiB; save it without compression");
        if (std::string_view(member.name).starts_with("__MACOSX/")) continue;
        if (!members_.emplace(member.name, index).second) fail("it has two members named ", member.name);
    }
}

FileBytes ZipArchive::read(const std::string& name) const {
    const auto found = members_.find(name);
    if (found == members_.end()) fail("it has no member named ", name);
    const zip_stat_t member = status_of(archive_.get(), found->second);
    if (member.size == 0) return {};
    const auto open = [&] {
        zip_file_t* stream = ZIP(zip_fopen_index)(archive_.get(), member.index, 0);
        if (stream == nullptr) fail(name, " is damaged: ", ZIP(zip_strerror)(archive_.get()));
        return std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>(stream, ZIP(zip_fclose));
    };
    const auto read_into = [&](zip_file_t* stream, char* target, std::uint64_t count) {
        const std::int64_t got = ZIP(zip_fread)(stream, target, count);
        if (got < 0) fail(name, " is damaged: ", ZIP(zip_file_strerror)(stream));
        return static_cast<std::uint64_t>(got);
    };

    char byte = 0;
    if (member.comp_method == ZIP_CM_STORE && read_into(open().get(), &byte, 1) == 1) {
        // libzip does not say where a member starts, but it has just read the first byte from there.
        const std::uint64_t start = ZIP(zip_source_tell)(source_) - 1;
        if (start < file_.bytes.size() && member.size <= file_.bytes.size() - start && file_.bytes[start] == byte) {
            FileBytes content = file_.part(start, member.size);
            // PyTorch can be told to leave the checksums at 0.
            if (member.crc == 0 || member.crc == checksum_of(content)) return content;
        }
    }

    const Tensor unpacked =
        empty({static_cast<std::int64_t>(member.size)}, {.dtype = DType::u8, .device = Device::cpu()});
    char* bytes = static_cast<char*>(unpacked.array().own_address());
    const auto stream = open();
    std::uint64_t done = 0;
    while (done < member.size) {
        const std::uint64_t got =
            read_into(stream.get(), bytes + done, std::min(member.size - done, MappedFile::piece_bytes));
        if (got == 0) break;
        done += got;
    }
    // At the end libzip compares the checksum.
    if (done < member.size || read_into(stream.get(), &byte, 1) != 0)
        fail(name, " is damaged: it does not have the ", member.size, " bytes that it claims");
    file_.file->release(file_.bytes);
    return {{bytes, member.size}, {}, unpacked};
}

}  // namespace tenon::internal
