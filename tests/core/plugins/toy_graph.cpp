// A graph compiler that claims the views and four of the base ops, and runs them one by one with the reference's
// kernels. It packs the constants once and keeps them in the cache folder. It does not claim the ops that
// TOY_GRAPH_LEAVES lists between commas, and with "parts" among them it declines to compile.
#include <tenon/plugin/on_demand.h>
#include <tenon/plugin/graph.hpp>

#include <algorithm>
#include <utility>

#include "kernels.hpp"

namespace {

using namespace tenon::reference;

bool leaves(std::string_view op) {
    const char* list = std::getenv("TOY_GRAPH_LEAVES");
    return list != nullptr && ("," + std::string(list) + ",").find("," + std::string(op) + ",") != std::string::npos;
}

std::size_t bytes_of(const TensorInfo& tensor) {
    return tensor.numel() * tenon::size_of(tensor.dtype);
}

/// Any view: for each element of the output, the input and the element that it comes from.
class ViewPlan : public Plan {
public:
    explicit ViewPlan(const Problem& view) : size_(tenon::size_of(view.output(0).dtype)) {
        const TensorInfo output = view.output(0);
        for (std::int64_t element = 0; element < output.numel(); ++element) {
            Dims index;
            for (int axis = 0; axis < output.rank(); ++axis)
                index.push_back(element / output.strides[axis] % output.shape[axis]);
            sources_.push_back(view.op() == "reshape" ? std::pair(0, element) : source_of(view, index));
        }
    }

    void run(const Launch& launch) const override {
        std::byte* next = launch.output(0);
        for (const auto& [input, element] : sources_)
            next = std::copy_n(launch.input(input) + element * size_, size_, next);
    }

private:
    static std::pair<int, std::int64_t> source_of(const Problem& view, Dims index) {
        int input = 0;
        if (view.op() == "concat") {
            const std::int64_t axis = view.integer("axis");
            while (index[axis] >= view.input(input).shape[axis]) index[axis] -= view.input(input++).shape[axis];
        }
        const TensorInfo source = view.input(input);
        std::int64_t element = 0;
        for (int axis = 0; axis < source.rank(); ++axis) {
            const std::int64_t from = view.op() == "permute" ? view.integers("axes")[axis] : axis;
            const std::int64_t start = view.op() == "slice" ? view.integers("start")[axis] : 0;
            if (source.shape[from] > 1) element += (start + index[axis]) * source.strides[from];
        }
        return {input, element};
    }

    std::size_t size_;
    std::vector<std::pair<int, std::int64_t>> sources_;
};

Prepare kernel_for(std::string_view op) {
    static const std::map<std::string_view, Prepare> kernels{{"map", prepare_map},
                                                             {"reduce", prepare_reduce},
                                                             {"matmul", prepare_matmul},
                                                             {"gather", prepare_gather},
                                                             {"reshape", prepare_as<ViewPlan>},
                                                             {"permute", prepare_as<ViewPlan>},
                                                             {"slice", prepare_as<ViewPlan>},
                                                             {"concat", prepare_as<ViewPlan>},
                                                             {"broadcast_to", prepare_as<ViewPlan>}};
    return kernels.contains(op) && !leaves(op) ? kernels.at(op) : nullptr;
}

class PartPlan : public Plan {
public:
    explicit PartPlan(const Graph& part) : places_(part.value_count()) {
        for (int value = 0; value < part.value_count(); ++value) places_[value].offset = reserve(part.value(value));
        int operand = 0;
        for (const auto& values : {part.inputs(), part.outputs()}) {
            for (const int value : values) places_[value] = {operand++};
        }
        pack_constants(part);
        for (const Node& node : part.nodes()) add_step(node);
    }

    std::size_t workspace_size() const override { return workspace_size_; }

    void run(const Launch& launch) const override {
        for (const Step& step : steps_) {
            std::vector<void*> buffers;
            for (const Place& place : step.places) buffers.push_back(address_of(place, launch));
            const std::vector<std::size_t> offsets(buffers.size());
            const tenon_launch own{sizeof own, buffers.data(), offsets.data(), launch.workspace(), step.workspace};
            step.plan->run(Launch(own, step.input_count));
        }
    }

private:
    static constexpr int in_workspace = -1, in_constants = -2;

    struct Place {
        /// An operand of the launch, or one of the two above.
        int buffer = in_workspace;
        std::size_t offset = 0;
    };

    struct Step {
        std::unique_ptr<Plan> plan;
        int input_count;
        std::vector<Place> places;
        std::size_t workspace;
    };

    static std::size_t rounded(std::size_t bytes) { return (bytes + 15) / 16 * 16; }
    std::size_t reserve(std::size_t bytes) { return std::exchange(workspace_size_, workspace_size_ + rounded(bytes)); }
    std::size_t reserve(const TensorInfo& tensor) { return reserve(bytes_of(tensor)); }

    void* address_of(const Place& place, const Launch& launch) const {
        if (place.buffer == in_constants) return const_cast<char*>(constants_.data()) + place.offset;
        return place.buffer == in_workspace ? launch.workspace() + place.offset : launch.operand(place.buffer);
    }

    void pack_constants(const Graph& part) {
        const std::filesystem::path folder = host->cache_folder();
        const DiskCache cache(folder.empty() ? folder : folder / "toy_graph");
        const std::optional<std::string> known = cache.find(part.key());
        std::size_t size = 0;
        for (const int value : part.inputs()) {
            if (!part.is_constant(value)) continue;
            const std::size_t bytes = bytes_of(part.value(value));
            places_[value] = {in_constants, std::exchange(size, size + rounded(bytes))};
            if (!known) constants_.append(part.data<char>(value), bytes).resize(size);
        }
        if (known) constants_ = *known;
        if (!known && size > 0) cache.store(part.key(), constants_);

        std::string ops;
        for (const Node& node : part.nodes()) ops.append(" ").append(node.op());
        log(TENON_LOG_INFO, (known ? "toy_graph recalls" : "toy_graph compiles") + ops + ".");
    }

    void add_step(const Node& node) {
        Step& step = steps_.emplace_back(Step{kernel_for(node.op())(node), node.input_count()});
        for (int at = 0; at < node.input_count(); ++at) step.places.push_back(places_[node.input_value(at)]);
        for (int at = 0; at < node.output_count(); ++at) {
            const int value = node.output_value(at);
            step.places.push_back(value >= 0 ? places_[value] : Place{in_workspace, reserve(node.output(at))});
        }
        step.workspace = reserve(step.plan->workspace_size());
    }

    std::vector<Place> places_;
    std::vector<Step> steps_;
    std::string constants_;
    std::size_t workspace_size_ = 0;
};

}  // namespace

TENON_ON_DEMAND("graph");  // so it takes part only where it is named

TENON_PLUGIN("toy_graph", "1", plugin) {
    plugin.add(GraphCompiler{.claims = [](const Graph&, const Node& node) { return kernel_for(node.op()) != nullptr; },
                             .compile = [](const Graph& part) -> std::unique_ptr<Plan> {
                                 return leaves("parts") ? nullptr : std::make_unique<PartPlan>(part);
                             }});
}
