// The one place where a status of oneDNN's C API is checked. Its C++ API throws by itself.
#pragma once

#include <dnnl.h>
#include <dnnl_debug.h>

#include <new>
#include <stdexcept>
#include <string>

namespace tenon::onednn {

inline void check(dnnl_status_t status, const char* what) {
    if (status == dnnl_out_of_memory) throw std::bad_alloc();
    if (status != dnnl_success)
        throw std::runtime_error(std::string("oneDNN's ") + what + ": " + dnnl_status2str(status));
}

}  // namespace tenon::onednn
