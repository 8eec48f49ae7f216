// `batch_norm_backward`, with the unpooling, the unpacking of bits and the maps that precede it, tiled as
// channel_tiles.cuh says. The maps receive the unpooled gradient and the bits, and hand over RESULT, the norm's
// gradient. The two sums are the gradients of the bias and the weight.
#include "pooled_rows.cuh"

struct Buffers {
    /// RESULT in memory, if it `is_stored`. If the op `is_alone`, that is so from the start.
    const Element* grad;
    const Element* x;
    const Wide* weight;
    const Wide* mean;
    const Wide* rstd;
    /// These three may be null.
    Element* x_grad;
    Wide* weight_grad;
    Wide* bias_grad;
    Sums* partials;
    const Pooled* pooled_grad;
    const u8* argmax;
    const u32* bits;
    MapBuffers maps;
};

/// With a pooling, a thread's rows in a step are those of one site.
inline Row row_of(const Seat& seat, u32 step, int at) {
    return is_pooled ? tap_of(seat.site_at(step), owned_position(at)).row : seat.row_at(step, at);
}

/// The gradient of a pooling's result, in the windows that cover a site.
class Covers {
public:
    void read(const Buffers& buffers, const Seat& seat, Row site) {
#pragma unroll
        for (int cover = 0; cover < covers; ++cover) {
            const Row row = pooled_row(site, cover);
            grads_[cover] = Packed<Pooled>(buffers.pooled_grad + seat.offset(row));
            const Argmax argmax = *reinterpret_cast<const Argmax*>(buffers.argmax + seat.offset(row));
            argmax_[cover] = row.exists ? argmax : Argmax(~0ULL);
        }
    }

    PooledChannels unpooled(int at) const {
        PooledChannels total{};
#pragma unroll
        for (int cover = 0; cover < covers; ++cover) {
            const int position = position_in(cover, at);
#pragma unroll
            for (int lane = 0; lane < width; ++lane) {
                const u32 word = u32(u64(argmax_[cover]) >> lane / 4 * 32) ^ position * 0x01010101U;
                if (position >= 0 && (word & 0xffU << lane % 4 * 8) == 0) total[lane] += grads_[cover][lane];
            }
        }
        return total;
    }

private:
    /// A byte for each lane.
    using Argmax = Choose<width == 8, u64, Choose<width == 4, u32, Choose<width == 2, u16, u8>>>;

    Packed<Pooled> grads_[covers];
    Argmax argmax_[covers];
};

/// A step's operands. Reading is apart from computing, so that all loads are in flight at once.
struct Sources {
    Elements x[unroll];
    Elements stored[unroll];
    Item items[unroll];
    u32 words[unroll];
    Covers windows;

    /// Reads x, and either the gradient itself or what it is computed from.
    template <bool IsStored>
    void read(const Buffers& buffers, const Seat& seat, u32 step) {
        if constexpr (is_pooled && !IsStored) windows.read(buffers, seat, seat.site_at(step));
#pragma unroll
        for (int at = 0; at < unroll; ++at) {
            const Row row = row_of(seat, step, at);
            if constexpr (IsStored) {
                stored[at] = Elements(buffers.grad + seat.offset(row));
            } else {
                read_item(items[at], buffers.maps, seat.place(row));
                if constexpr (has_bits) words[at] = buffers.bits[word_of(seat, row)];
            }
            x[at] = Elements(buffers.x + seat.offset(row));
        }
    }

    template <bool IsStored>
    Channels gradient(const Buffers& buffers, const Seat& seat, int at) {
        if constexpr (IsStored) return make_pack<Wide, width>([&](int lane) { return stored[at][lane]; });
        if constexpr (is_pooled) items[at].operand0 = windows.unpooled(at);
        if constexpr (has_bits) {
            const u32 bits = words[at] >> seat.channel % 32;
            items[at].operand1 = make_pack<bool, width>([&](int lane) { return (bits & 1U << lane) != 0; });
        }
        evaluate(items[at], buffers.maps.errors);
        return items[at].RESULT;
    }
};

