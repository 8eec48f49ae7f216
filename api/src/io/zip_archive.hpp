// Reading the members of a zip archive, through libzip.
#pragma once

#include <map>

#include "stored_type.hpp"

struct zip;
struct zip_source;

namespace tenon::internal {

/// Errors do not name the file.
class ZipArchive {
public:
    /// Throws if the sizes that the members claim are impossible or beyond the limits, before any is unpacked.
    explicit ZipArchive(FileBytes file);

    /// Each member's place in the archive, by its name. Without what macOS adds to an archive.
    const std::map<std::string, std::uint64_t>& members() const { return members_; }

    /// A member's content, once its checksum is right. That of a stored one is a part of the file, and not a copy.
    FileBytes read(const std::string& name) const;

private:
    FileBytes file_;
    /// Belongs to the archive.
    zip_source* source_ = nullptr;
    std::unique_ptr<zip, void (*)(zip*)> archive_;
    std::map<std::string, std::uint64_t> members_;
};

}  // namespace tenon::internal
