// Copies of two-dimensional strided blocks, which is how every kernel brings odd layouts into a dense tile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tenon::onednn {

/// The distances, in elements, from one row of a block to the next and from one column to the next.
struct Steps {
    std::int64_t row = 0;
    std::int64_t column = 1;

    Steps transposed() const { return {column, row}; }
};

/// The source's steps may be 0 or negative. The two blocks are the very same elements or do not overlap.
using CopyBlock = void (*)(void* to, Steps to_steps, const void* from, Steps from_steps, std::int64_t rows,
                           std::int64_t columns);

CopyBlock block_copier(std::size_t element_size);

/// Copies rows of at least 16 bytes, which lie anywhere, to places that are `to_step` bytes apart.
void collect_rows(void* to, std::int64_t to_step, std::span<const void* const> rows, std::int64_t bytes);

/// Writes long rows past the cache, which spares reading them first. The thread must then call `finish_streaming`.
CopyBlock streaming_block_copier(std::size_t element_size);

void finish_streaming();

}  // namespace tenon::onednn
