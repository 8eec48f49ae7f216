#include <tenon/data/dataset.hpp>
#include <tenon/data/image.hpp>

#include <strings.h>

#include <filesystem>

namespace tenon::data {
namespace {

namespace fs = std::filesystem;

/// What a folder holds, sorted, without what editors and archivers hide there.
std::vector<fs::directory_entry> visible_entries(const fs::path& folder) {
    std::vector<fs::directory_entry> entries;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
        const std::string name = entry.path().filename();
        if (!name.starts_with('.') && name != "__MACOSX") entries.push_back(entry);
    }
    std::sort(entries.begin(), entries.end());
    return entries;
}

bool is_image(const fs::path& path) {
    const std::string ending = path.extension();
    for (const char* known : {".png", ".jpg", ".jpeg"}) {
        if (strcasecmp(ending.c_str(), known) == 0) return true;
    }
    return false;
}

/// A folder's own images come before those of its subfolders, as in torchvision. A loop of links ends in the system's
/// error.
void collect_images(const fs::path& folder, std::vector<std::string>& paths) {
    const std::vector<fs::directory_entry> entries = visible_entries(folder);
    for (const fs::directory_entry& entry : entries) {
        if (!entry.is_directory() && is_image(entry.path())) paths.push_back(entry.path());
    }
    for (const fs::directory_entry& entry : entries) {
        if (entry.is_directory()) collect_images(entry.path(), paths);
    }
}

}  // namespace

ImageFolder::ImageFolder(const std::string& root, ImageMode mode) : mode_(mode) {
    try {
        for (const fs::directory_entry& entry : visible_entries(root)) {
            if (!entry.is_directory()) continue;
            collect_images(entry.path(), paths_);
            if (paths_.size() == labels_.size())
                fail("ImageFolder: ", entry.path().string(), " holds no .png, .jpg or .jpeg file");
            labels_.resize(paths_.size(), std::ssize(classes_));
            classes_.push_back(entry.path().filename());
        }
    } catch (const fs::filesystem_error& error) {
        fail("ImageFolder: cannot read ", error.path1().empty() ? root : error.path1().string(), ": ",
             error.code().message());
    }
    if (classes_.empty()) fail("ImageFolder: ", root, " has no subfolders, of which each class needs one");
}

std::pair<Tensor, std::int64_t> ImageFolder::operator[](std::int64_t index) const {
    internal::check_index(index, size());
    return {read_image(paths_[index], mode_), labels_[index]};
}

}  // namespace tenon::data
