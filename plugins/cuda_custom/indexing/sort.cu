// `sort`, as a merge sort in which each thread finds the new rank of one element: by counting within a short run in the
// first pass, and by bisecting the neighbouring run in each later one. The limit is the latency of those reads.
#include "nest.cuh"

/// Unsigned, and ordered as the elements are to be.
using Key = Choose<sizeof(Element) == 8, u64, u32>;

struct Entry {
    Key key;
    Index position;
};

struct Buffers {
    const Element* input;
    /// May be null.
    Element* values;
    i64* positions;
    /// [line][rank], before and after this pass.
    const Entry* from;
    Entry* to;
};

template <class T>
Key key_of(T element, const SortPass& pass) {
    constexpr Key sign = Key(1) << (8 * sizeof(Key) - 1);
    Key key;
    if constexpr (is_real<T> || sizeof(T) == 2) {
        const WideOf<T> value = convert<WideOf<T>>(element);
        memcpy(&key, &value, sizeof key);
        key = value != value ? ~Key(0) : value < 0 ? ~key : key | sign;
    } else {
        const i64 value = element;
        key = Key(value < 0 ? value + pass.wrap_size : value) ^ sign;
    }
    return pass.is_descending != 0 ? ~key : key;
}

inline Index rank_in_run(Key key, Index at, const Element* line, Index stride, const SortPass& pass) {
    const Index begin = at / first_sorted_run * first_sorted_run;
    const Index end = min(begin + first_sorted_run, Index(pass.length.value));
    Index rank = begin;
#pragma unroll 2
    for (Index other = begin; other < end; ++other) {
        const Key rival = key_of(line[other * stride], pass);
        rank += rival < key || (rival == key && other < at);
    }
    return rank;
}

inline Index rank_in_pair(Key key, Index at, const Entry* line, const SortPass& pass) {
    const Index run = Index(pass.run);
    const Index length = Index(pass.length.value);
    const bool is_second = (at & run) != 0;
    const Index begin = min((at ^ run) & ~(run - 1), length);
    Index low = begin;
#pragma unroll 1
    for (Index high = min(begin + run, length); low < high;) {
        const Index middle = low + (high - low) / 2;
        const Key rival = line[middle].key;
        if (rival < key || (rival == key && is_second)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return (at & ~run) + (low - begin);
}

/// `lines` runs over the input, the values and the positions.
KERNEL sort(CONSTANT Buffers buffers, CONSTANT SortPass pass, CONSTANT AxisStrides strides, CONSTANT Nest<3> lines) {
    const Index position = thread_position();
    if (position >= Index(pass.count)) return;
    Index line = position;
    const Index at = take_remainder(line, pass.length);
    const Offsets<3> start = lines.locate(line);
    const Element* input = buffers.input + start.of[0];

    const Entry entry = pass.run == 0 ? Entry{key_of(input[at * strides.of[0]], pass), at} : buffers.from[position];
    const Index rank = pass.run == 0 ? rank_in_run(entry.key, at, input, Index(strides.of[0]), pass)
                                     : rank_in_pair(entry.key, at, buffers.from + (position - at), pass);
    if (pass.is_last == 0) {
        buffers.to[position - at + rank] = entry;
        return;
    }
    buffers.positions[start.of[2] + rank * strides.of[2]] = entry.position;
    if (buffers.values != nullptr)
        buffers.values[start.of[1] + rank * strides.of[1]] = input[entry.position * strides.of[0]];
}
