#include "mapped_file.hpp"

#include <tenon/core/error.hpp>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>

namespace tenon::internal {

MappedFile::MappedFile(const std::string& path) {
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // or a pipe would wait for a writer
    if (descriptor < 0) fail("cannot open it: ", std::strerror(errno));
    const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor, [](const int* own) { close(*own); });

    struct stat status = {};
    if (fstat(descriptor, &status) != 0) fail("cannot read it: ", std::strerror(errno));
    if (!S_ISREG(status.st_mode)) fail("cannot read it: it is not a regular file");
    const auto size = static_cast<std::size_t>(status.st_size);
    if (size == 0) return;
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
    if (start == MAP_FAILED) fail("cannot map it into memory: ", std::strerror(errno));
    bytes_ = {static_cast<char*>(start), size};
}

MappedFile::~MappedFile() {
    if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

void MappedFile::release(std::string_view part) const {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const std::size_t start = part.data() - bytes_.data();
    if (part.size() >= page) madvise(&bytes_[start - start % page], part.size(), MADV_DONTNEED);
}

}  // namespace tenon::internal
