// MNIST, Fashion-MNIST and CIFAR-10, from the files that `tenon fetch` downloads.
#pragma once

#include <tenon/data/csv.hpp>
#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon::data {

enum class Split { train, test };

/// Images, u8 of shape `[N, channels, height, width]`, and their i64 labels, on the CPU.
struct LabeledImages {
    Tensor images;
    Tensor labels;
};

/// Reads one half of MNIST or Fashion-MNIST from a folder that holds the published files, such as
/// `train-images-idx3-ubyte`, or else `mnist_train.csv` or `fashion-mnist_train.csv`; each with or without `.gz`.
LabeledImages read_mnist(const std::string& folder, Split split);

/// Reads a CSV file in which each row is a label and then the pixels of a square grey image. The options' dtype is
/// not used.
LabeledImages read_mnist_csv(const std::string& path, CsvOptions options = {});

/// Reads one half of CIFAR-10's binary version from `cifar-10-batches-bin`, or from the folder that holds that.
LabeledImages read_cifar10(const std::string& folder, Split split);

/// Reads one of its files, such as `test_batch.bin`.
LabeledImages read_cifar10_batch(const std::string& path);

}  // namespace tenon::data
#pragma GCC visibility pop
