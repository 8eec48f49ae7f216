#include "private_cache.hpp"

#include <sys/stat.h>
#include <unistd.h>
#include <tenon/core/error.hpp>
#include <tenon/core/settings.hpp>

#include <filesystem>
#include <map>
#include <mutex>

#include "log.hpp"

namespace tenon::internal {
namespace {

namespace fs = std::filesystem;

void make_folders(const fs::path& folder) {
    if (folder.has_relative_path()) make_folders(folder.parent_path());
    mkdir(folder.c_str(), S_IRWXU);
}

/// Why the folder, which has no link in its path, cannot be trusted; or nothing.
std::string find_objection(const fs::path& folder) {
    for (fs::path part = folder; part.has_relative_path(); part = part.parent_path()) {
        struct stat status = {};
        if (stat(part.c_str(), &status) != 0) return text_of(part.string(), " cannot be read");
        const bool is_above = part != folder;
        if (status.st_uid != geteuid() && !(is_above && status.st_uid == 0))
            return text_of(part.string(), " belongs to another user");
        // Above it, a group is taken to be the user's own, and a sticky folder lets nobody replace what is ours.
        const mode_t writers = !is_above ? S_IWGRP | S_IWOTH : (status.st_mode & S_ISVTX) != 0 ? 0 : S_IWOTH;
        if ((status.st_mode & writers) != 0) return text_of("others may write to ", part.string());
    }
    return "";
}

std::string checked(const std::string& given) {
    std::error_code error;
    if (given.empty()) return "";
    make_folders(fs::absolute(given, error));
    const fs::path folder = fs::canonical(given, error);
    if (error) return "";
    if (const std::string objection = find_objection(folder); !objection.empty()) {
        log(TENON_LOG_WARNING, text_of("kernels and timings are not kept in ", given, ", because ", objection,
                                       ". Delete it, or set TENON_CACHE_DIR to a folder of your own"));
        return "";
    }
    // A folder that has other uses keeps its mode. What is made inside it is private anyway.
    if (folder.filename() == "tenon" || fs::is_empty(folder, error))
        fs::permissions(folder, fs::perms::owner_all, error);
    return folder;
}

}  // namespace

const char* private_cache_folder() {
    static auto* const mutex = new std::mutex;
    static auto* const folders = new std::map<std::string, std::string>;
    const std::lock_guard lock(*mutex);
    const auto [entry, is_new] = folders->try_emplace(cache_folder());
    if (is_new) entry->second = checked(entry->first);
    return entry->second.c_str();
}

}  // namespace tenon::internal
