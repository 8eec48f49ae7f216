// A packed layer as one matrix product, bound by the FMA units, or with few rows by memory. The weight lies in panels
// of columns. A *slice* of a panel, of at most 512 in depth, stays in L2 while a block of rows passes it. A
// convolution's rows are read where they lie in the padded image.
#include <optional>

#include "packed_layer.hpp"
#include "patches.hpp"

namespace tenon::onednn {
namespace {

using namespace plugin;

constexpr std::int64_t most_slice_depth = 512;
constexpr std::int64_t most_block_rows = 40 * packed_tile_rows;

class DirectMethod : public LayerMethod {
public:
    DirectMethod(const Problem& problem, const Layer& layer) : layer_(layer), grid_(layer, layer.rows) {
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
    std::int64_t workspace_size() const override { return pads() ? layer_.image[0] * patches_->padded_size() : 0; }

    void pack(const float* weight, float* packed, float* /*workspace*/) const override {
        parallel(layer_.threads, [&](int part) {
            const Range panels = share(layer_.panel_count(), part, layer_.threads);
            for (std::int64_t panel = panels.begin; panel < panels.end; ++panel)
                layer_.copy_panel(weight, panel, {0, layer_.depth},
                                  packed + panel * layer_.kernel.width * layer_.depth);
        });
    }

    void run(const LayerOperands& given) const override {
        LayerOperands operands = given;
        if (pads()) operands.x = pad(given.x, given.workspace);
        parallel(layer_.threads, [&](int part) {
            const Range rows = grid_.rows_of(part);
            const std::int64_t blocks = divide_up(rows.size(), most_block_rows);
            for (std::int64_t block = 0; block < blocks; ++block) {
                const Range within = share(rows.size(), block, blocks, packed_tile_rows);
                run_block(operands, {rows.begin + within.begin, rows.begin + within.end}, grid_.panels_of(part));
            }
        });
    }

private:
    struct Slice {
        std::int64_t first;
        std::vector<Stretch> stretches;
    };

    bool pads() const { return patches_ && patches_->has_padding(); }

    const float* pad(const float* images, float* padded) const {
        const int threads = layer_.image[0] > 1 ? layer_.threads : 1;
        parallel(threads, [&](int part) {
            const Range mine = share(layer_.image[0], part, threads);
            for (std::int64_t image = mine.begin; image < mine.end; ++image)
                patches_->pad(images + image * patches_->image_size(), padded + image * patches_->padded_size());
        });
        return padded;
    }

    void run_block(const LayerOperands& operands, Range rows, Range panels) const {
        std::int64_t offsets[most_block_rows];
        if (patches_) patches_->write_pixel_offsets(rows, offsets);
        for (std::int64_t row = 0; !patches_ && row < rows.size(); ++row)
            offsets[row] = (rows.begin + row) * layer_.depth;
        for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
            const Range columns = layer_.panel_columns(panel);
            const std::int64_t padded =
                columns.size() == layer_.kernel.width ? columns.size() : round_up(columns.size(), layer_.kernel.lanes);
            const std::int64_t corner = rows.begin * layer_.columns + columns.begin;
            for (const Slice& slice : slices_) {
                layer_.kernel.multiply(
                    {rows.size(), columns.size(), operands.x, offsets, slice.stretches,
                     operands.packed + columns.begin * layer_.depth + slice.first * padded, operands.y + corner,
                     layer_.columns, slice.first > 0,
                     &slice == &slices_.back() ? operands.ending.at(columns.begin, corner) : Ending()});
            }
        }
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
