// NVIDIA's libraries for matrices and transforms. They are large and few programs need them, so each is loaded when it
// first has a problem to solve.
#pragma once

#include <tenon/plugin/host.hpp>

#include <dlfcn.h>

#include "planning/planners.hpp"

namespace tenon::cuda_custom {

PlanFunction plan_with_cusolver, plan_fft;

class Library {
public:
    Library(const std::string& name, int version)
        : handle_(dlopen((name + ".so." + std::to_string(version)).c_str(), RTLD_NOW | RTLD_LOCAL)) {
        if (handle_ == nullptr) log(TENON_LOG_WARNING, std::string("cuda_custom cannot load ") + dlerror());
    }

    bool is_loaded() const { return handle_ != nullptr; }

    /// Calls the function `name`, whose type is `Function`, and throws unless its status is 0.
    template <class Function, class... Arguments>
    void call(const char* name, Arguments... arguments) const {
        auto* const function = reinterpret_cast<Function*>(dlsym(handle_, name));
        if (function == nullptr) throw std::runtime_error(dlerror());
        if (const auto status = static_cast<int>(function(arguments...)); status != 0)
            throw std::runtime_error(std::string(name) + " failed with status " + std::to_string(status));
    }

private:
    void* handle_;
};

#define TENON_CALL(library, function, ...) (library).call<decltype(function)>(#function, __VA_ARGS__)

}  // namespace tenon::cuda_custom
