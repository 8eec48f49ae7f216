// Image files, and folders of them.
#pragma once

#include <tenon/tensor.hpp>

#include <functional>
#include <utility>

#pragma GCC visibility push(default)
namespace tenon::data {

/// The channels that an image is read with.
enum class ImageMode {
    /// Those of the file: grey, grey and alpha, RGB or RGBA, as u8, or as i32 if it has 16 bits. A file with a
    /// palette gives one channel of indices, which in a mask are the classes.
    unchanged,
    /// One or three of u8, whatever the file has. Alpha is dropped, and 16 bits are rounded to 8.
    gray,
    rgb,
};

/// What becomes of a file's EXIF orientation.
enum class ImageOrientation {
    /// The image is turned and mirrored as viewers show it.
    upright,
    /// It is ignored, for masks and boxes that were drawn on the pixels as they are stored.
    stored,
};

/// Reads a PNG, JPEG, BMP, WebP or TIFF file, whatever its name, into a CPU tensor of shape
/// `[channels, height, width]`. One with several pages or frames is an error.
Tensor read_image(const std::string& path, ImageMode mode = ImageMode::unchanged,
                  ImageOrientation orientation = ImageOrientation::upright);

/// Writes `[height, width]`, or `[channels, height, width]` with 1 to 4 channels, atomically. u8 gives a file of 8
/// bits, and i32 one of 16.
void write_png(const Tensor& image, const std::string& path);

/// Options of ImageFolder.
struct ImageFolderOptions {
    /// If left out it is RGB, and reading an image that needs 16 bits is an error.
    std::optional<ImageMode> mode = {};
    ImageOrientation orientation = ImageOrientation::upright;
    /// Given the path of each file and folder, it says whether to leave that out.
    std::function<bool(const std::string& path)> skip = {};
};

/// A dataset of the images in `root/class/...`, which are read when they are asked for. Classes are numbered in the
/// order of their names. Hidden folders, and files that are no images, are passed over. An image in a format that is
/// not read, one outside the classes' folders, and a link to nothing are errors.
class ImageFolder {
public:
    explicit ImageFolder(const std::string& root, const ImageFolderOptions& options = {});
    ImageFolder(const std::string& root, ImageMode mode) : ImageFolder(root, ImageFolderOptions{.mode = mode}) {}

    std::int64_t size() const { return std::ssize(paths_); }

    /// An image and its label.
    std::pair<Tensor, std::int64_t> operator[](std::int64_t index) const;

    const std::vector<std::string>& classes() const { return classes_; }
    /// One for each sample.
    const std::vector<std::string>& paths() const { return paths_; }
    const std::vector<std::int64_t>& labels() const { return labels_; }

private:
    std::optional<ImageMode> mode_;
    ImageOrientation orientation_;
    std::vector<std::string> classes_;
    std::vector<std::string> paths_;
    std::vector<std::int64_t> labels_;
};

}  // namespace tenon::data
#pragma GCC visibility pop
