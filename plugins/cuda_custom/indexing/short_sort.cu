// `sort` of short lines: a thread counts the elements that belong before its own. The limit is those comparisons.
#include "sort_keys.cuh"

KERNEL short_sort(CONSTANT SortedBuffers buffers, CONSTANT SortPass pass, CONSTANT AxisStrides strides,
                  CONSTANT Nest<3> lines) {
    Index number = thread_position();
    if (number >= Index(pass.count)) return;
    const Index at = take_remainder(number, pass.length);
    const SortedLine line(buffers, strides, lines.locate(number));
    const Key key = key_of(line[at], pass);
    Index rank = 0;
#pragma unroll 2
    for (Index other = 0; other < Index(pass.length.value); ++other) {
        const Key rival = key_of(line[other], pass);
        rank += rival < key || (rival == key && other < at);
    }
    line.write(rank, key, at, pass);
}
