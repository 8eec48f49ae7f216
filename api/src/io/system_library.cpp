#include "system_library.hpp"

#include <tenon/core/error.hpp>

#include <dlfcn.h>

namespace tenon::internal {

void* find_system_function(const char* soname, const char* name) {
    void* library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    void* function = library != nullptr ? dlsym(library, name) : nullptr;
    if (function == nullptr) fail("reading it needs ", soname, ", which cannot be loaded: ", dlerror());
    return function;
}

}  // namespace tenon::internal
