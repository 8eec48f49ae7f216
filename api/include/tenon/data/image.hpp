// PNG and JPEG files, and folders of them.
#pragma once

#include <tenon/tensor.hpp>

#include <utility>

#pragma GCC visibility push(default)
namespace tenon::data {

/// The channels that an image is read with.
enum class ImageMode {
    /// Those of the file: grey, grey and alpha, RGB or RGBA, as u8, or as i32 if it has 16 bits. A PNG with a palette
    /// gives one channel of indices, which in a mask are the classes.
    unchanged,
    /// One or three of u8, whatever the file has. Alpha is dropped.
    gray,
    rgb,
};

/// Reads a PNG or JPEG file, whatever its name, into a CPU tensor of shape `[channels, height, width]`.
Tensor read_image(const std::string& path, ImageMode mode = ImageMode::unchanged);

/// Writes `[height, width]`, or `[channels, height, width]` with 1 to 4 channels, atomically. u8 gives a file of 8
/// bits, and i32 one of 16.
void write_png(const Tensor& image, const std::string& path);

/// A dataset of the images in `root/class/...`, which are read when they are asked for. Classes are numbered in the
/// order of their names. Hidden files and folders are passed over, and so is whatever is not `.png`, `.jpg` or `.jpeg`.
class ImageFolder {
public:
    explicit ImageFolder(const std::string& root, ImageMode mode = ImageMode::rgb);

    std::int64_t size() const { return std::ssize(paths_); }

    /// An image and its label.
    std::pair<Tensor, std::int64_t> operator[](std::int64_t index) const;

    const std::vector<std::string>& classes() const { return classes_; }
    /// One for each sample.
    const std::vector<std::string>& paths() const { return paths_; }
    const std::vector<std::int64_t>& labels() const { return labels_; }

private:
    ImageMode mode_;
    std::vector<std::string> classes_;
    std::vector<std::string> paths_;
    std::vector<std::int64_t> labels_;
};

}  // namespace tenon::data
#pragma GCC visibility pop
