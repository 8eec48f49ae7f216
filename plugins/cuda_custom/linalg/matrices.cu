// What cuSOLVER leaves to do: column-major copies that it may overwrite, NaN for matrices that fail or are not finite,
// and the signs of docs/kernels.md. Its routines take far longer than any of these.
#include "matrix_parameters.hpp"
#include "teams.cuh"

/// Operands hold `Element`, and staged matrices `Work`.
struct Buffers {
    Element* operand;
    Work* staged;
    /// Each of these may be null. A power of two near each matrix's largest element, or NaN if that is not finite.
    f64* magnitudes;
    i32* infos;
    /// [matrix][vector]
    Work* signs;
    /// Where each staged matrix begins, for routines that take a batch.
    Work** addresses;
};

inline bool counts(u64 row, u64 column, Part part) {
    return part == Part::whole || (part == Part::lower ? row >= column : row <= column);
}

inline f64 not_a_number() {
    return __longlong_as_double(0x7ff8000000000000LL);
}

/// A block has one matrix.
KERNEL measure(CONSTANT Buffers buffers, CONSTANT MatrixMove move, CONSTANT Nest<1> batch) {
    const Element* matrix = buffers.operand + batch.locate(blockIdx.x).of[0];
    f64 largest = 0;
#pragma unroll 4
    for (u64 at = threadIdx.x; at < move.rows.value * move.columns.value; at += block_size) {
        u64 row = at;
        const u64 column = take_remainder(row, move.columns);
        const f64 size = fabs(f64(matrix[row * move.source.row + column * move.source.column]));
        if (counts(row, column, move.part)) largest = fmax(largest, size == size ? size : f64(infinity()));
    }
    largest = combine_team(largest, block_size, 0, [](f64 a, f64 b) { return fmax(a, b); });
    if (threadIdx.x == 0)
        buffers.magnitudes[blockIdx.x] = largest == infinity() ? not_a_number()
                                         : largest == 0        ? 1
                                                               : ldexp(1.0, ilogb(largest));
}

/// The identity stands in for a matrix that is not finite, on which an iteration might never end.
KERNEL stage(CONSTANT Buffers buffers, CONSTANT MatrixMove move, CONSTANT Nest<1> batch) {
    u64 matrix = thread_position();
    const u64 row = take_remainder(matrix, move.rows), column = take_remainder(matrix, move.columns);
    if (matrix >= move.count) return;
    const f64 magnitude = buffers.magnitudes != nullptr ? buffers.magnitudes[matrix] : 1;
    const f64 value = buffers.operand[batch.locate(matrix).of[0] + row * move.source.row + column * move.source.column];
    Work* staged = buffers.staged + matrix * move.pitch;
    staged[column * move.rows.value + row] = magnitude != magnitude ? Work(row == column)
                                             : !counts(row, column, move.part)
                                                 ? Work(0)
                                                 : Work(move.scales != 0 ? value / magnitude : value);
    if (row == 0 && column == 0) buffers.addresses[matrix] = staged;
}

KERNEL unstage(CONSTANT Buffers buffers, CONSTANT MatrixMove move) {
    u64 matrix = thread_position();
    const u64 column = take_remainder(matrix, move.columns), row = take_remainder(matrix, move.rows);
    if (matrix >= move.count) return;
    const f64 magnitude = buffers.magnitudes != nullptr ? buffers.magnitudes[matrix] : 1;
    f64 value = buffers.staged[matrix * move.pitch + row * move.source.row + column * move.source.column];
    const u64 vector = move.signed_by == SignedBy::row ? row : column;
    if (move.signed_by != SignedBy::none && vector < move.signs) value *= buffers.signs[matrix * move.signs + vector];
    if (move.scales != 0) value *= magnitude;
    const bool has_failed = magnitude != magnitude || (buffers.infos != nullptr && buffers.infos[matrix] != 0);
    buffers.operand[thread_position()] = Element(has_failed                       ? not_a_number()
                                                 : counts(row, column, move.part) ? value
                                                                                  : 0);
}

KERNEL diagonal_signs(CONSTANT Buffers buffers, CONSTANT MatrixMove move) {
    const u64 matrix = thread_position() / move.signs, at = thread_position() % move.signs;
    if (matrix < move.count)
        buffers.signs[thread_position()] =
            buffers.staged[matrix * move.pitch + at * (move.rows.value + 1)] < 0 ? -1 : 1;
}

/// A thread has one staged column.
KERNEL vector_signs(CONSTANT Buffers buffers, CONSTANT MatrixMove move) {
    const u64 matrix = thread_position() / move.signs, column = thread_position() % move.signs;
    if (matrix >= move.count) return;
    const Work* vector = buffers.staged + matrix * move.pitch + column * move.rows.value;
    f64 largest = 0;
#pragma unroll 4
    for (u64 row = 0; row < move.rows.value; ++row) largest = fmax(largest, fabs(f64(vector[row])));
    u64 first = 0;
    while (fabs(f64(vector[first])) < 0.9 * largest) ++first;
    buffers.signs[thread_position()] = vector[first] < 0 ? -1 : 1;
}

/// Cholesky's routines go on past a pivot that is infinite or NaN. A thread has one matrix.
KERNEL check_pivots(CONSTANT Buffers buffers, CONSTANT MatrixMove move) {
    const u64 matrix = thread_position();
    if (matrix >= move.count) return;
    i32 info = buffers.infos[matrix];
#pragma unroll 4
    for (i32 step = info > 0 ? info - 1 : i32(move.rows.value); step > 0; --step) {
        const Work pivot = buffers.staged[matrix * move.pitch + (step - 1) * (move.rows.value + 1)];
        if (!(pivot > 0 && pivot < infinity())) info = step;
    }
    buffers.infos[matrix] = info;
}

struct DeterminantBuffers {
    const Work* factors;
    const i32* swaps;
    const f64* magnitudes;
    Element* determinant;
    Element* sign;
    Element* logarithm;
};

/// A thread has one matrix, and keeps the product's exponent apart.
KERNEL determinant(CONSTANT DeterminantBuffers buffers, CONSTANT MatrixMove move) {
    const u64 matrix = thread_position(), size = move.rows.value;
    if (matrix >= move.count) return;
    f64 fraction = buffers.magnitudes[matrix] / buffers.magnitudes[matrix];
    i32 exponent = 0;
#pragma unroll 4
    for (u64 step = 0; step < size && fraction != 0; ++step) {
        i32 own = 0, carried = 0;
        const f64 pivot = frexp(f64(buffers.factors[matrix * move.pitch + step * (size + 1)]), &own);
        fraction = frexp(fraction * (buffers.swaps[matrix * size + step] == step + 1 ? pivot : -pivot), &carried);
        exponent += own + carried;
    }
    buffers.determinant[matrix] = Element(fraction == 0 ? 0 : ldexp(fraction, exponent));
    buffers.sign[matrix] = Element(fraction > 0 ? 1 : fraction < 0 ? -1 : fabs(fraction));
    buffers.logarithm[matrix] = Element(log(fabs(fraction)) + exponent * 0.6931471805599453);
}
