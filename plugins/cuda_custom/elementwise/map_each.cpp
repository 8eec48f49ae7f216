#include "map.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

/// Every driver takes this many bytes of kernel parameters.
constexpr std::size_t parameter_bytes = 4096;

/// A launch's cost grows with its parameters, so a few maps get a kernel with room for only this many.
constexpr std::size_t few_maps = 12;

struct FlatMap {
    std::vector<ItemOperand> operands;
    std::vector<Binding> bindings;
    i64 count = 0;
    bool is_aligned = true;
};

/// Map `index` of the problem, unless one of its operands is neither a single value nor laid out like the others.
std::optional<FlatMap> flat_map(const Problem& problem, int index, int inputs, int outputs) {
    FlatMap map;
    std::vector<TensorInfo> tensors;
    for (int at = 0; at < inputs + outputs; ++at) {
        const bool is_input = at < inputs;
        const int number = is_input ? index * inputs + at : index * outputs + at - inputs;
        tensors.push_back(is_input ? problem.input(number) : problem.output(number));
        map.bindings.push_back(map_binding(is_input ? number : problem.input_count() + number, tensors.back()));
    }
    const Loop loop = broadcast_loop(tensors.back().shape, tensors).ordered_by(inputs).coalesced();
    if (loop.rank() > 1) return std::nullopt;
    map.count = loop.count();
    for (int at = 0; at < inputs + outputs; ++at) {
        const TensorInfo& tensor = tensors[at];
        const i64 stride = loop.strides[at][0];
        if (stride > 1) return std::nullopt;
        // A map of one element could go either way, and this way it joins the maps around it.
        const bool moves = at >= inputs || (map.count == 1 ? tensor.rank() > 0 : stride == 1);
        map.operands.push_back({tensor.dtype, tensor.is_immediate ? "immediate" : moves ? "packed" : "repeated"});
        if (moves && tensor.alignment < 16) map.is_aligned = false;
    }
    return map;
}

int width_of(std::span<const ItemOperand> operands) {
    int width = 8;
    for (const ItemOperand& each : operands) {
        if (each.access == "packed") width = std::min(width, full_width(each.dtype));
    }
    return width;
}

/// Adds one launch for `maps`, whose operands are all alike.
void launch(Recipe& recipe, const Program& program, std::span<const FlatMap> maps, std::size_t capacity) {
    const std::vector<ItemOperand>& operands = maps[0].operands;
    const int width = width_of(operands);
    std::vector<Binding> bindings{error_record};
    Words extents;
    i64 blocks = 0;
    bool is_wide = false;
    for (std::size_t at = 0; at < capacity; ++at) {
        MapExtent extent{.first_block = ~0U};
        if (at < maps.size()) {
            extent = {static_cast<u64>(maps[at].count), static_cast<u32>(blocks), maps[at].is_aligned};
            bindings.insert(bindings.end(), maps[at].bindings.begin(), maps[at].bindings.end());
            blocks += blocks_for(ceil_divide(maps[at].count, width));
            is_wide = is_wide || maps[at].count >= i64{1} << 31;
        }
        for (const u64 word : words_of(extent)) extents.push_back(word);
    }
    bindings.resize(1 + capacity * operands.size());

    Source source = Addressing(is_wide).source("map_each.cu").constant("capacity", static_cast<i64>(capacity));
    define_item(source, program, operands, width);
    recipe.launch(source, "map_each", blocks, std::move(bindings), extents);
}

}  // namespace

std::optional<Recipe> plan_map_each(const Problem& problem, const Gpu&) {
    const Program program(problem);
    const auto count = static_cast<int>(problem.integer("count"));
    const int inputs = problem.input_count() / count;
    const int outputs = problem.output_count() / count;
    const std::size_t room = (parameter_bytes - sizeof(u64)) / ((inputs + outputs) * sizeof(u64) + sizeof(MapExtent));
    if (program.uses_position() || room < 2) return std::nullopt;

    std::vector<FlatMap> maps;
    for (int index = 0; index < count; ++index) {
        std::optional<FlatMap> map = flat_map(problem, index, inputs, outputs);
        if (!map) return std::nullopt;
        maps.push_back(std::move(*map));
    }

    Recipe recipe;
    for (auto first = maps.begin(); first != maps.end();) {
        const auto is_alike = [&](const FlatMap& map) { return map.operands == first->operands; };
        const auto last = std::stable_partition(first + 1, maps.end(), is_alike);
        const std::size_t capacity = last - first <= few_maps ? std::min(few_maps, room) : room;
        while (first != last) {
            const auto taken = std::min<std::ptrdiff_t>(last - first, static_cast<std::ptrdiff_t>(capacity));
            launch(recipe, program, std::span(first, first + taken), capacity);
            first += taken;
        }
    }
    return recipe;
}

}  // namespace tenon::cuda_custom
