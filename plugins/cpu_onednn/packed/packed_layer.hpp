// The kernels of `pack_weight` and `packed_layer`. A *method* is both: a layout of the weight, and the way to use it.
#pragma once

#include <tenon/plugin/kernel.hpp>

#include "packed_products.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {

/// A linear layer, or a convolution of one group, as a product of `[rows, depth]` and `[depth, columns]`.
struct Layer {
    /// From the problem of either op.
    explicit Layer(const plugin::Problem& problem);

    /// Copies some of the weight's columns to `[depth, columns]`, with the rows padded to whole vectors by zeros.
    void copy_panel(const float* from, Range panel, float* to) const;

    PackedKernel kernel = packed_kernel();
    plugin::TensorInfo weight;
    plugin::Dims image;
    plugin::Dims result;
    std::int64_t rows = 0;
    std::int64_t depth = 0;
    std::int64_t columns = 0;
    int threads = 1;
};

/// Calls `visit(piece)` for each piece of `whole`, all but the last of that size.
template <class Visit>
void for_each_piece(Range whole, std::int64_t size, const Visit& visit) {
    for (std::int64_t first = whole.begin; first < whole.end; first += size)
        visit(Range{first, std::min(whole.end, first + size)});
}

struct LayerOperands {
    const float* x;
    const float* weight;
    const float* packed;
    Ending ending;
    float* y;
    float* workspace;
};

/// Sizes are in floats.
class LayerMethod {
public:
    virtual ~LayerMethod() = default;

    virtual std::int64_t packed_size() const = 0;
    /// Of either call.
    virtual std::int64_t workspace_size() const = 0;
    virtual void pack(const float* weight, float* packed, float* workspace) const = 0;
    virtual void run(const LayerOperands& operands) const = 0;
};

/// Each thread's part of a product, as even in time as a grid of them can be.
class ProductGrid {
public:
    /// Columns are shared out in multiples of `width`.
    ProductGrid(const Layer& layer, std::int64_t rows, std::int64_t width);

    Range rows_of(int part) const { return share(rows_, part / column_parts_, row_parts_); }
    Range columns_of(int part) const { return share(columns_, part % column_parts_, column_parts_, width_); }

private:
    std::int64_t rows_;
    std::int64_t columns_;
    std::int64_t width_;
    int row_parts_ = 1;
    int column_parts_ = 1;
};

/// Fetching a weight from memory takes about as long as multiplying this many rows by it.
inline constexpr std::int64_t rows_per_fetch = 16;

std::unique_ptr<LayerMethod> direct_method(const plugin::Problem& problem, const Layer& layer);

/// Null unless tiles of that side suit the layer, and are likely to be its fastest method.
std::unique_ptr<LayerMethod> winograd_method(const plugin::Problem& problem, const Layer& layer, int tile_side);

/// For both ops. A `tile_side` of 0 is the direct method.
template <int tile_side>
std::unique_ptr<plugin::Plan> prepare_packed(const plugin::Problem& problem);

}  // namespace tenon::onednn
