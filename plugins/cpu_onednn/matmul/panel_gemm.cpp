// Bound by the FMA units. A *block* of `b`, of 256 KiB, is packed into panels that stay in L2, and *bands* of 48 rows
// of `a` pass by it. Those are read where they lie, unless `a` is transposed or has 16 bits. While a band is
// multiplied, the next one and its part of `c` are fetched, and during the last few bands the next block.
#include "panel_gemm.hpp"

#include <utility>

#include "dot_products.hpp"
#include "panel_products.hpp"

namespace tenon::onednn {
namespace {

constexpr std::int64_t block_size = 64 << 10;
constexpr std::int64_t deepest_block = 512;
constexpr std::int64_t widest_block = 1024;
constexpr std::int64_t band_rows = 2 * whole_tile_rows;

/// Each thread keeps its own, as the libraries do, so that it is still in the cache at the next product.
struct alignas(64) PackedOperands {
    float block[block_size];
    float band[band_rows * deepest_block];
};

PackedOperands& packed_operands() {
    thread_local PackedOperands packed;  // without a destructor, so products still work while the program exits
    return packed;
}

/// Whether the rows of `a` can be multiplied where they lie.
bool has_plain_rows(const Gemm& gemm, const GemmExtras& extras) {
    return !extras.gather_a && !gemm.a.is_transposed && gemm.a_type == DType::f32;
}

/// A part of an `a` that is not transposed, in f32: where it lies, or else as a copy in `room`.
MatrixView part_of(const Gemm& gemm, const void* a, const GemmExtras& extras, Range rows, Range depth, float* room) {
    const MatrixView whole{a, gemm.a.steps(), gemm.a_type};
    if (has_plain_rows(gemm, extras)) return whole.from(rows.begin, depth.begin);
    const MatrixView copy{room, {depth.size(), 1}};
    extras.gather_a ? extras.gather_a(room, rows, depth)
                    : convert_rows(copy, whole.from(rows.begin, depth.begin), rows.size(), depth.size());
    return copy;
}

/// Deep blocks pass over `c` less often, and wide ones over `a`, which matters more if that has to be copied.
std::int64_t layers_of(const Gemm& gemm, const GemmExtras& extras) {
    if (has_plain_rows(gemm, extras)) return divide_up(gemm.k, deepest_block);
    return divide_up(gemm.k, gemm.a.is_transposed && gemm.n > 256 ? 128 : 256);
}

class PanelGemm {
public:
    PanelGemm(const Gemm& gemm, const void* a, const void* b, float* c, const GemmExtras& extras)
        : gemm_(gemm), a_{a, gemm.a.steps(), gemm.a_type}, b_{b, gemm.b.steps(), gemm.b_type}, c_(c), extras_(extras) {}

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
        if (!extras_.gather_b)
            return kernel_.pack(packed_.block, step, b_.from(block.depth.begin, block.columns.begin), depth, columns);
        constexpr std::int64_t rows_in_l1 = 16;
        for (std::int64_t row = 0; row < depth; row += rows_in_l1) {
            const Range rows{row, std::min(depth, row + rows_in_l1)};
            extras_.gather_b(packed_.band, rows.shifted(block.depth.begin), block.columns);
            kernel_.pack(packed_.block + row * kernel_.width, step, {packed_.band, {columns, 1}}, rows.size(), columns);
        }
    }

    Lookahead look_ahead(const Block& block, std::int64_t band, const Block& next) const {
        const Block& coming = band + 1 < bands_ ? block : next;
        const Range rows = rows_of(band + 1 < bands_ ? band + 1 : 0);
        const std::int64_t turns = std::min<std::int64_t>(bands_, 3), turn = band - (bands_ - turns);
        StridedRows of_b = turn >= 0 ? b_.memory_of(next.depth, next.columns) : StridedRows{};
        const Range runs = share(of_b.rows, std::max<std::int64_t>(turn, 0), turns);
        of_b = {of_b.first + runs.begin * of_b.step, of_b.columns, runs.size(), of_b.step};
        StridedRows wanted[Lookahead::most_blocks] = {
            a_.memory_of(rows, coming.depth), MatrixView{c_, gemm_.c.steps()}.memory_of(rows, coming.columns), of_b};
        std::size_t count = 3;
        for (const MatrixView& each : extras_.beside) {
            if (block.depth.end == gemm_.k && count < std::size(wanted))
                wanted[count++] = each.memory_of(rows_of(band), block.columns);
        }
        return {std::span(wanted, count), rows_of(band).size() * block.depth.size() * block.columns.size()};
    }

