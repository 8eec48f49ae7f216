// `scatter_add` in no fixed order, and `scatter_extreme`: a thread takes one element of the source at a time.
#include "arithmetic.cuh"
#include "indices.cuh"

struct Buffers {
    ErrorRecord* errors;
    const i64* indices;
    const Element* source;
    Element* output;
};

template <class T>
void combine_atomically(T* address, T value) {
    if constexpr (kind == Reduction::sum) {
        atomicAdd(address, value);
    } else {
        using Bits = Choose<sizeof(T) == 8, u64, u32>;
        Bits* const word = reinterpret_cast<Bits*>(address);
        Bits seen = *word;
        Bits expected;
        do {
            T old;
            memcpy(&old, &seen, sizeof old);
            const T extreme = kind == Reduction::max ? maximum(old, value) : minimum(old, value);
            Bits wanted;
            memcpy(&wanted, &extreme, sizeof wanted);
            expected = seen;
            if (wanted != expected) seen = atomicCAS(word, expected, wanted);
        } while (seen != expected);
    }
}

/// `nest` runs over the indices, the source, and the output without its axis.
inline void scatter_one(Element* output, Index position, const Buffers& buffers, const Indexing& indexing,
                        const AxisStrides& strides, const Nest<3>& nest) {
    const Offsets<3> offsets = nest.locate(position);
    const i64 index = buffers.indices[offsets.of[0]];
    const Element value = buffers.source[offsets.of[1]];
    if (!check(index, indexing, buffers.errors)) return;
    combine_atomically(output + offsets.of[2] + Index(wrapped(index, indexing)) * Index(strides.of[2]), value);
}

KERNEL scatter_atomic(CONSTANT Buffers buffers, CONSTANT Indexing indexing, CONSTANT AxisStrides strides,
                      CONSTANT Nest<3> nest) {
    if (thread_position() < Index(indexing.count))
        scatter_one(buffers.output, thread_position(), buffers, indexing, strides, nest);
}

/// For a histogram, whose few `bins` all threads would wait for: a block sums in shared memory first.
KERNEL scatter_into_bins(CONSTANT Buffers buffers, CONSTANT Indexing indexing, CONSTANT AxisStrides strides,
                         CONSTANT Nest<3> nest, CONSTANT Range bins) {
    __shared__ Element sums[most_bins];
    for (u32 bin = threadIdx.x; bin < bins.end; bin += block_size) sums[bin] = 0;
    __syncthreads();
#pragma unroll 2
    for (u64 position = thread_position(); position < indexing.count; position += gridDim.x * block_size)
        scatter_one(sums, Index(position), buffers, indexing, strides, nest);
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < bins.end; bin += block_size) {
        if (sums[bin] != 0) combine_atomically(buffers.output + bin, sums[bin]);
    }
}
