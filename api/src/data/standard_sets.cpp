#include <tenon/data/csv.hpp>
#include <tenon/data/idx.hpp>
#include <tenon/data/standard_sets.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/shape.hpp>

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "data/files/input_file.hpp"
#include "data/files/letter_case.hpp"

namespace tenon::data {
namespace {

/// The first of `names` that is in `folder`, plain or gzipped.
std::optional<std::string> locate(const std::string& folder, std::initializer_list<std::string> names) {
    for (const std::string& name : names) {
        for (const char* ending : {"", ".gz"}) {
            if (std::string path = text_of(folder, "/", name, ending); access(path.c_str(), F_OK) == 0) return path;
        }
    }
    return std::nullopt;
}

LabeledImages read_mnist_idx(const std::string& image_path, const std::string& label_path) {
    const Tensor images = read_idx(image_path);
    const Tensor labels = read_idx(label_path);
    if (images.dim() != 3 || images.dtype() != DType::u8)
        fail(image_path, ": it holds ", images.array().layout(), ", not u8 images");
    if (labels.shape() != Shape(images.size(0)) || is_floating(labels.dtype())) {
        fail(label_path, ": it holds ", labels.array().layout(), ", not a label for each of ", images.size(0),
             " images");
    }
    return {images.unsqueeze(1), labels.to(DType::i64)};
}

/// Takes apart `count` rows of bytes, each a label and an image.
LabeledImages split_rows(const std::uint8_t* rows, std::int64_t count, std::int64_t channels, std::int64_t side) {
    LabeledImages set{empty({count, channels, side, side}, {.dtype = DType::u8, .device = Device::cpu()}),
                      empty(count, {.dtype = DType::i64, .device = Device::cpu()})};
    const std::int64_t pixel_count = channels * side * side;
    std::uint8_t* pixels = set.images.span<std::uint8_t>().data();
    for (std::int64_t& label : set.labels.span<std::int64_t>()) {
        label = *rows++;
        pixels = std::copy_n(rows, pixel_count, pixels);
        rows += pixel_count;
    }
    return set;
}

/// "pixel" for "Pixel12".
std::string without_digits(std::string_view name) {
    std::string rest = internal::folded(name);
    std::erase_if(rest, [](char letter) { return letter >= '0' && letter <= '9'; });
    return rest;
}

/// A file with the label last has the same width, and would give a corner's pixel as each image's class.
void check_label_is_first(const Table& table, bool is_header_given) {
    const std::vector<std::string>& names = table.names;
    for (std::size_t at = 1; at < names.size(); ++at) {
        const std::string kind = without_digits(names[at]);
        const bool follows_pixels = at > 1 && at + 1 == names.size() && kind != without_digits(names[0]) &&
                                    without_digits(names[0]) == without_digits(names[1]);
        if (kind == "label" || kind == "class" || follows_pixels)
            fail("the label must come first, but '", names[at], "' is column ", at + 1,
                 "; set columns to reorder them");
    }
    if (!names.empty() || is_header_given) return;
    const std::int64_t rows = table.values.size(0);
    const auto zeros_in = [&](std::int64_t column) {
        return std::ranges::count(table.values.select(1, column).to_vector<std::uint8_t>(), 0);
    };
    if (rows > 1 && zeros_in(0) == rows && 2 * zeros_in(-1) <= rows) {
        fail("the label must come first, but the first column is all zero and the last is not; set header to false ",
             "if every image is of class 0");
    }
}

}  // namespace

LabeledImages read_mnist(const std::string& folder, Split split) {
    const std::string half = split == Split::train ? "train" : "t10k";
    // Some unpackers turn the last hyphen of the published names into a dot.
    const auto images = locate(folder, {half + "-images-idx3-ubyte", half + "-images.idx3-ubyte"});
    const auto labels = locate(folder, {half + "-labels-idx1-ubyte", half + "-labels.idx1-ubyte"});
    if (images && labels) return read_mnist_idx(*images, *labels);
    const std::string table = split == Split::train ? "mnist_train.csv" : "mnist_test.csv";
    if (const auto path = locate(folder, {table, "fashion-" + table})) return read_mnist_csv(*path);
    fail("read_mnist: there is no ", half, images ? "-labels-idx1-ubyte" : "-images-idx3-ubyte", " and no ", table,
         ", plain or .gz, in ", folder, ". `tenon fetch` downloads the files");
}

LabeledImages read_mnist_csv(const std::string& path, CsvOptions options) {
    options.dtype = DType::u8;
    const Table table = read_csv(path, options);
    const std::int64_t width = table.values.size(1);
    const std::int64_t side = std::llround(std::sqrt(width - 1));
    if (side == 0 || side * side + 1 != width)
        fail(path, ": its ", width, " columns are not a label and a square image, which for 28 x 28 take 785");
    if (options.columns.empty()) named(path, [&] { check_label_is_first(table, options.header.has_value()); });
    return split_rows(table.values.span<const std::uint8_t>().data(), table.values.size(0), 1, side);
}

LabeledImages read_cifar10_batch(const std::string& path) {
    constexpr std::size_t row_bytes = 1 + 3 * 32 * 32;
    return named(path, [&] {
        const std::string bytes = internal::InputFile(path).read_rest(std::size_t{1} << 30);
        if (bytes.empty() || bytes.size() % row_bytes != 0) {
            fail("it is truncated, or not of CIFAR-10's binary version: it has ", bytes.size(),
                 " bytes, and each image takes ", row_bytes);
        }
        for (std::size_t at = 0; at < bytes.size(); at += row_bytes) {
            if ((bytes[at] & 255) > 9) fail("image ", at / row_bytes, " has label ", bytes[at] & 255, ", not 0 to 9");
        }
        return split_rows(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size() / row_bytes, 3, 32);
    });
}

LabeledImages read_cifar10(const std::string& folder, Split split) {
    Tensors images;
    Tensors labels;
    for (int number = 1; number <= (split == Split::train ? 5 : 1); ++number) {
        const std::string name = split == Split::train ? text_of("data_batch_", number, ".bin") : "test_batch.bin";
        const auto path = locate(folder, {name, "cifar-10-batches-bin/" + name});
        if (!path) fail("read_cifar10: there is no ", name, " in ", folder, ". `tenon fetch cifar10` downloads it");
        const LabeledImages batch = read_cifar10_batch(*path);
        images.push_back(batch.images);
        labels.push_back(batch.labels);
    }
    return {cat(images), cat(labels)};
}

}  // namespace tenon::data
