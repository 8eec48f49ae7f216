#include "packed_layer.hpp"

#include <tenon/plugin/loop.hpp>

namespace tenon::onednn {
namespace {

using namespace plugin;

enum Input { x_in, weight_in, bias_in, addend_in, packed_in };

bool is_packing(const Problem& problem) {
    return problem.op() == "pack_weight";
}

class PackingPlan : public Plan {
public:
    explicit PackingPlan(std::unique_ptr<LayerMethod> method) : method_(std::move(method)) {}

    std::size_t workspace_size() const override { return method_->workspace_size() * sizeof(float); }
    std::size_t opaque_size() const override { return method_->packed_size() * sizeof(float); }

    void run(const Launch& launch) const override {
        method_->pack(launch.input<float>(0), launch.output<float>(0), launch.workspace<float>());
    }

private:
    std::unique_ptr<LayerMethod> method_;
};

class LayerPlan : public Plan {
public:
    LayerPlan(std::unique_ptr<LayerMethod> method, bool relu) : method_(std::move(method)), relu_(relu) {}

    std::size_t workspace_size() const override { return method_->workspace_size() * sizeof(float); }

    void run(const Launch& launch) const override {
        method_->run({launch.input<float>(x_in),
                      launch.input<float>(weight_in),
                      launch.input<float>(packed_in),
                      {launch.input<float>(bias_in), launch.input<float>(addend_in), relu_},
                      launch.output<float>(0),
                      launch.workspace<float>()});
    }

private:
    std::unique_ptr<LayerMethod> method_;
    bool relu_;
};

bool has_plain_operands(const Problem& problem) {
    const auto is_plain = [&](int at) { return !problem.has_input(at) || problem.input(at).is_channels_last(); };
    return problem.has_input(packed_in) && is_plain(x_in) && is_plain(addend_in) &&
           problem.output(0).is_channels_last() &&
           (!problem.has_input(bias_in) || problem.input(bias_in).is_contiguous());
}

}  // namespace

Layer::Layer(const Problem& problem)
    : weight(problem.input(is_packing(problem) ? 0 : weight_in)),
      image(is_packing(problem) ? problem.integers("shape") : problem.input(x_in).shape),
      result{image[0], weight.shape[0]},
      rows(image[0]),
      depth(weight.numel() / weight.shape[0]),
      columns(weight.shape[0]) {
    for (int axis = 0; axis + 2 < weight.rank(); ++axis) {
        const std::int64_t reach = (weight.shape[axis + 2] - 1) * problem.integers("dilation")[axis] + 1;
        const std::int64_t room = image[axis + 2] + 2 * problem.integers("padding")[axis] - reach;
        rows *= result.emplace_back(room / problem.integers("stride")[axis] + 1);
    }
    threads = threads_for(static_cast<double>(rows + 1) * static_cast<double>(weight.numel()), problem.thread_count());
}

void Layer::copy_panel(const float* from, Range panel, float* to) const {
    // The depth counts through the window and then the channels, as a channels-last patch does.
    Loop filter{{weight.shape.begin() + 1, weight.shape.end()}, {{weight.strides.begin() + 1, weight.strides.end()}}};
    for (Dims* each : {&filter.shape, filter.strides.data()}) std::ranges::rotate(*each, each->begin() + 1);
    const std::int64_t padded = round_up(panel.size(), kernel.lanes), step = weight.strides[0];
    for (std::int64_t at = 0; at < depth; ++at, to += padded) {
        const float* row = from + filter.offset(0, at) + panel.begin * step;
        for (std::int64_t column = 0; column < panel.size(); ++column) to[column] = row[column * step];
        std::fill(to + panel.size(), to + padded, 0.0F);
    }
}

ProductGrid::ProductGrid(const Layer& layer, std::int64_t rows, std::int64_t width)
    : rows_(rows), columns_(layer.columns), width_(width) {
    constexpr std::int64_t columns_per_fetch = 4;
    const auto cost = [&](int column_parts) {
        return (divide_up(rows, layer.threads / column_parts) + rows_per_fetch) *
               (round_up(divide_up(columns_, column_parts), width) + columns_per_fetch);
    };
    for (int parts = 2; parts <= layer.threads; ++parts) {
        if (layer.threads % parts == 0 && cost(parts) < cost(column_parts_)) column_parts_ = parts;
    }
    row_parts_ = layer.threads / column_parts_;
}

template <int tile_side>
std::unique_ptr<Plan> prepare_packed(const Problem& problem) {
    const Layer layer(problem);
    if (layer.weight.rank() > 2 && problem.integer("groups") != 1) return nullptr;
    // Many rows by a single column would leave all lanes idle but one, where a plain matmul fills them along the depth.
    if (layer.weight.rank() == 2 && layer.columns == 1 && layer.rows > packed_tile_rows) return nullptr;
    if (!is_packing(problem) && !has_plain_operands(problem)) return nullptr;
    auto method = tile_side == 0 ? direct_method(problem, layer) : winograd_method(problem, layer, tile_side);
    if (!method) return nullptr;
    if (is_packing(problem)) return std::make_unique<PackingPlan>(std::move(method));
    if (problem.input(packed_in).numel() != method->packed_size() * sizeof(float))
        throw std::invalid_argument("the packed weight was made for another layer");
    return std::make_unique<LayerPlan>(std::move(method), problem.integer("relu") != 0);
}

template std::unique_ptr<Plan> prepare_packed<0>(const Problem& problem);
template std::unique_ptr<Plan> prepare_packed<2>(const Problem& problem);
template std::unique_ptr<Plan> prepare_packed<4>(const Problem& problem);

}  // namespace tenon::onednn
