// Downloading a model's folder. The hub lists each file with its size and its checksum.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "../printable.hpp"
#include "fetch.hpp"
#include "http.hpp"
#include "text/json_file.hpp"

namespace tenon::tools {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_listing_bytes = 8 << 20;
/// The hub cuts a longer listing into pages.
constexpr std::size_t max_listing_entries = 999;

struct HubFile {
    fs::path path;
    std::size_t bytes;
    /// A large file has the SHA-256 of its content, and a small one Git's name for it.
    bool is_large;
    std::string checksum;

    bool is_at(const fs::path& place) const {
        std::error_code absent;
        if (fs::file_size(place, absent) != bytes) return false;
        if (is_large) return file_digest("SHA256", place) == checksum;
        return file_digest("SHA1", place, text_of("blob ", bytes) + '\0') == checksum;
    }
};

/// Whether a path stays below any folder that it is joined to.
bool is_plain(const std::string& path) {
    return !path.empty() && path == printable(path) && std::ranges::none_of(fs::path(path), [](const fs::path& part) {
        return part.empty() || part == "/" || part == "." || part == "..";
    });
}

std::string url_path(const fs::path& path) {
    std::string result;
    for (const fs::path& part : path) result += "/" + url_segment(part.string());
    return result;
}

std::vector<HubFile> files_in(const text::Json& listing, const fs::path& subfolder) {
    if (listing.size() > max_listing_entries) fail("it lists more than ", max_listing_entries, " files");
    std::vector<HubFile> files;
    for (const text::Json& entry : listing) {
        if (entry.at("type") != "file") continue;
        const std::string path = entry.at("path");
        if (!is_plain(path) || fs::path(path).parent_path() != subfolder)
            fail("it lists a file outside the folder: ", printable(path));
        const bool is_large = entry.contains("lfs");
        const std::string checksum = (is_large ? entry.at("lfs") : entry).at("oid");
        if (checksum.size() != (is_large ? 64 : 40) ||
            checksum.find_first_not_of("0123456789abcdef") != std::string::npos)
            fail("it has no checksum for ", path, ". A gated model needs HF_TOKEN");
        files.push_back({path, entry.at("size"), is_large, checksum});
    }
    return files;
}

std::vector<HubFile> list_files(const HubModel& model, const fs::path& subfolder) {
    const std::string url = model.hub_url + "/api/models" + url_path(model.name) + "/tree/main" + url_path(subfolder);
    return text::reading_json(url, [&] {
        return files_in(text::parse_json(http_get({.url = url, .limit = max_listing_bytes, .token = model.token})),
                        subfolder);
    });
}

std::vector<HubFile> wanted_files(const HubModel& model) {
    std::vector<HubFile> files = list_files(model, "");
    const bool has_weights = std::ranges::any_of(files, [](const HubFile& file) {
        return file.path == "model.safetensors" || file.path == "model.safetensors.index.json";
    });
    std::erase_if(files, [&](const HubFile& file) {
        const std::string name = file.path;
        if (name.starts_with('.') || (has_weights && name.starts_with("consolidated"))) return true;  // a second copy
        constexpr std::string_view extensions[] = {".jinja", ".json", ".md", ".safetensors", ".txt"};
        return std::ranges::count(extensions, file.path.extension().string()) == 0 && !name.starts_with("LICENSE");
    });
    for (const std::string& path : model.included) {
        if (!is_plain(path)) fail("--include takes a path within the model, and not ", printable(path));
        const std::vector<HubFile> siblings = list_files(model, fs::path(path).parent_path());
        const auto found = std::ranges::find(siblings, fs::path(path), &HubFile::path);
        if (found == siblings.end()) fail(model.name, " has no file ", path);
        files.push_back(*found);
    }
    if (files.empty()) fail(model.name, " has no JSON files and no safetensors: name the files with --include");
    return files;
}

/// What has come of a file so far. One process at a time has it.
class PartialFile {
public:
    explicit PartialFile(const fs::path& path) : path_(path) {
        const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666);
        check(descriptor >= 0);
        file_.reset(fdopen(descriptor, "a"));
        check(file_ != nullptr);
        if (flock(descriptor, LOCK_EX | LOCK_NB) != 0) fail("another process is downloading it");
    }

    void append(std::string_view bytes) {
        check(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
    }
    void clear() { check(ftruncate(fileno(file_.get()), 0) == 0); }
    void sync() { check(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0); }

private:
    void check(bool succeeded) const {
        if (!succeeded) fail("cannot write ", path_.string(), ": ", std::strerror(errno));
    }

    fs::path path_;
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

void download(const Request& request, const HubFile& file, const fs::path& target) {
    const fs::path partial_path = text_of(target.string(), ".", file.checksum.substr(0, 8), ".part");
    PartialFile partial(partial_path);
    const auto completes_from = [&](std::size_t offset) {
        const auto append = [&](std::string_view bytes) { partial.append(bytes); };
        if (offset < file.bytes && !http_get(request, offset, append)) return false;
        partial.sync();
        return file.is_at(partial_path);
    };
    if (const std::size_t offset = fs::file_size(partial_path); offset == 0 || !completes_from(offset)) {
        partial.clear();
        if (!completes_from(0)) {
            fs::remove(partial_path);
            fail("its checksum is not ", file.checksum);
        }
    }
    if (fs::exists(target)) {  // which may be the user's own work
        fs::path kept = text_of(target.string(), ".old");
        while (fs::exists(kept)) kept += ".old";
        fs::rename(target, kept);
        std::fprintf(stderr, "%s differed from the hub's, and is now %s\n", target.c_str(), kept.c_str());
    }
    fs::rename(partial_path, target);
}

}  // namespace

void fetch_model(const HubModel& model, const std::string& folder) {
    if (!is_plain(model.name) || std::ranges::count(model.name, '/') != 1)
        fail("a model's name is OWNER/NAME, and not ", printable(model.name));
    HubModel source = model;
    if (source.hub_url.ends_with('/')) source.hub_url.pop_back();
    for (const HubFile& file : wanted_files(source)) {
        const fs::path target = folder / file.path;
        if (file.is_at(target)) continue;
        create_folder(target.parent_path());
        const std::string url = source.hub_url + url_path(model.name) + "/resolve/main" + url_path(file.path);
        named(url, [&] { download({url, file.bytes, file.path, model.token}, file, target); });
    }
}

}  // namespace tenon::tools
