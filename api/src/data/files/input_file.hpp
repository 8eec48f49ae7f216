// Reading a file from its start. Errors do not name it: callers do, with `named`.
#pragma once

#include <cstdio>
#include <functional>
#include <optional>
#include <string>

#include "gzip_stream.hpp"

namespace tenon::internal {

/// A file that is unpacked as it is read, if it is gzipped. Memory is taken only for what the file really holds and
/// the caller accepts, whatever its header claims.
class InputFile {
public:
    explicit InputFile(const std::string& path);

    /// Up to `count` bytes.
    std::string read(std::size_t count);

    /// `what` needs these bytes, as the error will say. Of a gzipped file, they may be 4 GiB at most.
    std::string read_exactly(std::size_t count, const std::string& what);

    /// All that is left, which must not be more than `limit` bytes.
    std::string read_rest(std::size_t limit);

private:
    /// Up to `count` bytes. `check` is told how many there are, if possible before memory is taken for them.
    std::string read_checked(std::size_t count, const std::function<void(std::size_t)>& check);

    /// Reads on until `bytes` holds `count` of them, or the file ends.
    void extend(std::string& bytes, std::size_t count);
    std::size_t read_stored(char* target, std::size_t count);

    std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
    /// Not known of a pipe.
    std::optional<std::size_t> stored_bytes_left_;
    /// What was read to tell whether it is gzipped, and has not been handed out.
    std::string start_;
    std::string packed_;
    std::optional<GzipStream> gzip_;
};

}  // namespace tenon::internal
