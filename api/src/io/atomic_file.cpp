#include "atomic_file.hpp"

#include <tenon/core/error.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

namespace tenon::internal {
namespace {

void require(bool succeeded) {
    if (!succeeded) fail("cannot write it: ", std::strerror(errno));
}

/// Calls `create` with new names in `folder` until it finds one free, and returns that.
template <class Create>
std::string claim_name(const std::string& folder, Create&& create) {
    for (int attempt = 0;; ++attempt) {
        std::string name = text_of(folder, "/.tenon-", getpid(), "-", attempt, ".part");
        if (create(name.c_str())) return name;
        require(errno == EEXIST);
    }
}

std::string link_to(int descriptor) {
    return text_of("/proc/self/fd/", descriptor);
}

/// Where `path` leads, even if its last link names a file that does not exist yet.
std::filesystem::path follow_links(const std::string& path) {
    namespace fs = std::filesystem;
    try {
        fs::path target = fs::weakly_canonical(fs::absolute(path));
        // A link can lead back to itself through a folder that is missing, which the system does not see as a loop.
        constexpr int most_links = 40;
        for (int links = 0; fs::is_symlink(target); ++links) {
            if (links == most_links) fail("cannot write it: ", std::strerror(ELOOP));
            target = fs::weakly_canonical(target.parent_path() / fs::read_symlink(target));
        }
        return target;
    } catch (const fs::filesystem_error& error) {
        fail("cannot write it: ", error.code().message());
    }
}

void sync_folder(const std::string& folder) {
    const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) return;  // it may be writable without being readable
    const int error = fsync(descriptor) == 0 ? 0 : errno;
    close(descriptor);
    // EINVAL is the answer of a file system that does not sync folders.
    if (error != 0 && error != EINVAL) fail("it was written, but its folder cannot be synced: ", std::strerror(error));
}

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
    if (path_.empty()) fail("cannot write a file whose name is empty");
    try {
        named(path_, [&] { open(); });
    } catch (...) {
        discard();
        throw;
    }
}

AtomicFile::~AtomicFile() {
    discard();
}

void AtomicFile::open() {
    struct stat old = {};
    const bool exists = stat(path_.c_str(), &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) fail("cannot write it: it is not a regular file");
    if (exists) require(access(path_.c_str(), W_OK) == 0);

    const std::filesystem::path target = follow_links(path_);
    target_ = target;
    folder_ = target.parent_path();

    // A file without a name leaves nothing behind if the process is killed. Not every file system has them.
    descriptor_ = ::open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor_ < 0 || access(link_to(descriptor_).c_str(), F_OK) != 0) {
        discard();
        temporary_ = claim_name(folder_, [&](const char* name) {
            descriptor_ = ::open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
            return descriptor_ >= 0;
        });
    }
    if (exists) fchmod(descriptor_, old.st_mode & 0777);  // which fails only where there are no permissions
}

void AtomicFile::discard() {
    if (descriptor_ >= 0) close(descriptor_);
    if (!temporary_.empty()) unlink(temporary_.c_str());
    descriptor_ = -1;
    temporary_.clear();
}

void AtomicFile::write(const void* bytes, std::size_t count) {
    named(path_, [&] {
        for (std::size_t done = 0; done < count;) {
            const ssize_t written = ::write(descriptor_, static_cast<const char*>(bytes) + done, count - done);
            if (written < 0 && errno == EINTR) continue;
            require(written > 0);
            done += written;
        }
    });
}

void AtomicFile::commit() {
    named(path_, [&] {
        require(fsync(descriptor_) == 0);
        if (temporary_.empty()) {
            const std::string source = link_to(descriptor_);
            temporary_ = claim_name(folder_, [&](const char* name) {
                return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
            });
        }
        require(rename(temporary_.c_str(), target_.c_str()) == 0);
        temporary_.clear();
        discard();
        sync_folder(folder_);
    });
}

void write_atomically(const std::string& path, std::string_view bytes) {
    AtomicFile file(path);
    file.write(bytes);
    file.commit();
}

}  // namespace tenon::internal
