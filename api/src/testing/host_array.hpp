// Moving elements with plain loops and raw copies, so that no kernel under test prepares or reads back its own data.
#pragma once

#include <tenon/core/op.hpp>

namespace tenon::differential {

/// The offset of each element, in row-major order.
std::vector<std::int64_t> element_offsets(const Shape& shape, const Strides& strides);

/// Zeros on the CPU, `offset` elements into a storage of their own. No observer sees the allocation.
Array host_array(const LayoutPtr& layout, std::int64_t offset = 0);

/// A row-major array on the CPU that holds `values`, converted.
Array host_array(DType dtype, const Shape& shape, const std::vector<double>& values);

/// The elements of an array on the CPU, in row-major order.
std::vector<double> to_doubles(const Array& array);

/// Copies between arrays of one shape on the CPU. A conversion goes through f64.
void copy_elements(const Array& source, const Array& destination);

/// A row-major copy on the CPU of an array on any device, or of an immediate.
Array packed_copy(const Array& array);

/// Copies on the CPU that keep the strides and the alignment, and share memory where the originals do.
std::vector<Array> download(List<ArrayRef> arrays);

}  // namespace tenon::differential
