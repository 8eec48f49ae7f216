#include "head_tiling.hpp"

#include "attention_parameters.hpp"
#include "matmul/tile_parameters.hpp"
#include "planning/geometry.hpp"

namespace tenon::cuda_custom {
namespace {

i64 lines_of(i64 size) {
    return ceil_divide(2 * size, line_bytes);
}

/// For each pass, and for a key and a value of up to 2, 4 and 8 lines together. Registers set the teams and the
/// columns, and shared memory the stages.
constexpr HeadTiling on_hopper[3][3] = {
    {{8, 2, 128, 128, 2}, {8, 2, 64, 64, 2}, {8, 1, 64, 64, 2}},
    {{8, 2, 64, 64, 4}, {12, 1, 64, 64, 3}, {8, 1, 32, 32, 3}},
    {{4, 3, 64, 64, 3}, {8, 1, 64, 64, 4}, {8, 1, 32, 32, 3}},
};

constexpr HeadTiling on_hopper_with_mask[3][3] = {
    {{4, 4, 64, 64, 2}, {4, 2, 64, 64, 2}, {8, 1, 32, 32, 3}},
    {{4, 3, 64, 64, 3}, {4, 2, 64, 64, 2}, {8, 1, 32, 32, 3}},
    {{4, 3, 64, 64, 3}, {4, 2, 64, 32, 2}, {8, 1, 32, 32, 3}},
};

}  // namespace

i64 HeadTiling::row_bytes(i64 size) const {
    return is_on_hopper ? lines_of(size) * line_bytes : 2 * (ceil_divide(size, 16) * 16 + head_padding);
}

HeadTiling tiling_on_hopper(HeadPass pass, i64 key_size, i64 value_size, bool reads_mask) {
    const i64 lines = lines_of(key_size) + lines_of(value_size);
    const int column = lines <= 2 ? 0 : lines <= 4 ? 1 : 2;
    return (reads_mask ? on_hopper_with_mask : on_hopper)[static_cast<int>(pass)][column];
}

HeadTiling tiling_for_warps(HeadPass pass, i64 sizes, bool is_tall) {
    is_tall = is_tall && sizes <= 128;
    const bool is_forward = pass == HeadPass::forward;
    const i64 step = sizes <= (is_forward ? 256 : 192) ? 64 : 32;
    return {.block_warps = 4,
            .resident_blocks = is_tall || sizes > 128 ? 2 : 3,
            .step = step,
            .columns = is_forward ? step : 32,
            .stages = 2,
            .stack = is_tall ? 2 : 1,
            .is_on_hopper = false};
}

}  // namespace tenon::cuda_custom
