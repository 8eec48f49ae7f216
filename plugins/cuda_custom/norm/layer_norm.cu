// `layer_norm`, or with IS_BACKWARD its gradient, inside a generated map that brings its operands and takes its result.
// A team holds a row in registers, `packs` items for each member, so memory is read once and its bandwidth is the
// limit. In the backward kernel a team takes many rows, and each member adds up the parameters' gradients for its own
// columns; `sum_blocks` then joins those in a fixed order.
//
// INPUT, GRAD and RESULT name the carried operands, and TERM one more that is summed over the rows if there are three
// `column_sums`.
#include "layer_parameters.hpp"
#include "plane.cuh"
#include "teams.cuh"

using Values = Pack<Wide, width>;

constexpr u32 team_size = 1U << team_bits;
constexpr u32 teams = block_size / team_size;

inline u32 own_team() {
    return threadIdx.x / team_size;
}

inline u32 own_column(int pack) {
    return (pack * team_size + threadIdx.x % team_size) * width;
}

inline bool has_pack(int pack) {
    return own_column(pack) < length;
}

/// Reads this thread's part of a row, and runs what comes before the norm.
inline void read_row(Item (&items)[packs], const MapBuffers& maps, Index row) {
#pragma unroll
    for (int pack = 0; pack < packs; ++pack) read_item(items[pack], maps, {row, has_pack(pack) ? own_column(pack) : 0});
#pragma unroll
    for (int pack = 0; pack < packs; ++pack) evaluate(items[pack], maps.errors);
}

/// Runs what comes after the norm, and stores.
inline void write_pack(Item& item, const Values& result, const MapBuffers& maps, Place place) {
    item.RESULT = result;
    evaluate(item, maps.errors);
    write_item(item, maps, place);
}

template <bool IsGiven>
Values parameter(const Wide* vector, int pack, Wide otherwise) {
    if (IsGiven) return load<width>(vector + own_column(pack));
    return make_pack<Wide, width>([&](int) { return otherwise; });
}

/// All threads of the block must call this.
template <class T>
T sum_in_team(T value) {
#pragma unroll
    for (u32 distance = 1; distance < team_size; distance *= 2) value = value + exchange(value, distance);
    return value;
}

/// Calls `function(pack, lane)` for each element that this thread has.
template <class Function>
void for_each_element(Function function) {
#pragma unroll
    for (int pack = 0; pack < packs; ++pack) {
        if (!has_pack(pack)) continue;
#pragma unroll
        for (int lane = 0; lane < width; ++lane) function(pack, lane);
    }
}

#if !IS_BACKWARD
/// All but `maps` may be null.
struct Buffers {
    const Wide* weight;
    const Wide* bias;
    Wide* mean;
    Wide* rstd;
    MapBuffers maps;
};

/// Near the row's mean, and exact if the row is constant: each member averages the distances from its first element,
/// and the team averages its members, some of which have one pack fewer. All threads of the block must call this.
inline Wide centre_of(const Item (&items)[packs]) {
    const Wide first = items[0].INPUT[0];
    const Wide pivot = fabs(first) < infinity() ? first : Wide(0);
    Wide sum = 0;
    int count = 0;
    for_each_element([&](int pack, int lane) {
        sum += items[pack].INPUT[lane] - pivot;
        ++count;
    });
    Wide centre = pivot + sum * (1 / Wide(count));
#pragma unroll
    for (u32 distance = 1; distance < team_size; distance *= 2)
        centre = Wide(0.5) * centre + Wide(0.5) * exchange(centre, distance);
    return centre;
}

/// A row's mean is `centre + shift`. Apart, the two keep the digits that a large mean would round away.
struct Moments {
    Wide centre;
    Wide shift;
    Wide variance;
};

/// All threads of the block must call this.
inline Moments moments_of(const Item (&items)[packs]) {
    const Wide centre = is_centred ? centre_of(items) : Wide(0);
    Pack<Wide, is_centred ? 2 : 1> sums{};
    for_each_element([&](int pack, int lane) {
        const Wide distance = items[pack].INPUT[lane] - centre;
        sums[0] += distance * distance;
        if (is_centred) sums[1] += distance;
    });
    sums = sum_in_team(sums);
    const Wide shift = is_centred && fabs(centre) < infinity() ? sums[1] / Wide(length) : Wide(0);
    const Wide variance = sums[0] / Wide(length) - shift * shift;
    return {centre, shift, variance < 0 ? Wide(0) : variance};
}

