// `embedding_bag`. A thread sums `width` columns of one bag, with four rows in flight. The limit is the latency of the
// table's rows.
#include "indices.cuh"
#include "lookup_parameters.hpp"

using Wide = WideOf<Element>;

struct Buffers {
    ErrorRecord* errors;
    const Element* table;
    const i64* indices;
    const i64* offsets;
    /// May be null.
    const Wide* factors;
    Element* result;
};

struct Total {
    Pack<Wide, width> sums;
    Index rows;

    Total operator+(const Total& other) const { return {sums + other.sums, rows + other.rows}; }
};

KERNEL embedding_bag(CONSTANT Buffers buffers, CONSTANT Bags problem) {
    Index bag = thread_position();
    const Index column = take_remainder(bag, problem.packs) * width;
    if (bag >= problem.bags) return;
    const i64 count = i64(problem.indices.count);
    const auto offset = [&](Index at) {
        return at < problem.offsets ? buffers.offsets[at * problem.offset_stride] : count;
    };
    const auto index = [&](Index at) { return buffers.indices[at * problem.index_stride]; };
    const i64 begin = offset(bag), end = offset(bag + 1);
    if (begin < 0 || begin > end || end > count || (bag == 0 && begin != 0))
        return report(buffers.errors, Fault::index, end > count ? end : begin, count);

    bool has_stray = false;
    const Total total = sum_over(Index(begin), 1, Index(end), [&](Index at) {
        const i64 row = index(at);
        const bool counts = is_inside(row, problem.indices) && row != problem.padding_index;
        has_stray |= !is_inside(row, problem.indices);
        const Wide factor = buffers.factors != nullptr ? buffers.factors[at * problem.factor_stride] : 1;
        const auto values = load_as<Wide, width>(buffers.table + (counts ? row : 0) * problem.table.row +
                                                 column * problem.table.column);
        return counts ? Total{make_pack<Wide, width>([&](int lane) { return values[lane] * factor; }), 1} : Total{};
    });
    const Wide divisor = problem.averages != 0 && total.rows > 0 ? Wide(total.rows) : 1;
    store(buffers.result + thread_position() * width,
          make_pack<Element, width>([&](int lane) { return total.sums[lane] / divisor; }));

    // Indices after the last bag must be in range too.
    if (column != 0) return;
#pragma unroll 1
    for (i64 at = has_stray ? begin : end; at < (bag + 1 == problem.bags ? count : end); ++at)
        check(index(at), problem.indices, buffers.errors);
}
