// The instructions of `map` programs, each as a function over dense arrays that lie in the L1 cache.
#pragma once

#include <tenon/plugin/dtype.hpp>

#include <cmath>

namespace tenon::onednn {

/// Computes `count` elements from as many of `a` to `d` as it needs. `result` may be an argument of its element size.
using TileFunction = void (*)(void* result, const void* a, const void* b, const void* c, const void* d,
                              std::int64_t count);

/// Opcodes, beyond the ABI's, for pairs of floating instructions that are done in one step.
enum FusedOpcode {
    multiply_add = 1000,  // a * b + c
    multiply_subtract,    // c - a * b
    select_less,          // a < b ? c : d
    select_less_equal,    // a <= b ? c : d
    select_equal,         // a == b ? c : d
    limit,                // min(max(a, b), c), in f32, with one b and c for all elements
    exponential_of_two,   // pow(2, a), which not every instruction set and type has
};

/// MIN and MAX, which pass a NaN on.
template <class T>
T smaller(T a, T b) {
    return ((a < b) | std::isnan(a)) ? a : b;
}

template <class T>
T larger(T a, T b) {
    return ((a > b) | std::isnan(a)) ? a : b;
}

/// The rows and columns of a tile, and where they lie in the row-major order of the whole map.
struct TilePositions {
    std::int64_t rows = 1;
    std::int64_t columns = 1;
    std::int64_t first = 0;
    std::int64_t row_step = 0;
    std::int64_t column_step = 1;
};

/// The function for an arithmetic, comparing, logical or selecting opcode. Null if it does not take `type`.
TileFunction arithmetic_function(int opcode, DType type);

/// Converts `a`. If one type is a 16-bit float, the other must be f32 or the same.
TileFunction conversion_function(DType to, DType from);

/// Repeats the single element at `a`.
TileFunction fill_function(DType dtype);

/// Writes `2 * count` elements, from `a` and `b` in turns.
TileFunction interleaving_function(DType dtype);

/// INDEX: `a` is a TilePositions.
TileFunction index_function();

/// RANDOM: `a` and `b` are one seed and one counter, and `c` is a TilePositions. It is fast for a column step of 1.
TileFunction random_function(DType dtype);

/// The C library makes an exception of a signalling NaN, which no other op tells from a quiet one.
template <class T>
T real_power(T x, T y) {
    return y == 0 || x == 1 ? 1 : std::pow(x, y);
}

}  // namespace tenon::onednn
