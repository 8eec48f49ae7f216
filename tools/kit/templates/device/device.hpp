#pragma once

#include <tenon/plugin/device.hpp>

/// Opens the device that has this position in the plugin's list.
std::unique_ptr<tenon::plugin::Device> open_device(int index);
