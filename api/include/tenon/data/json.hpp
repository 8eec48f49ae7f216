// Tensors in ZeNu's JSON form: `{"shape", "stride", "data", "data_type", "ptr_offset"}`.
#pragma once

#include <tenon/tensor.hpp>

#include <map>

#pragma GCC visibility push(default)
namespace tenon::data {

/// Reads an object that maps names to tensors, into CPU tensors. A file that is one tensor gives it an empty name.
std::map<std::string, Tensor> read_json(const std::string& path);

/// Writes tensors from any device, atomically. NaN and the infinities become "nan", "inf" and "-inf".
void write_json(const std::map<std::string, Tensor>& tensors, const std::string& path);

}  // namespace tenon::data
#pragma GCC visibility pop
