#include "anomaly.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/math.hpp>
#include <tenon/ops/reduce.hpp>

#include <cmath>

#include "array/watcher.hpp"
#include "dispatch/plan.hpp"
#include "process/log.hpp"

namespace tenon {
namespace internal {
namespace {

bool holds_nan(ArrayRef array) {
    if (!array || !is_floating(array->dtype())) return false;
    const Tensor tensor(*array);
    return array->is_immediate() ? std::isnan(tensor.item()) : any(isnan(tensor)).item<bool>();
}

}  // namespace

class NanWatcher final : public Watcher {
public:
    Arrays apply(const Op& op, const Signature& signature) override {
        // First, since the op may overwrite its inputs.
        const bool was_given_nan = std::ranges::any_of(signature.inputs, holds_nan);
        Arrays outputs = tenon::apply(op, signature.inputs, signature.attributes, signature.destinations);
        if (!std::ranges::any_of(outputs, holds_nan)) return outputs;
        if (!was_given_nan) fail("it made a NaN from ", describe(signature.inputs), ", which held none");
        // Data may mark what is missing by NaN, so this is no error.
        if (!std::exchange(has_warned_, true)) {
            log(TENON_LOG_WARNING, text_of("DetectAnomaly: a NaN came from outside, in one of ",
                                           describe(signature.inputs), layer ? ", to " + *layer : ""));
        }
        return outputs;
    }

    Watcher* const outer = active;
    LayerName layer;

private:
    bool has_warned_ = false;
};

LayerName* running_layer() {
    auto* watcher = dynamic_cast<NanWatcher*>(Watcher::active);
    return watcher != nullptr ? &watcher->layer : nullptr;
}

}  // namespace internal

DetectAnomaly::DetectAnomaly() : watcher_(std::make_unique<internal::NanWatcher>()) {
    internal::Watcher::active = watcher_.get();
}

DetectAnomaly::~DetectAnomaly() {
    internal::Watcher::active = watcher_->outer;
}

}  // namespace tenon
