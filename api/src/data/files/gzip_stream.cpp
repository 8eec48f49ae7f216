#include "gzip_stream.hpp"

#include <tenon/core/error.hpp>

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <climits>

namespace tenon::internal {
namespace {

void check(int status) {
    if (status == Z_BUF_ERROR) fail("it is truncated: its gzip stream ends early");
    if (status == Z_MEM_ERROR) throw OutOfMemory("there is no memory to unpack it");
    if (status != Z_OK && status != Z_STREAM_END) fail("its gzip stream is damaged");
}

}  // namespace

GzipStream::GzipStream(std::string_view packed) : stream_(std::make_unique<z_stream>()), rest_(packed) {
    constexpr int gzip_format = 16 + MAX_WBITS;
    check(inflateInit2(stream_.get(), gzip_format));
}

GzipStream::GzipStream(const GzipStream& other)
    : stream_(std::make_unique<z_stream>()), rest_(other.rest_), has_ended_(other.has_ended_) {
    check(inflateCopy(stream_.get(), other.stream_.get()));
}

GzipStream::~GzipStream() {
    inflateEnd(stream_.get());
}

std::size_t GzipStream::read(char* target, std::size_t count) {
    std::size_t done = 0;
    while (done < count && !has_ended_) {
        const auto offered = static_cast<uInt>(std::min<std::size_t>(rest_.size(), UINT_MAX));
        const auto room = static_cast<uInt>(std::min<std::size_t>(count - done, UINT_MAX));
        stream_->next_in = reinterpret_cast<const Bytef*>(rest_.data());
        stream_->avail_in = offered;
        stream_->next_out = reinterpret_cast<Bytef*>(target + done);
        stream_->avail_out = room;
        const int status = inflate(stream_.get(), Z_NO_FLUSH);
        check(status);
        rest_.remove_prefix(offered - stream_->avail_in);
        done += room - stream_->avail_out;
        if (status == Z_STREAM_END) start_next_member();
    }
    return done;
}

/// zlib's own `gzread` would drop whatever follows a member and is not another. Only padding may be dropped.
void GzipStream::start_next_member() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of('\0'), rest_.size()));
    has_ended_ = rest_.empty();
    if (has_ended_) return;
    if (!rest_.starts_with(signature)) fail("it goes on for ", rest_.size(), " bytes after its gzip stream");
    check(inflateReset(stream_.get()));
}

std::size_t GzipStream::count_rest(std::size_t most) const {
    GzipStream ahead(*this);
    std::string scratch(std::size_t{1} << 18, '\0');
    std::size_t count = 0;
    while (count < most && !ahead.has_ended_)
        count += ahead.read(scratch.data(), std::min(scratch.size(), most - count));
    return count;
}

}  // namespace tenon::internal
