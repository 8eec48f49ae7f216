// A generated map inside another kernel, which sees the map's elements as rows and columns. An item's lanes are
// neighbouring columns. Besides what item.cuh needs, operand N has OFFSET_N, an expression in `row` and `column`, and
// the STRIDE_N of its lanes. OFFSET_POSITION and STRIDE_POSITION give the row-major position in the same way.
#pragma once

#include "item.cuh"

struct MapBuffers {
    ErrorRecord* errors;
    u64 operands[operand_count];
};

struct Place {
    Index row;
    Index column;
};

/// Loads the inputs for whose operand number `is_due` holds.
template <class Filter>
void read_item(Item& item, const MapBuffers& buffers, Place place, Filter is_due) {
    const Index row = place.row;
    const Index column = place.column / width * width;  // shows the compiler which lanes share a block of random bits
#define READ(number, T, access) \
    if (is_due(number))         \
        item.operand##number = read<T, Access::access>(buffers.operands[number], OFFSET_##number, STRIDE_##number);
    INPUTS(READ)
    item.position = make_pack<u64, width>([&](int lane) { return OFFSET_POSITION + lane * Index(STRIDE_POSITION); });
}

inline void read_item(Item& item, const MapBuffers& buffers, Place place) {
    read_item(item, buffers, place, [](int) { return true; });
}

/// Stores the outputs for whose operand number `is_due` holds.
template <class Filter>
void write_item(const Item& item, const MapBuffers& buffers, Place place, Filter is_due) {
    const Index row = place.row;
    const Index column = place.column;
#define WRITE(number, T, access) \
    if (is_due(number))          \
        write<T, Access::access>(buffers.operands[number], OFFSET_##number, STRIDE_##number, item.operand##number);
    OUTPUTS(WRITE);
}

inline void write_item(const Item& item, const MapBuffers& buffers, Place place) {
    write_item(item, buffers, place, [](int) { return true; });
}
