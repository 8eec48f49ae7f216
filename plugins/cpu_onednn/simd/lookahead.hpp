// Matrix products leave the memory idle, so their inner loop asks, a few cache lines at a time, for what comes next.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace tenon::onednn {

/// `rows` runs of `columns` elements, `step` apart.
struct StridedRows {
    const float* first = nullptr;
    std::int64_t columns = 0;
    std::int64_t rows = 1;
    std::int64_t step = 0;
};

class Lookahead {
public:
    /// The work between two calls of `advance`, roughly.
    static constexpr std::int64_t multiply_adds_per_turn = 4096;

    static constexpr int most_blocks = 8;

    /// Spreads the blocks, in order, over that much work.
    Lookahead(std::initializer_list<StridedRows> blocks, std::int64_t multiply_adds)
        : Lookahead(std::span(blocks), multiply_adds) {}

    Lookahead(std::span<const StridedRows> blocks, std::int64_t multiply_adds) {
        std::int64_t lines = 0;
        for (const StridedRows& each : blocks) {
            if (each.rows <= 0 || each.columns <= 0) continue;
            blocks_[count_++] = each;
            lines += each.rows * ((each.columns + line - 1) / line);
        }
        rate_ = std::min(lines * multiply_adds_per_turn / (multiply_adds + 1) + 1, most_lines_per_turn);
    }

    /// Inlined, since a call would make the product save its registers.
    [[gnu::always_inline]] void advance() {
        std::int64_t column = column_;
        for (std::int64_t left = rate_; left > 0 && index_ < count_; --left) {
            StridedRows& now = blocks_[index_];
            __builtin_prefetch(now.first + column, 0, 2);
            column += line;
            if (column < now.columns) continue;
            column = 0;
            now.first += now.step;
            index_ += --now.rows == 0 ? 1 : 0;
        }
        column_ = column;
    }

private:
    static constexpr std::int64_t line = 16;
    /// More would fill the queue of misses, which the product needs too.
    static constexpr std::int64_t most_lines_per_turn = 10;

    StridedRows blocks_[most_blocks];
    int count_ = 0;
    int index_ = 0;
    std::int64_t column_ = 0;
    std::int64_t rate_;
};

}  // namespace tenon::onednn
