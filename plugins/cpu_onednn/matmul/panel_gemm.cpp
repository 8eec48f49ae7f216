// Bound by the FMA units. A *block* of `b`, 256 x 256, is packed into panels that stay in L2, and *bands* of 48 rows of
// `a` pass by it. Those are read where they lie, unless `a` is transposed. While a band is multiplied, the next one and
// its part of `c` are fetched, and during the last few bands the next block.
#include "panel_gemm.hpp"

#include <utility>

#include "dot_products.hpp"
#include "elementwise/tile_functions.hpp"
#include "panel_products.hpp"

namespace tenon::onednn {
namespace {

constexpr std::int64_t block_side = 256;
constexpr std::int64_t band_rows = 2 * whole_tile_rows;

/// Each thread keeps its own, as the libraries do, so that it is still in the cache at the next product.
struct alignas(64) PackedOperands {
    float block[block_side * block_side];
    float band[band_rows * block_side];
};

PackedOperands& packed_operands() {
    thread_local PackedOperands packed;  // without a destructor, so products still work while the program exits
    return packed;
}

/// A matrix in memory, or else one that is gathered.
struct Matrix {
    const float* data;
    MatrixLayout layout;

    const float* at(std::int64_t row, std::int64_t column) const {
        return data + row * layout.steps().row + column * layout.steps().column;
    }

    StridedRows part(Range rows, Range columns) const {
        if (data == nullptr) return {};
        const float* first = at(rows.begin, columns.begin);
        return layout.is_transposed ? StridedRows{first, rows.size(), columns.size(), layout.leading}
                                    : StridedRows{first, columns.size(), rows.size(), layout.leading};
    }
};

class PanelGemm {
public:
    PanelGemm(const Gemm& gemm, const float* a, const void* b, float* c, const GemmExtras& extras)
        : gemm_(gemm),
          a_{a, gemm.a},
          b_{gemm.narrow_b ? nullptr : static_cast<const float*>(b), gemm.b},
          narrow_b_(gemm.narrow_b ? static_cast<const std::uint16_t*>(b) : nullptr),
          c_(c),
          extras_(extras) {}

    void run() const {
        Block next = block_at(0);
        for (std::int64_t index = 1; next.columns.size() > 0; ++index) {
            const Block block = std::exchange(next, block_at(index));
            pack(block);
            for (std::int64_t band = 0; band < bands_; ++band) multiply_band(block, band, next);
        }
    }

private:
    struct Block {
        Range depth;
        Range columns;
    };

    /// Empty after the last.
    Block block_at(std::int64_t index) const {
        if (index == layers_ * strips_) return {};
        return {share(gemm_.k, index % layers_, layers_, 16), share(gemm_.n, index / layers_, strips_, widest_panel)};
    }

    Range rows_of(std::int64_t band) const { return {band * band_rows, std::min(gemm_.m, (band + 1) * band_rows)}; }

    void pack(const Block& block) const {
        const std::int64_t depth = block.depth.size(), columns = block.columns.size(), step = depth * kernel_.width;
        if (gemm_.narrow_b) return pack_widened(block, *gemm_.narrow_b);
        if (!extras_.gather_b) {
            const float* first = b_.at(block.depth.begin, block.columns.begin);
            return kernel_.pack(packed_.block, step, first, b_.layout.steps(), depth, columns);
        }
        constexpr std::int64_t rows_in_l1 = 16;
        for (std::int64_t row = 0; row < depth; row += rows_in_l1) {
            const Range rows{row, std::min(depth, row + rows_in_l1)};
            extras_.gather_b(packed_.band, rows.shifted(block.depth.begin), block.columns);
            kernel_.pack(packed_.block + row * kernel_.width, step, packed_.band, {columns, 1}, rows.size(), columns);
        }
    }

    /// A few of the lines in which `b` lies are widened at a time, and packed from L1.
    void pack_widened(const Block& block, DType type) const {
        const TileFunction widen = conversion_function(DType::f32, type);
        const bool by_columns = gemm_.b.is_transposed;
        const auto [lines, along] =
            by_columns ? std::pair(block.columns, block.depth) : std::pair(block.depth, block.columns);
        const std::int64_t length = along.size(), step = block.depth.size() * kernel_.width;
        for (std::int64_t first = 0; first < lines.size(); first += kernel_.width) {
            const std::int64_t count = std::min(kernel_.width, lines.size() - first);
            for (std::int64_t line = 0; line < count; ++line) {
                const std::uint16_t* from = narrow_b_ + (lines.begin + first + line) * gemm_.b.leading + along.begin;
                widen(packed_.band + line * length, from, nullptr, nullptr, nullptr, length);
            }
            if (by_columns) {
                kernel_.pack(packed_.block + first * length, step, packed_.band, {1, length}, length, count);
            } else {
                kernel_.pack(packed_.block + first * kernel_.width, step, packed_.band, {length, 1}, count, length);
            }
        }
    }

