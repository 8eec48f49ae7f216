#include <tenon/data/dataset.hpp>
#include <tenon/data/image.hpp>

#include <algorithm>
#include <filesystem>

#include "data/files/input_file.hpp"
#include "formats.hpp"
#include "read_image.hpp"

namespace tenon::data {
namespace {

namespace fs = std::filesystem;

using Skip = decltype(ImageFolderOptions::skip);

constexpr const char* advice = ", or leave it out with the option skip";

bool is_hidden(const fs::path& path) {
    return path.filename().string().starts_with('.') || path.filename() == "__MACOSX";
}

/// What a folder holds, sorted, without the folders that editors and archivers hide there.
std::vector<fs::directory_entry> entries_of(const fs::path& folder, const Skip& skip) {
    std::vector<fs::directory_entry> entries;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
        if (skip && skip(entry.path())) continue;
        if (is_hidden(entry.path()) && !entry.is_regular_file()) continue;
        // It may have been a whole class, on a disk that is not mounted.
        if (entry.is_symlink() && !entry.exists())
            fail("ImageFolder: ", entry.path().string(), " is a link to nothing; mend it", advice);
        entries.push_back(entry);
    }
    std::ranges::sort(entries);
    return entries;
}

/// By the name, or else by the content. The name of a hidden file means nothing: macOS leaves "._1.jpg" beside "1.jpg".
const internal::ImageFormat* format_of(const fs::directory_entry& entry) {
    if (!entry.is_regular_file()) return nullptr;
    const std::string path = entry.path();
    const internal::ImageFormat* by_name = is_hidden(path) ? nullptr : internal::image_format_of_name(path);
    if (by_name != nullptr && by_name->codec != internal::ImageCodec::none) return by_name;
    if (path.ends_with(".gz")) return by_name;  // an archive is not unpacked for a look
    const internal::ImageFormat* by_content =
        internal::image_format_of_content(internal::InputFile(path).read(internal::image_signature_bytes));
    // A camera's raw file has the signature of TIFF.
    return by_content == nullptr || (by_name != nullptr && by_content->codec == internal::ImageCodec::tiff)
               ? by_name
               : by_content;
}

/// Throws if it is an image that cannot be read.
bool is_image(const fs::directory_entry& entry) {
    try {
        const internal::ImageFormat* format = format_of(entry);
        if (format != nullptr) internal::check_is_readable(*format);
        return format != nullptr;
    } catch (const Error& error) {
        fail("ImageFolder: ", entry.path().string(), ": ", error.what(), advice);
    }
}

/// A folder's own images come before those of its subfolders, as in torchvision. A loop of links ends in the system's
/// error.
void collect_images(const fs::path& folder, const Skip& skip, std::vector<std::string>& paths) {
    const std::vector<fs::directory_entry> entries = entries_of(folder, skip);
    for (const fs::directory_entry& entry : entries) {
        if (is_image(entry)) paths.push_back(entry.path());
    }
    for (const fs::directory_entry& entry : entries) {
        if (entry.is_directory()) collect_images(entry.path(), skip, paths);
    }
}

}  // namespace

ImageFolder::ImageFolder(const std::string& root, const ImageFolderOptions& options)
    : mode_(options.mode), orientation_(options.orientation) {
    try {
        const std::vector<fs::directory_entry> entries = entries_of(root, options.skip);
        if (std::ranges::none_of(entries, [](const fs::directory_entry& entry) { return entry.is_directory(); }))
            fail("ImageFolder: ", root, " has no subfolders, of which each class needs one");
        for (const fs::directory_entry& entry : entries) {
            const std::string path = entry.path();
            if (is_image(entry)) fail("ImageFolder: ", path, " is in no class's folder; move it into one", advice);
            if (!entry.is_directory()) continue;
            collect_images(path, options.skip, paths_);
            if (paths_.size() == labels_.size()) fail("ImageFolder: ", path, " holds no image; remove it", advice);
            labels_.resize(paths_.size(), std::ssize(classes_));
            classes_.push_back(entry.path().filename());
        }
    } catch (const fs::filesystem_error& error) {
        fail("ImageFolder: cannot read ", error.path1().empty() ? root : error.path1().string(), ": ",
             error.code().message());
    }
}

std::pair<Tensor, std::int64_t> ImageFolder::operator[](std::int64_t index) const {
    internal::check_index(index, size());
    return {internal::read_image(paths_[index], mode_, orientation_), labels_[index]};
}

}  // namespace tenon::data
