// A whole file in memory, read as it is touched.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tenon::internal {

/// A private mapping: writes to it never reach the file, and `release` undoes them.
class MappedFile {
public:
    /// Throws unless `path` is a regular file that can be read. The error does not name it.
    explicit MappedFile(const std::string& path);
    ~MappedFile();
    MappedFile(const MappedFile&) = delete;
    MappedFile& operator=(const MappedFile&) = delete;

    std::span<char> bytes() const { return bytes_; }

    /// How much a reader goes through before it calls `release`.
    static constexpr std::size_t piece_bytes = 16 << 20;

    /// Stops counting a part that has been read as this process's memory. It can still be read again.
    void release(std::string_view part) const;

private:
    std::span<char> bytes_;
};

}  // namespace tenon::internal
