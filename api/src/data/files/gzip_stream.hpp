// Unpacking a gzip file that is in memory.
#pragma once

#include <memory>
#include <string_view>

struct z_stream_s;

namespace tenon::internal {

/// The content of all members of a gzip file, in turn. The packed bytes must outlive it.
class GzipStream {
public:
    static constexpr std::string_view signature = "\x1F\x8B";

    explicit GzipStream(std::string_view packed);
    GzipStream& operator=(const GzipStream&) = delete;
    ~GzipStream();

    /// Gives fewer than `count` bytes only at the end.
    std::size_t read(char* target, std::size_t count);

    /// How many bytes are left, up to `most`. It unpacks them, but keeps none and does not move on.
    std::size_t count_rest(std::size_t most) const;

private:
    GzipStream(const GzipStream& other);

    void start_next_member();

    std::unique_ptr<z_stream_s> stream_;
    std::string_view rest_;
    bool has_ended_ = false;
};

}  // namespace tenon::internal
