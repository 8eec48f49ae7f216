// Where and how the modules that are being made get their first values.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Options of InitScope. What is left out stays as an outer scope has it, or else is f32 and the current device.
struct InitOptions {
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
    /// Nothing is drawn, for weights that are about to be loaded. Those that would have been hold NaN until then.
    bool skip = false;
    /// The same, and they take no memory, for a loader that replaces each with `set_data`.
    bool shapes_only = false;
};

/// While it lives, this thread's new parameters and buffers go to that device, and the floating ones to that dtype.
class InitScope {
public:
    [[nodiscard]] explicit InitScope(const InitOptions& options);
    ~InitScope();
    InitScope(const InitScope&) = delete;
    InitScope& operator=(const InitScope&) = delete;

private:
    InitOptions options_;
    const InitOptions* outer_;
};

/// Makes a module in a scope that skips: `auto model = nn::skip_init<Model>(config);`.
template <class Model, class... Arguments>
Model skip_init(Arguments&&... arguments) {
    const InitScope scope({.skip = true});
    return Model(std::forward<Arguments>(arguments)...);
}

}  // namespace tenon::nn
#pragma GCC visibility pop
