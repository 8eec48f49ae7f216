#include "input_file.hpp"

#include <tenon/core/error.hpp>

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace tenon::internal {
namespace {

constexpr std::size_t largest_unpacked = std::size_t{4} << 30;
/// Beyond this, a gzipped file is measured before it is kept, which takes a second pass.
constexpr std::size_t unpacked_on_trust = std::size_t{64} << 20;

}  // namespace

InputFile::InputFile(const std::string& path) : file_(std::fopen(path.c_str(), "rbe"), std::fclose) {
    if (!file_) fail("cannot open it: ", std::strerror(errno));
    struct stat status{};
    if (fstat(fileno(file_.get()), &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0)
        stored_bytes_left_ = status.st_size;
    start_ = read(GzipStream::signature.size());
    if (stored_bytes_left_) *stored_bytes_left_ += start_.size();
    if (start_ != GzipStream::signature) return;
    packed_ = read_rest(largest_unpacked);
    gzip_.emplace(packed_);
}

std::string InputFile::read(std::size_t count) {
    return read_checked(count, [](std::size_t) {});
}

std::string InputFile::read_exactly(std::size_t count, const std::string& what) {
    if (gzip_ && count > largest_unpacked) {
        fail(what, " needs ", count, " bytes, and the limit for a gzipped file is ", largest_unpacked >> 20,
             " MiB; unpack it first");
    }
    return read_checked(count, [&](std::size_t left) {
        if (left < count) fail("it is truncated: ", what, " needs ", count, " bytes, but only ", left, " are left");
    });
}

std::string InputFile::read_rest(std::size_t limit) {
    return read_checked(limit + 1, [&](std::size_t left) {
        if (left > limit) fail(gzip_ ? "unpacked, " : "", "it is larger than the limit of ", limit >> 20, " MiB");
    });
}

std::string InputFile::read_checked(std::size_t count, const std::function<void(std::size_t)>& check) try {
    std::string bytes;
    std::optional<std::size_t> available;
    if (gzip_) {
        extend(bytes, std::min(count, unpacked_on_trust));
        if (bytes.size() == unpacked_on_trust) available = bytes.size() + gzip_->count_rest(count - bytes.size());
    } else if (stored_bytes_left_) {
        available = std::min(count, *stored_bytes_left_);
    }
    if (available) {
        check(*available);
        bytes.reserve(*available);
    }
    extend(bytes, available.value_or(count));
    check(bytes.size());
    return bytes;
} catch (const std::bad_alloc&) {
    throw OutOfMemory("there is not enough memory to read it");
}

void InputFile::extend(std::string& bytes, std::size_t count) {
    constexpr std::size_t chunk = 1 << 16;
    while (bytes.size() < count) {
        const std::size_t start = bytes.size();
        const std::size_t wanted = std::min(chunk, count - start);
        bytes.resize(start + wanted);
        const std::size_t got = gzip_ ? gzip_->read(&bytes[start], wanted) : read_stored(&bytes[start], wanted);
        bytes.resize(start + got);
        if (got < wanted) break;
    }
}

std::size_t InputFile::read_stored(char* target, std::size_t count) {
    std::size_t got = start_.copy(target, count);
    start_.erase(0, got);
    got += std::fread(target + got, 1, count - got, file_.get());
    if (std::ferror(file_.get()) != 0) fail("cannot read it: ", std::strerror(errno));
    if (stored_bytes_left_) *stored_bytes_left_ -= std::min(got, *stored_bytes_left_);
    return got;
}

}  // namespace tenon::internal