KERNEL layer_norm(CONSTANT Buffers buffers, CONSTANT RowNorm norm) {
    const Index row = Index(blockIdx.x) * teams + own_team();
    Item items[packs];
    read_row(items, buffers.maps, min(row, Index(norm.rows) - 1));
    // With few rows, nothing would hide the wait for these later.
    Values weights[packs];
    Values biases[packs];
    const auto read_parameters = [&](int pack) {
        weights[pack] = parameter<has_weight>(buffers.weight, pack, 1);
        biases[pack] = parameter<has_bias>(buffers.bias, pack, 0);
    };
#pragma unroll
    for (int pack = 0; pack < packs; ++pack) {
        if (is_short && has_pack(pack)) read_parameters(pack);
    }

    const Moments moments = moments_of(items);
    const auto centred = [&](int pack, int lane) { return items[pack].INPUT[lane] - moments.centre - moments.shift; };
    const Wide rstd = 1 / sqrt(moments.variance + Wide(norm.eps));
    if (row >= Index(norm.rows)) return;

#pragma unroll
    for (int pack = 0; pack < packs; ++pack) {
        if (!has_pack(pack)) continue;
        if (!is_short) read_parameters(pack);
        const Values y = make_pack<Wide, width>(
            [&](int lane) { return centred(pack, lane) * rstd * weights[pack][lane] + biases[pack][lane]; });
        write_pack(items[pack], y, buffers.maps, {row, own_column(pack)});
    }
    if (own_column(0) != 0) return;
    if (buffers.mean != nullptr) buffers.mean[row] = moments.centre + moments.shift;
    if (buffers.rstd != nullptr) buffers.rstd[row] = rstd;
}
#else
/// All but `rstd` and `maps` may be null.
struct Buffers {
    const Wide* weight;
    const Wide* mean;
    const Wide* rstd;
    Wide* weight_grad;
    Wide* bias_grad;
    Total* totals;
    /// [block][column sum][column]
    Wide* partials;
    MapBuffers maps;
};

/// Sums of gradients: times the normalised input, and alone.
struct Sums {
    Wide products;
    Wide grads;
};

inline Sums operator+(Sums a, Sums b) {
    return {a.products + b.products, a.grads + b.grads};
}

/// For the weight's gradient, the bias's, and TERM.
using ColumnSums = Values[3][packs];

/// Adds up the block's teams. All of its threads must call this.
inline void store_partials(const ColumnSums& own, Wide* partials) {
#pragma unroll
    for (int sum = 0; sum < column_sums; ++sum) {
#pragma unroll
        for (int pack = 0; pack < packs; ++pack) {
            const Values sums = combine_team(own[sum][pack], teams, team_bits, [](auto a, auto b) { return a + b; });
            if (own_team() == 0 && has_pack(pack))
                store(partials + (blockIdx.x * column_sums + sum) * length + own_column(pack), sums);
        }
    }
}

/// All threads of the block must call this. Unless it `counts`, the row is only read.
inline void differentiate_row(const Buffers& buffers, Index row, bool counts, ColumnSums& columns) {
    const Wide mean = is_centred ? buffers.mean[row] : 0;
    const Wide rstd = buffers.rstd[row];
    Item items[packs];
    read_row(items, buffers.maps, row);

    Values derivatives[packs];
    Values normalised[packs];
    Sums sums{};
    for_each_element([&](int pack, int lane) {
        if (lane == 0) derivatives[pack] = parameter<has_weight>(buffers.weight, pack, 1);
        const Wide grad = items[pack].GRAD[lane];
        const Wide x = normalised[pack][lane] = (items[pack].INPUT[lane] - mean) * rstd;
        if (counts) columns[0][pack][lane] += grad * x;
        if (counts) columns[1][pack][lane] += grad;
        const Wide derivative = derivatives[pack][lane] *= grad;
        sums = sums + Sums{derivative * x, is_centred ? derivative : 0};
    });
    sums = sum_in_team(sums);
#pragma unroll
    for (int pack = 0; pack < packs; ++pack) {
        if (!counts || !has_pack(pack)) continue;
        const Values x_grad = make_pack<Wide, width>([&](int lane) {
            return (derivatives[pack][lane] -
                    (sums.grads + normalised[pack][lane] * sums.products) * (1 / Wide(length))) *
                   rstd;
        });
        write_pack(items[pack], x_grad, buffers.maps, {row, own_column(pack)});
#pragma unroll
        for (int lane = 0; lane < width; ++lane) columns[2][pack][lane] += items[pack].TERM[lane];
    }
}

KERNEL_SHARING(resident_blocks) layer_norm_backward(CONSTANT Buffers buffers, CONSTANT RowNorm norm) {
    ColumnSums columns = {};
#pragma unroll 1
    for (Index first = Index(blockIdx.x) * teams; first < Index(norm.rows); first += gridDim.x * teams) {
        const bool has_row = first + own_team() < Index(norm.rows);
        differentiate_row(buffers, has_row ? first + own_team() : first, has_row, columns);
    }
    store_partials(columns, buffers.partials);
}

/// Each element of a column sum is a line, which runs over the blocks.
KERNEL sum_blocks(CONSTANT Buffers buffers, CONSTANT Lines lines) {
    const Seat seat(lines);
    const auto partial = [&](Index block) { return buffers.partials[block * Index(lines.count) + seat.line]; };
    const Wide total = sum_team(sum_over(seat.member, lines.team_size, seat.end, partial), lines);
    if (!seat.leads()) return;
    const Index sum = seat.line / length;
    const Index column = seat.line % length;
    if (sum == 0 && buffers.weight_grad != nullptr) buffers.weight_grad[column] = total;
    if (sum == 1 && buffers.bias_grad != nullptr) buffers.bias_grad[column] = total;
    if (sum == 2) buffers.totals[column] = convert<Total>(total);
}
#endif