inline void sum_rows(const Buffers& buffers, const Seat& seat, const Channels& mean, Channels& sum,
                     Channels& products) {
#pragma unroll 1
    for (u32 step = 0; step < seat.tiling.steps; ++step) {
        Sources sources;
        sources.read<is_alone>(buffers, seat, step);
#pragma unroll
        for (int at = 0; at < unroll; ++at) {
            const Row row = row_of(seat, step, at);
            if (!row.exists) continue;
            const Channels grad = sources.gradient<is_alone>(buffers, seat, at);
            write_item(sources.items[at], buffers.maps, seat.place(row));
            if (step < seat.tiling.kept_steps) {
                kept<2>(step, at, 0) = Elements(grad);
                kept<2>(step, at, 1) = sources.x[at];
            }
#pragma unroll
            for (int lane = 0; lane < width; ++lane) {
                sum[lane] += grad[lane];
                products[lane] += grad[lane] * (sources.x[at][lane] - mean[lane]);
            }
        }
    }
}

/// Turns the gradient of a norm's result into that of its input.
struct Adjoint {
    Channels mean;
    Channels scale;
    Channels level;
    Channels derivative;

    template <class Gradient>
    void write(Gradient grad, Elements x, const Buffers& buffers, const Seat& seat, Row row) const {
        const auto x_grad = make_pack<Element, width>([&](int lane) {
            return (grad[lane] - level[lane] - (x[lane] - mean[lane]) * derivative[lane]) * scale[lane];
        });
        if (row.exists) store(buffers.x_grad + seat.offset(row), x_grad);
    }
};

inline Adjoint find_adjoint(const Buffers& buffers, const Seat& seat) {
    const Channels mean = make_pack<Wide, width>([&](int lane) { return buffers.mean[seat.channel + lane]; });
    const Index channel = seat.finishes() ? seat.own_channel() : 0;
    const Wide weight = buffers.weight[channel];
    const Wide rstd = buffers.rstd[channel];
    Channels sum{};
    Channels products{};
    sum_rows(buffers, seat, mean, sum, products);
    const Sums total = total_of(sum, products, buffers.partials, seat);

    __shared__ alignas(16) Wide vectors[3][tile_channels];
    if (threadIdx.x < tile_channels) {
        const Wide share = 1 / Wide(seat.tiling.rows);
        const Wide weight_grad = total[1] * rstd;
        vectors[0][threadIdx.x] = weight * rstd;
        vectors[1][threadIdx.x] = total[0] * share;
        vectors[2][threadIdx.x] = weight_grad * share * rstd;
        const bool reports = seat.finishes() && seat.split == 0;
        if (reports && buffers.weight_grad != nullptr) buffers.weight_grad[channel] = weight_grad;
        if (reports && buffers.bias_grad != nullptr) buffers.bias_grad[channel] = total[0];
    }
    __syncthreads();
    return {mean, seat.part_of(vectors[0]), seat.part_of(vectors[1]), seat.part_of(vectors[2])};
}

/// Writes a step that did not fit in shared memory.
inline void write_from_memory(const Buffers& buffers, const Seat& seat, const Adjoint& adjoint, u32 step) {
    Sources sources;
    sources.read<is_stored>(buffers, seat, step);
#pragma unroll
    for (int at = 0; at < unroll; ++at) {
        const Row row = row_of(seat, step, at);
        if (row.exists)
            adjoint.write(sources.gradient<is_stored>(buffers, seat, at), sources.x[at], buffers, seat, row);
    }
}

KERNEL_OF(norm_threads, 1) batch_norm_backward(CONSTANT Buffers buffers, CONSTANT NormTiling tiling) {
#pragma unroll 1
    for (u32 round = 0; round < tiling.rounds; ++round) {
        const Seat seat(tiling, round);
        const Adjoint adjoint = find_adjoint(buffers, seat);
#pragma unroll 1
        for (u32 step = tiling.steps; buffers.x_grad != nullptr && step-- > 0;) {
            if (step >= tiling.kept_steps) {
                write_from_memory(buffers, seat, adjoint, step);
                continue;
            }
#pragma unroll
            for (int at = 0; at < unroll; ++at)
                adjoint.write(kept<2>(step, at, 0), kept<2>(step, at, 1), buffers, seat, row_of(seat, step, at));
        }
    }
}
