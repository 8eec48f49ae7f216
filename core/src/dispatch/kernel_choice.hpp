// For a function that chooses between an op and its parts by what the backend offers.
#pragma once

#include <tenon/core/op.hpp>

namespace tenon {

/// Whether a kernel would take this call whole. The first input must be a tensor. Throws as the shape rule does.
bool is_taken_by_kernel(const Op& op, List<ArrayRef> inputs, const Attributes& attributes);

/// Whether `device` has no kernel for `op`, or the user has named a plugin with one for `rival` before any such.
bool is_outranked(const Op& op, const Op& rival, Device device);

/// While it lives, `is_decomposing` is true on this thread.
class DecompositionScope {
public:
    DecompositionScope();
    ~DecompositionScope();
    DecompositionScope(const DecompositionScope&) = delete;
    DecompositionScope& operator=(const DecompositionScope&) = delete;
};

}  // namespace tenon
