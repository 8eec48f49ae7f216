// The parameters of the kernels around cuSOLVER's routines, for the host and NVRTC alike.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

/// The elements of a matrix that count. The others are read and written as zeros.
enum class Part : u32 { whole, lower, upper };

/// Which index of an element chooses its sign.
enum class SignedBy : u32 { none, row, column };

/// A batch of `count` matrices on their way between two layouts.
struct MatrixMove {
    u64 count;
    Divisor rows;
    Divisor columns;
    MatrixStrides source;
    /// The elements from one staged matrix to the next.
    u64 pitch;
    Part part;
    SignedBy signed_by;
    /// How many signs each matrix has.
    u32 signs;
    /// Whether a staged matrix is divided by its magnitude, or a result multiplied by it.
    u32 scales;
};

}  // namespace tenon::cuda_custom
