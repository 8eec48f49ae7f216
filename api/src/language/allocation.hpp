// Memory for what every token reads.
#pragma once

#include <tenon/tensor.hpp>

namespace tenon::language {

/// New tensors. On the CPU, small matrices are parts of one block, which is mapped in huge pages, and so is read a
/// fifth faster.
Tensors allocate_together(const std::vector<LayoutPtr>& layouts, Device device);

}  // namespace tenon::language
