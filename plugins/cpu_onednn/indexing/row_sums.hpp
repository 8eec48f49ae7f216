// Adds rows to rows that lie anywhere in memory.
#pragma once

#include <cstdint>

namespace tenon::onednn {

/// `to[0, length) += from[0, length) * factor`, rounded after each of the two.
struct RowTerm {
    float* to;
    const float* from;
    float factor;
};

/// Takes the terms in order, and fetches the coming ones' rows meanwhile.
void add_row_terms(const RowTerm* terms, std::int64_t count, std::int64_t length);

}  // namespace tenon::onednn
