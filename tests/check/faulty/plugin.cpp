#include <tenon/plugin/plugin.hpp>

#include "kernels.hpp"

TENON_PLUGIN(FAULT, "1.0", plugin) {
    plugin.add(faulty_kernel(FAULT));
}
