#include "geometry.hpp"

#include <bit>

namespace tenon::cuda_custom {
namespace {

constexpr i64 warp_size = 32;
constexpr i64 sector_bytes = 32;

// Loads per thread. With fewer than the first, combining a team's results outweighs the loads. Up to the second, a line
// is done sooner than a second launch would start. The third bounds the chain of roundings in a sum.
constexpr i64 fewest_loads = 8;
constexpr i64 unsplit_loads = 32;
constexpr i64 most_loads = 256;

i64 power_of_two_above(i64 number) {
    return static_cast<i64>(std::bit_ceil(static_cast<u64>(number)));
}

/// The elements that a thread holds from pass to pass. Only to stay within a warp does it take up to twice as many.
constexpr i64 held_elements = 16;

i64 team_along(const LineWork& work, i64 teams, i64 loads, const Gpu& gpu) {
    const i64 own_loads = work.has_passes ? std::min(held_elements / work.along, fewest_loads) : fewest_loads;
    i64 size = std::min(power_of_two_above(ceil_divide(loads, own_loads)), warp_size);
    while (work.has_passes && size < block_size && work.length > size * 2 * held_elements) size *= 2;
    while (size < block_size && size < loads && (teams * size < gpu.threads() / 2 || loads > size * most_loads))
        size *= 2;
    return size;
}

i64 team_across(i64 teams, i64 loads, i64 load_bytes, const Gpu& gpu) {
    i64 size = block_size / std::min<i64>(power_of_two_above(teams), block_size);
    while (size < block_size / warp_size && loads > size * fewest_loads && teams * size < gpu.threads()) size *= 2;

    // Few blocks: narrow them, down to one sector of each row, if that saves splitting the lines.
    const i64 largest = block_size / std::max<i64>(sector_bytes / load_bytes, 1);
    if (loads > largest * unsplit_loads) return size;
    while (size < largest && loads > size * fewest_loads / 2 && teams * size < gpu.threads() / 4) size *= 2;
    return size;
}

}  // namespace

Divisor make_divisor(i64 value) {
    const auto divisor = static_cast<u64>(value);
    const auto shift = static_cast<u32>(std::bit_width(divisor - 1));
    const auto fraction = static_cast<u64>((static_cast<__uint128_t>((u64{1} << shift) - divisor) << 64) / divisor);
    return {divisor, fraction + 1, static_cast<u32>((fraction >> 32) + 1), shift};
}

bool needs_wide_index(std::span<const TensorInfo> tensors) {
    return std::any_of(tensors.begin(), tensors.end(), [](const TensorInfo& tensor) {
        return std::max(tensor.numel(), tensor.extent()) >= i64{1} << 31;
    });
}

Source Addressing::source(const char* file) const {
    return Source(file).type("Index", is_wide_ ? "u64" : "u32").constant("max_rank", max_rank_);
}

Words Addressing::nest(const Loop& loop, const Dims& origin) const {
    Words words(origin.begin(), origin.end());
    words.resize(loop.strides.size());
    words.push_back(loop.rank() - 1);
    for (const Dims& strides : loop.strides) words.push_back(strides.front());
    for (int axis = loop.rank() - 1; axis > 0; --axis) {
        for (const u64 word : words_of(make_divisor(loop.shape[axis]))) words.push_back(word);
        for (const Dims& strides : loop.strides) words.push_back(strides[axis]);
    }
    const std::size_t axis_words = sizeof(Divisor) / sizeof(u64) + loop.strides.size();
    words.resize(words.size() + (max_rank_ - loop.rank()) * axis_words);
    return words;
}

bool keeps_alignment(const Loop& loop, int axes, int operand, const TensorInfo& tensor, int width) {
    const Dims& strides = loop.strides[operand];
    return tensor.alignment >= std::min<std::size_t>(16, width * size_of(tensor.dtype)) &&
           std::all_of(strides.begin(), strides.begin() + axes, [&](i64 stride) { return stride % width == 0; });
}

bool is_packed(const Loop& loop, int operand, const TensorInfo& tensor, int width) {
    return loop.strides[operand].back() == 1 && keeps_alignment(loop, loop.rank() - 1, operand, tensor, width);
}

bool needs_wide_index(const Problem& problem) {
    std::vector<TensorInfo> tensors;
    for (int at = 0; at < std::max(problem.input_count(), problem.output_count()); ++at) {
        if (problem.has_input(at)) tensors.push_back(problem.input(at));
        if (problem.has_output(at)) tensors.push_back(problem.output(at));
    }
    return needs_wide_index(tensors);
}

std::optional<int> channel_width(std::span<const TensorInfo> images) {
    int width = full_width(images[0].dtype);
    for (const TensorInfo& image : images) {
        if (!image.is_channels_last() || image.dtype != images[0].dtype) return std::nullopt;
        if (image.alignment < 16 || image.shape[1] % width != 0) width = 1;
    }
    return width;
}

AxisLayout::AxisLayout(std::span<const TensorInfo> operands, i64 axis) : length(operands[0].shape[axis]) {
    Loop all{operands[0].shape, {}};
    for (const TensorInfo& tensor : operands) {
        strides.of[all.strides.size()] = tensor.strides[axis];
        all.strides.push_back(tensor.strides);
    }
    starts = all.without({axis}).ordered_by(0).coalesced();
}

bool AxisLayout::runs_along() const {
    return starts.count() == 1 || static_cast<i64>(strides.of[0]) <= std::max<i64>(starts.strides[0].back(), 1);
}

bool AxisLayout::is_packed(std::span<const TensorInfo> operands, int width) const {
    for (int at = 0; at < std::ssize(operands); ++at) {
        if (strides.of[at] != 1 || !keeps_alignment(starts, starts.rank(), at, operands[at], width)) return false;
    }
    return operands[0].numel() >= small_count;
}

Lines share_lines(const LineWork& work, const Gpu& gpu) {
    const i64 teams = ceil_divide(work.count, work.across);
    const i64 loads = ceil_divide(work.length, work.along);
    const i64 size = work.runs_along ? team_along(work, teams, loads, gpu)
                                     : team_across(teams, loads, i64{work.across} * work.element_size, gpu);
    const i64 groups = ceil_divide(teams, block_size / size);

    i64 rounds = ceil_divide(loads, size);
    if (work.may_split && rounds > unsplit_loads) {
        const i64 even_share = groups * block_size * rounds / (2 * gpu.threads());
        const i64 wanted = std::clamp(even_share, fewest_loads, most_loads);
        if (rounds >= 2 * wanted)
            rounds = ceil_divide(ceil_divide(rounds, rounds / wanted), fewest_loads) * fewest_loads;
    }
    const i64 chunk = std::min(rounds * size * work.along, work.length);
    const auto size_bits = static_cast<u32>(std::countr_zero(static_cast<u64>(size)));
    return {.count = static_cast<u64>(work.count),
            .length = static_cast<u64>(work.length),
            .chunk = static_cast<u64>(chunk),
            .groups = make_divisor(groups),
            .splits = static_cast<u32>(ceil_divide(work.length, chunk)),
            .team_size = static_cast<u32>(size),
            .member_shift = work.runs_along ? 0 : std::countr_zero(unsigned{block_size}) - size_bits,
            .team_shift = work.runs_along ? size_bits : 0};
}

}  // namespace tenon::cuda_custom
