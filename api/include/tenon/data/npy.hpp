// NumPy's .npy and .npz files.
#pragma once

#include <tenon/tensor.hpp>

#include <map>

#pragma GCC visibility push(default)
namespace tenon::data {

/// Reads an array of floats, integers or bools, in any byte and axis order, into a CPU tensor. Integers without a dtype
/// here widen to i32 or i64.
Tensor read_npy(const std::string& path);

/// Reads the arrays that `numpy.savez` or `savez_compressed` wrote, as `read_npy` does: all, or only those in `names`.
std::map<std::string, Tensor> read_npz(const std::string& path, const std::vector<std::string>& names = {});

/// Writes a tensor from any device, atomically. NumPy has no bf16, so that is written as f32.
void write_npy(const Tensor& tensor, const std::string& path);

}  // namespace tenon::data
#pragma GCC visibility pop
