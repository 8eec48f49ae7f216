// Calling a library that is loaded at its first use, so that only programs that read its format wait for it or need it.
#pragma once

namespace tenon::internal {

/// Throws if the library is not installed. It stays loaded.
void* find_system_function(const char* soname, const char* name);

}  // namespace tenon::internal

/// `function` of the library `soname`, with the type that its header declares.
#define TENON_SYSTEM_FUNCTION(soname, function)                                                  \
    ([] {                                                                                        \
        static void* const address = ::tenon::internal::find_system_function(soname, #function); \
        return reinterpret_cast<decltype(&function)>(address);                                   \
    }())
