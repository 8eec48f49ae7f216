#pragma once

#include <vector>

#include "driver.hpp"

namespace opencl {

/// The devices of all platforms that can run our kernels. If there is none, it throws the reason.
std::vector<cl_device_id> find_devices();

}  // namespace opencl
