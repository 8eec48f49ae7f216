#include <tenon/nn/moving_average.hpp>

#include "tensor/map_batch.hpp"

namespace tenon::nn {
namespace {

void require_alike(const char* kind, const NamedTensors& averages, const NamedTensors& currents) {
    if (averages.size() != currents.size()) {
        fail("the average has ", averages.size(), " ", kind, ", but the model has ", currents.size());
    }
    for (std::size_t at = 0; at < averages.size(); ++at) {
        const auto& [name, average] = averages[at];
        const auto& [other_name, current] = currents[at];
        if (name == other_name && average.shape() == current.shape() && average.device() == current.device()) continue;
        fail("the average has ", name, " ", average.shape(), " on ", average.device(), " where the model has ",
             other_name, " ", current.shape(), " on ", current.device());
    }
}

/// An average stands still once a step's share of its distance from the model is under half a unit in its last place.
void require_precision(const NamedTensors& averages, double decay) {
    constexpr double largest_dead_zone = 0.01;
    for (const auto& [name, average] : averages) {
        const double half_unit = size_of(average.dtype()) == 2 ? epsilon_of(average.dtype()) / 2 : 0;
        if (decay == 1 || half_unit <= largest_dead_zone * (1 - decay)) continue;
        fail(name, " of the average is ", average.dtype(), ", in which steps with a decay of ", decay,
             " round away; keep the average in f32");
    }
}

template <class Formula>
void update(const NamedTensors& averages, const NamedTensors& currents, double weight, Formula formula) {
    const Array share = Array::immediate(weight);
    internal::MapBatch maps;
    for (std::size_t at = 0; at < averages.size(); ++at) {
        const Tensor& average = averages[at].second;
        maps.add(average.dtype(), {average, currents[at].second, share}, formula, {average});
    }
    maps.run();
}

}  // namespace

void update_moving_average(Module& average, const Module& model, double decay) {
    named("update_moving_average", [&] {
        if (!(decay >= 0 && decay <= 1)) fail("decay must be in [0, 1], but is ", decay);
        const NamedTensors parameters[] = {average.named_parameters(), model.named_parameters()};
        const NamedTensors buffers[] = {average.named_buffers(), model.named_buffers()};
        require_alike("parameters", parameters[0], parameters[1]);
        require_alike("buffers", buffers[0], buffers[1]);
        require_precision(parameters[0], decay);
        update(parameters[0], parameters[1], 1 - decay,
               [](Value old, Value now, Value share) { return where(share == 1, now, old + share * (now - old)); });
        update(buffers[0], buffers[1], 1, [](Value, Value now, Value) { return now; });
    });
}

}  // namespace tenon::nn
