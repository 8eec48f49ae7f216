// The IDX format, in which MNIST and Fashion-MNIST come.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon::data {

/// Reads an IDX file, plain or gzipped, into a CPU tensor. Signed bytes and shorts become i32.
Tensor read_idx(const std::string& path);

}  // namespace tenon::data
#pragma GCC visibility pop
