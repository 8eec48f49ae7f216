#include "map_batch.hpp"
#include "ops/core_ops.hpp"

namespace tenon::internal {

void MapBatch::add(const expression::Program& program, List<ArrayRef> arguments, List<ArrayRef> destinations) {
    if (destinations[0]->numel() == 0) return;  // or the whole launch would be taken apart
    const Device device = destinations[0]->device();
    auto launch = std::find_if(launches_.begin(), launches_.end(),
                               [&](const Launch& each) { return each.program == &program && each.device == device; });
    if (launch == launches_.end()) launch = launches_.insert(launch, {&program, device});
    for (const std::int64_t argument : program.inputs) launch->inputs.push_back(arguments[argument]);
    launch->outputs.insert(launch->outputs.end(), destinations.begin(), destinations.end());
    ++launch->count;
}

void MapBatch::run() const {
    for (const Launch& launch : launches_) {
        apply(base::map_each_op, launch.inputs, launch.program->attributes.with({"count", launch.count}),
              launch.outputs);
    }
}

}  // namespace tenon::internal
