#include <tenon/nn/hooks.hpp>

#include "autograd/anomaly.hpp"
#include "module_place.hpp"
#include "type_name.hpp"

namespace tenon {

/// A module replaces this whole, since its clones share it.
struct internal::ModuleHooks {
    std::vector<HookSlot<nn::ForwardPreHook>> before;
    std::vector<HookSlot<nn::ForwardHook>> after;
};

namespace nn {
namespace {

using internal::ModuleHooks;

template <class Function>
HookHandle add_hook(const Module& module, std::shared_ptr<const ModuleHooks>& hooks,
                    std::vector<internal::HookSlot<Function>> ModuleHooks::* list, Function hook) {
    if (dynamic_cast<const Hookable*>(&module) == nullptr) {
        const std::string type = internal::type_name(module);
        fail(type, " cannot have hooks, since Tenon does not see its calls. Derive it from nn::WithHooks<", type,
             ">, and rename its operator() to forward");
    }
    const auto changed = std::make_shared<ModuleHooks>(hooks ? *hooks : ModuleHooks());
    std::erase_if((*changed).*list, [](const auto& slot) { return !slot.get(); });
    hooks = changed;
    return ((*changed).*list).emplace_back(std::move(hook)).handle();
}

template <class Function, class... Earlier>
Tensor pass_through(const std::vector<internal::HookSlot<Function>>& slots, Tensor value, const Earlier&... earlier) {
    for (const auto& slot : slots) {
        const auto hook = slot.get();
        if (Tensor replacement = hook ? (*hook)(earlier..., value) : Tensor(); replacement.defined())
            value = std::move(replacement);
    }
    return value;
}

/// Under DetectAnomaly, has the nodes that are made meanwhile note the layer.
class RunningLayer {
public:
    explicit RunningLayer(const Module& module) : name_(internal::running_layer()) {
        if (name_ != nullptr)
            outer_ = std::exchange(*name_, std::make_shared<std::string>(internal::ModulePlace::path_of(module)));
    }

    ~RunningLayer() {
        if (name_ != nullptr) *name_ = std::move(outer_);
    }

    RunningLayer(const RunningLayer&) = delete;
    RunningLayer& operator=(const RunningLayer&) = delete;

private:
    internal::LayerName* name_;
    internal::LayerName outer_;
};

}  // namespace

HookHandle Module::register_forward_pre_hook(ForwardPreHook hook) {
    return add_hook(*this, hooks_, &ModuleHooks::before, std::move(hook));
}

HookHandle Module::register_forward_hook(ForwardHook hook) {
    return add_hook(*this, hooks_, &ModuleHooks::after, std::move(hook));
}

Tensor Hookable::run(const Tensor& input, const void* body, Tensor (*invoke)(const void*, const Tensor&)) const {
    const RunningLayer running(*this);
    try {
        if (!hooks_) return invoke(body, input);
        const std::shared_ptr<const ModuleHooks> hooks = hooks_;  // a hook may add another
        const Tensor given = pass_through(hooks->before, input);
        return pass_through(hooks->after, invoke(body, given), given);
    } catch (Error& error) {
        if (!error.is_located()) error.locate_in(internal::ModulePlace::path_of(*this));
        throw;
    }
}

}  // namespace nn
}  // namespace tenon
