// A packed layer as one matrix product, bound by the FMA units, or with few rows by memory. The weight lies in panels
// of columns. A *slice* of a panel, of at most 512 in depth, stays in L2 while a block of rows passes it. A
// convolution's rows are read where they lie in the padded image.
#include <optional>

#include "convolution/patches.hpp"
#include "packed_layer.hpp"

namespace tenon::onednn {
namespace {

using namespace plugin;

constexpr std::int64_t most_slice_depth = 512;
constexpr std::int64_t most_block_rows = 40 * packed_tile_rows;

class DirectMethod : public LayerMethod {
public:
    DirectMethod(const Problem& problem, const Layer& layer)
        : layer_(layer), grid_(layer, layer.rows, layer.kernel.width) {
        if (layer.weight.rank() > 2) patches_.emplace(problem, layer.image, layer.weight.shape, layer.result);
        const std::int64_t count = divide_up(layer.depth, most_slice_depth);
        for (std::int64_t index = 0; index < count; ++index) {
            const Range depths = share(layer.depth, index, count);
            std::vector<Stretch>& stretches = slices_.emplace_back(Slice{depths.begin}).stretches;
            for (std::int64_t at = depths.begin; at < depths.end; ++at) {
                const std::int64_t offset = patches_ ? patches_->filter_offsets()[at] : at;
                if (stretches.empty() || stretches.back().offset + stretches.back().length != offset)
                    stretches.push_back({offset, 0});
                ++stretches.back().length;
            }
        }
    }

    std::int64_t packed_size() const override { return layer_.depth * round_up(layer_.columns, layer_.kernel.lanes); }
    std::int64_t workspace_size() const override { return patches_ ? patches_->room_size() : 0; }

    void pack(const float* weight, float* packed, float* /*workspace*/) const override {
        parallel(layer_.threads, [&](int part) {
            const std::int64_t width = layer_.kernel.width;
            for_each_piece(share(layer_.columns, part, layer_.threads, width), width,
                           [&](Range panel) { layer_.copy_panel(weight, panel, packed + panel.begin * layer_.depth); });
        });
    }

    void run(const LayerOperands& given) const override {
        LayerOperands operands = given;
        if (patches_) operands.x = patches_->padded(given.x, given.workspace, layer_.threads);
        parallel(layer_.threads, [&](int part) {
            const Range rows = grid_.rows_of(part);
            const std::int64_t blocks = divide_up(rows.size(), most_block_rows);
            for (std::int64_t block = 0; block < blocks; ++block) {
                run_block(operands, share(rows.size(), block, blocks, packed_tile_rows).shifted(rows.begin),
                          grid_.columns_of(part));
            }
        });
    }

private:
    struct Slice {
        std::int64_t first;
        std::vector<Stretch> stretches;
    };

    void run_block(const LayerOperands& operands, Range rows, Range columns) const {
        std::int64_t offsets[most_block_rows];
        if (patches_) patches_->write_pixel_offsets(rows, offsets);
        for (std::int64_t row = 0; !patches_ && row < rows.size(); ++row)
            offsets[row] = (rows.begin + row) * layer_.depth;
        for_each_piece(columns, layer_.kernel.width, [&](Range panel) {
            const std::int64_t padded = round_up(panel.size(), layer_.kernel.lanes);
            const std::int64_t corner = rows.begin * layer_.columns + panel.begin;
            const Ending ending = operands.ending.at(panel.begin, corner);
            for (const Slice& slice : slices_) {
                const float* weights = operands.packed + panel.begin * layer_.depth + slice.first * padded;
                layer_.kernel.multiply({rows.size(), panel.size(), operands.x, offsets, slice.stretches, weights,
                                        operands.y + corner, layer_.columns, slice.first > 0,
                                        &slice == &slices_.back() ? ending : Ending()});
            }
        });
    }

    Layer layer_;
    ProductGrid grid_;
    std::optional<Patches> patches_;
    std::vector<Slice> slices_;
};

}  // namespace

std::unique_ptr<LayerMethod> direct_method(const Problem& problem, const Layer& layer) {
    return std::make_unique<DirectMethod>(problem, layer);
}

}  // namespace tenon::onednn