    void multiply_band(const Block& block, std::int64_t band, const Block& next) const {
        const auto [depth, columns] = block;
        const Range rows = rows_of(band);
        Lookahead lookahead = look_ahead(block, band, next);
        const bool is_transposed = !extras_.gather_a && gemm_.a.is_transposed;
        const MatrixView a = is_transposed ? a_.from(rows.begin, depth.begin)
                                           : part_of(gemm_, a_.data, extras_, rows, depth, packed_.band);
        const PanelProduct product{
            .rows = rows.size(),
            .depth = depth.size(),
            .a = static_cast<const float*>(a.data),
            .a_steps = a.steps,
            .panel = packed_.block,
            .c = c_ + rows.begin * gemm_.c.leading + columns.begin,
            .c_step = gemm_.c.leading,
            .accumulates = gemm_.accumulates || depth.begin > 0,
            .columns = columns.size(),
            .bias = extras_.bias != nullptr && depth.begin == 0 ? extras_.bias + columns.begin : nullptr,
            .lookahead = &lookahead};
        // A copy that only one panel meets is not worth making.
        const bool copies = is_transposed && (gemm_.n > widest_panel || a.type != DType::f32);
        copies ? kernel_.multiply_transposed(product, a, packed_.band) : kernel_.multiply(product);
        if (extras_.finished && depth.end == gemm_.k) extras_.finished(rows, columns);
    }

    const Gemm& gemm_;
    const MatrixView a_;
    const MatrixView b_;
    float* const c_;
    const GemmExtras& extras_;
    const PanelKernel kernel_ = panel_kernel();
    PackedOperands& packed_ = packed_operands();
    const std::int64_t layers_ = layers_of(gemm_, extras_);
    const std::int64_t depth_ = round_up(divide_up(gemm_.k, layers_), 16);
    const std::int64_t strips_ =
        divide_up(gemm_.n, std::min(widest_block, block_size / depth_ / widest_panel * widest_panel));
    const std::int64_t bands_ = divide_up(gemm_.m, band_rows);
};

/// In layers of depth, of which all rows of `a` stay in L2, and four of `b` in L1.
void multiply_unpacked(const Gemm& gemm, const void* a, const void* b, float* c, const GemmExtras& extras) {
    const std::int64_t most_depth = gemm.m <= 4 ? 4096 : 1280;
    const std::int64_t layers = divide_up(gemm.k, most_depth);
    for (std::int64_t layer = 0; layer < layers; ++layer) {
        const Range depth = share(gemm.k, layer, layers, 16);
        const MatrixView rows = part_of(gemm, a, extras, {0, gemm.m}, depth, packed_operands().block);
        multiply_by_dots({gemm.m, gemm.n, depth.size(), static_cast<const float*>(rows.data), rows.steps.row,
                          static_cast<const std::byte*>(b) + depth.begin * size_of(gemm.b_type), gemm.b.leading, c,
                          gemm.c.leading, gemm.accumulates || layer > 0, layer == 0 ? extras.bias : nullptr,
                          gemm.b_type});
    }
    if (extras.finished) extras.finished({0, gemm.m}, {0, gemm.n});
}

/// A product that takes less time than cutting it into blocks and looking ahead would.
bool is_tiny(const Gemm& gemm, const GemmExtras& extras) {
    return std::max({gemm.m, gemm.n, gemm.k}) <= widest_panel && gemm.a_type == DType::f32 && !extras.gather_a &&
           !extras.gather_b;
}

void multiply_tiny(const Gemm& gemm, const void* a, const void* b, float* c, const GemmExtras& extras) {
    const PanelKernel kernel = panel_kernel();
    float* const panels = packed_operands().block;
    kernel.pack(panels, gemm.k * kernel.width, {b, gemm.b.steps(), gemm.b_type}, gemm.k, gemm.n);
    kernel.multiply({gemm.m, gemm.k, static_cast<const float*>(a), gemm.a.steps(), panels, c, gemm.c.leading,
                     gemm.accumulates, gemm.n, extras.bias});
    if (extras.finished) extras.finished({0, gemm.m}, {0, gemm.n});
}

}  // namespace

bool is_better_unpacked(const Gemm& gemm) {
    return !gemm.a.is_transposed && gemm.b.is_transposed && gemm.m < 32 && gemm.k >= 64;
}

void panel_gemm(const Gemm& gemm, const void* a, const void* b, float* c, const GemmExtras& extras) {
    if (gemm.m == 0 || gemm.n == 0) return;
    if (is_better_unpacked(gemm) && !extras.gather_b) return multiply_unpacked(gemm, a, b, c, extras);
    if (is_tiny(gemm, extras)) return multiply_tiny(gemm, a, b, c, extras);
    PanelGemm(gemm, a, b, c, extras).run();
}

}  // namespace tenon::onednn
