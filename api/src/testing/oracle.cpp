#include "oracle.hpp"
#include <tenon/core/base_ops.hpp>
#include "host_array.hpp"

#include "error_rules.hpp"
#include "rounding.hpp"

namespace tenon::differential {
namespace {

/// Each element's place in its storage.
std::vector<std::int64_t> places_of(const Array& array) {
    std::vector<std::int64_t> places = element_offsets(array.shape(), array.strides());
    const auto first = static_cast<std::int64_t>(array.offset() / size_of(array.dtype()));
    for (std::int64_t& place : places) place += first;
    return places;
}

/// Charges the rounding with which a kernel stores a floating result.
void round_to_dtype(Estimate& result) {
    auto* values = static_cast<double*>(result.values.own_address());
    for (std::size_t at = 0; at < result.bounds.size(); ++at) {
        result.bounds[at] = converted_bound(result.dtype, values[at], result.bounds[at]);
        if (result.bounds[at] == 0) values[at] = rounded(result.dtype, values[at]);
    }
}

}  // namespace

Estimate Oracle::estimate(const Array& array) const {
    Estimate result = blank_estimate(array);
    copy_elements(array, result.values);
    const auto found = shadows_.find(array.storage().get());
    if (found == shadows_.end() || found->second.storage.expired()) return result;
    const Shadow& shadow = found->second;
    const std::vector<std::int64_t> places = places_of(array);
    auto* values = is_floating(array.dtype()) ? static_cast<double*>(result.values.own_address()) : nullptr;
    for (std::size_t at = 0; at < places.size(); ++at) {
        result.bounds[at] = shadow.bounds[places[at]];
        if (values != nullptr && result.bounds[at] > 0) values[at] = shadow.values[places[at]];
    }
    return result;
}

void Oracle::run(const Op& op, const Call& call, const KernelInfo& /*kernel*/,
                 const std::function<void()>& /*launch*/) {
    std::erase_if(shadows_, [](const auto& entry) { return entry.second.storage.expired(); });
    Estimates inputs;
    for (const ArrayRef input : call.inputs) inputs.push_back(estimate(*input));
    Estimates results = &op == &base::map_op ? estimate_map(call, inputs) : estimate_kernel(op, call, inputs);
    for (std::size_t at = 0; at < results.size(); ++at) store(std::move(results[at]), *call.outputs[at]);
}

void Oracle::store(Estimate result, const Array& output) {
    const bool is_real = is_floating(output.dtype());
    if (is_real) round_to_dtype(result);
    copy_elements(result.values, output);

    const Storage* storage = output.storage().get();
    const bool is_exact =
        std::all_of(result.bounds.begin(), result.bounds.end(), [](double each) { return each == 0; });
    if (is_exact && !shadows_.contains(storage)) return;
    Shadow& shadow = shadows_[storage];
    shadow.storage = output.storage();
    shadow.bounds.resize(storage->bytes() / size_of(output.dtype()));
    shadow.values.resize(is_real ? shadow.bounds.size() : 0);
    const std::vector<std::int64_t> places = places_of(output);
    const auto* values = static_cast<const double*>(result.values.own_address());
    for (std::size_t at = 0; at < places.size(); ++at) {
        shadow.bounds[places[at]] = std::isnan(result.bounds[at]) ? unbounded : result.bounds[at];
        if (is_real) shadow.values[places[at]] = values[at];
    }
}

}  // namespace tenon::differential