    Lookahead look_ahead(const Block& block, std::int64_t band, const Block& next) const {
        const Block& coming = band + 1 < bands_ ? block : next;
        const Range rows = rows_of(band + 1 < bands_ ? band + 1 : 0);
        const std::int64_t turns = std::min<std::int64_t>(bands_, 3), turn = band - (bands_ - turns);
        StridedRows of_b = turn >= 0 ? b_.part(next.depth, next.columns) : StridedRows{};
        const Range runs = share(of_b.rows, std::max<std::int64_t>(turn, 0), turns);
        of_b = {of_b.first + runs.begin * of_b.step, of_b.columns, runs.size(), of_b.step};
        return {{a_.part(rows, coming.depth), Matrix{c_, gemm_.c}.part(rows, coming.columns), of_b},
                rows_of(band).size() * block.depth.size() * block.columns.size()};
    }

    void multiply_band(const Block& block, std::int64_t band, const Block& next) const {
        const auto [depth, columns] = block;
        const Range rows = rows_of(band);
        Lookahead lookahead = look_ahead(block, band, next);
        if (extras_.gather_a) extras_.gather_a(packed_.band, rows, depth);
        const PanelProduct product{
            .rows = rows.size(),
            .depth = depth.size(),
            .a = extras_.gather_a ? packed_.band : a_.at(rows.begin, depth.begin),
            .a_steps = extras_.gather_a ? Steps{depth.size(), 1} : a_.layout.steps(),
            .panel = packed_.block,
            .c = c_ + rows.begin * gemm_.c.leading + columns.begin,
            .c_step = gemm_.c.leading,
            .accumulates = gemm_.accumulates || depth.begin > 0,
            .columns = columns.size(),
            .bias = extras_.bias != nullptr && depth.begin == 0 ? extras_.bias + columns.begin : nullptr,
            .lookahead = &lookahead};
        if (!extras_.gather_a && a_.layout.is_transposed) {
            kernel_.multiply_transposed(product, packed_.band);
        } else {
            kernel_.multiply(product);
        }
        if (extras_.finished && depth.end == gemm_.k) extras_.finished(rows, columns);
    }

    const Gemm& gemm_;
    const Matrix a_;
    const Matrix b_;
    const std::uint16_t* const narrow_b_;
    float* const c_;
    const GemmExtras& extras_;
    const PanelKernel kernel_ = panel_kernel();
    PackedOperands& packed_ = packed_operands();
    const std::int64_t layers_ = divide_up(gemm_.k, block_side);
    const std::int64_t strips_ = divide_up(gemm_.n, block_side);
    const std::int64_t bands_ = divide_up(gemm_.m, band_rows);
};

/// In layers of depth, of which all rows of `a` stay in L2, and four of `b` in L1.
void multiply_unpacked(const Gemm& gemm, const float* a, const void* b, float* c, const GemmExtras& extras) {
    const DType b_type = gemm.narrow_b.value_or(DType::f32);
    const std::int64_t most_depth = gemm.m <= 4 ? 4096 : 1280;
    const std::int64_t layers = divide_up(gemm.k, most_depth);
    float* const gathered = packed_operands().block;
    for (std::int64_t layer = 0; layer < layers; ++layer) {
        const Range depth = share(gemm.k, layer, layers, 16);
        if (extras.gather_a) extras.gather_a(gathered, {0, gemm.m}, depth);
        multiply_by_dots({gemm.m, gemm.n, depth.size(), extras.gather_a ? gathered : a + depth.begin,
                          extras.gather_a ? depth.size() : gemm.a.leading,
                          static_cast<const std::byte*>(b) + depth.begin * size_of(b_type), gemm.b.leading, c,
                          gemm.c.leading, gemm.accumulates || layer > 0, layer == 0 ? extras.bias : nullptr, b_type});
    }
    if (extras.finished) extras.finished({0, gemm.m}, {0, gemm.n});
}

}  // namespace

bool is_better_unpacked(const Gemm& gemm) {
    return !gemm.a.is_transposed && gemm.b.is_transposed && gemm.m < 32 && gemm.k >= 64;
}

void panel_gemm(const Gemm& gemm, const float* a, const void* b, float* c, const GemmExtras& extras) {
    if (gemm.m == 0 || gemm.n == 0) return;
    if (is_better_unpacked(gemm) && !extras.gather_b) return multiply_unpacked(gemm, a, b, c, extras);
    PanelGemm(gemm, a, b, c, extras).run();
}

}  // namespace tenon::onednn
