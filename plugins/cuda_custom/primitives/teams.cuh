// Teams of threads that share one line of elements, as `Lines` lays them out.
#pragma once

#include "nest.cuh"

/// One thread's share of the work.
struct Seat {
    /// The team's first line, or 0 for a team beyond the last. Such a team still has to reach every barrier.
    Index line;
    bool has_line;
    Index member;
    Index split;
    /// The block's chunk of each line.
    Index begin;
    Index end;

    /// Each team takes `lines_per_team` neighbouring lines.
    explicit Seat(const Lines& lines, int lines_per_team = 1, u32 block = blockIdx.x) {
        const u32 teams = block_size >> (__ffs(lines.team_size) - 1);
        split = block;
        const Index group = take_remainder(split, lines.groups);
        line = (group * teams + (threadIdx.x >> lines.team_shift & (teams - 1))) * lines_per_team;
        has_line = line < Index(lines.count);
        if (!has_line) line = 0;
        member = threadIdx.x >> lines.member_shift & (lines.team_size - 1);
        begin = split * Index(lines.chunk);
        end = min(begin + Index(lines.chunk), Index(lines.length));
    }

    /// Whether this thread is the one to write its team's result.
    bool leads() const { return has_line && member == 0; }
};

/// The `value` of the thread whose index differs in bit `distance`. All threads of the block must call this.
template <class T>
T exchange(T value, u32 distance) {
    constexpr int count = sizeof(T) / 4;
    u32 words[count];
    memcpy(words, &value, sizeof(T));
    if (distance >= 32) {
        __shared__ u32 all_words[count][block_size];  // word by word, so that a warp spreads over all banks
        __syncthreads();
#pragma unroll
        for (int word = 0; word < count; ++word) all_words[word][threadIdx.x] = words[word];
        __syncthreads();
#pragma unroll
        for (int word = 0; word < count; ++word) words[word] = all_words[word][threadIdx.x ^ distance];
    } else {
#pragma unroll
        for (int word = 0; word < count; ++word) words[word] = __shfl_xor_sync(~0U, words[word], distance);
    }
    memcpy(&value, words, sizeof(T));
    return value;
}

/// Combines the values of a team's members in a fixed order, and gives each the result. All threads of the block must
/// call this.
template <class T, class Combine>
T combine_team(T value, u32 team_size, u32 member_shift, Combine combine) {
    for (u32 distance = 1; distance < team_size; distance *= 2) {
        value = combine(value, exchange(value, distance << member_shift));
    }
    return value;
}

template <class T, class Combine>
T combine_team(T value, const Lines& lines, Combine combine) {
    return combine_team(value, lines.team_size, lines.member_shift, combine);
}

/// Turns `sum` into the whole team's, and returns that of the members before this one. `+` has the earlier on its left.
template <class T>
T scan_team(T& sum, const Lines& lines, Index member) {
    T before{};
#pragma unroll 1
    for (u32 distance = 1; distance < lines.team_size; distance *= 2) {
        const T other = exchange(sum, distance << lines.member_shift);
        const bool is_later = (member & distance) != 0;
        if (is_later) before = other + before;
        sum = (is_later ? other : sum) + (is_later ? sum : other);
    }
    return before;
}

template <class T>
T sum_team(T value, const Lines& lines) {
    return combine_team(value, lines, [](T a, T b) { return a + b; });
}
