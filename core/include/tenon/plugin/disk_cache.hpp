// Keeping what is slow to work out, such as compiled kernels and timings, in `tenon_host.cache_folder`.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <string_view>

namespace tenon::plugin {

/// The 64-bit FNV-1a hash of `bytes`, as 16 hexadecimal digits.
inline std::string digest(std::string_view bytes) {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
    std::string digits;
    for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[hash >> shift & 15];
    return digits;
}

/// A map from keys to values in a folder that one user's threads and processes may share. Whatever is wrong with the
/// folder or with a file in it shows only as a miss, and so does one that another user could have written.
///
/// A file is named after the digest of its key. It holds the digest of the rest, the whole key, a zero, and the value.
class DiskCache {
public:
    /// An empty path gives a cache that keeps nothing. Beyond `limit` bytes, the least recently used files go.
    explicit DiskCache(std::filesystem::path folder, std::uintmax_t limit = 512 << 20)
        : folder_(std::move(folder)), limit_(limit) {}

    std::optional<std::string> find(std::string_view key) const {
        const std::filesystem::path path = folder_ / digest(key);
        if (!is_own(folder_) || !is_own(path)) return std::nullopt;
        std::error_code error;
        const std::uintmax_t size = std::filesystem::file_size(path, error);  // fails for all but regular files
        const std::size_t value_start = digest_size + key.size() + 1;
        if (error || size < value_start || size > largest_file) return std::nullopt;

        std::string content(size, '\0');
        std::ifstream(path, std::ios::binary).read(content.data(), static_cast<std::streamsize>(size));
        const std::string_view body = std::string_view(content).substr(digest_size);
        if (!content.starts_with(digest(body)) || !body.starts_with(key) || body[key.size()] != '\0')
            return std::nullopt;
        const timespec used[] = {{0, UTIME_NOW}, {0, UTIME_OMIT}};  // many file systems do not note reading
        utimensat(AT_FDCWD, path.c_str(), used, 0);
        return content.substr(value_start);
    }

    void store(std::string_view key, std::string_view value) const {
        if (folder_.empty()) return;
        std::error_code error;
        std::filesystem::create_directories(folder_.parent_path(), error);
        mkdir(folder_.c_str(), S_IRWXU);
        if (!is_own(folder_)) return;
        const std::string body = std::string(key).append(1, '\0').append(value);

        // Readers see the old file or the new one, never part of one, because renaming is atomic.
        const std::filesystem::path path = folder_ / digest(key);
        const std::filesystem::path draft = path.string() + ".draft" + std::to_string(std::random_device()());
        std::ofstream file(draft, std::ios::binary);
        chmod(draft.c_str(), S_IRUSR | S_IWUSR);
        file << digest(body) << body;
        file.close();
        if (file) std::filesystem::rename(draft, path, error);
        if (!file || error) std::filesystem::remove(draft, error);

        // The folder is measured at a process's first store, and again whenever it has added a sixteenth of the limit.
        static std::atomic<std::uintmax_t> added = UINTMAX_MAX / 2;
        if ((added += on_disk(body.size())) < limit_ / 16) return;
        added = 0;
        trim();
    }

private:
    static constexpr std::size_t digest_size = 16;
    static constexpr std::uintmax_t largest_file = 64 << 20;

    static bool is_own(const std::filesystem::path& path) {
        struct stat status = {};
        return stat(path.c_str(), &status) == 0 && status.st_uid == geteuid() &&
               (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
    }

    static std::uintmax_t on_disk(std::uintmax_t bytes) { return (bytes + 4095) / 4096 * 4096; }

    void trim() const {
        std::error_code error, ignored;
        std::multimap<std::time_t, std::pair<std::filesystem::path, std::uintmax_t>, std::greater<>> by_use;
        for (std::filesystem::directory_iterator file(folder_, error), end; !error && file != end;
             file.increment(error)) {
            const std::string stem = file->path().stem();
            const bool is_ours = stem.size() == digest_size && stem.find_first_not_of("0123456789abcdef") == stem.npos;
            if (struct stat status = {}; is_ours && stat(file->path().c_str(), &status) == 0)
                by_use.emplace(status.st_atime, std::pair(file->path(), on_disk(status.st_size)));
        }
        std::uintmax_t total = 0;
        for (const auto& [time, file] : by_use) {
            if ((total += file.second) > limit_ - limit_ / 16) std::filesystem::remove(file.first, ignored);
        }
    }

    std::filesystem::path folder_;
    std::uintmax_t limit_;
};

}  // namespace tenon::plugin
