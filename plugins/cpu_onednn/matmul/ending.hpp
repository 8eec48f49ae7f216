// What becomes of a product's sums on their way from the registers to memory.
#pragma once

#include <cstdint>

namespace tenon::onednn {

/// What is done to a sum before it is stored. `bias` has an element for each column, and `addend` is laid out as the
/// result is. Either may be null.
struct Ending {
    const float* bias = nullptr;
    const float* addend = nullptr;
    bool relu = false;

    /// For the part of the result that starts at that column, `offset` elements in.
    Ending at(std::int64_t column, std::int64_t offset) const {
        return {bias != nullptr ? bias + column : nullptr, addend != nullptr ? addend + offset : nullptr, relu};
    }
};

/// A tile's place in the result, with the columns from there on. Its sums are added to the old ones if it accumulates.
struct TileTarget {
    float* c;
    std::int64_t c_step;
    std::int64_t columns;
    bool accumulates;
    Ending ending;
};

}  // namespace tenon::onednn
