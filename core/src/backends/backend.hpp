// The dispatch table: which kernels are asked, in which order, for each op on one device.
#pragma once

#include <tenon/core/small_vector.hpp>

#include <map>

#include "plugin_loader.hpp"

namespace tenon::internal {

/// A device with a choice of plugins. Backends live for ever, so plans can refer to them.
class Backend {
public:
    /// The backend that a TENON_BACKEND value names.
    static const Backend& select(std::string_view selection);

    /// That of this thread's innermost scope, else the default.
    static const Backend& current();

    /// The innermost scope's backend that is on `device`, else the default if it is, else all plugins of that device.
    static const Backend& on(Device device);

    /// Each of the first `ranked` plugins beats all later ones, whatever their kernels' priorities. The rest are
    /// equals.
    Backend(Device device, std::vector<const Plugin*> plugins, std::size_t ranked);

    Device device() const { return device_; }
    /// What selected it, and would again on another thread.
    const std::string& selection() const { return selection_; }
    const std::vector<const Plugin*>& plugins() const { return plugins_; }

    std::size_t ranked_count() const { return ranked_; }

    /// That of a kernel's plugin; lower is better.
    std::size_t rank_of(const Kernel& kernel) const;

    /// The kernels for an op, best first.
    List<const Kernel*> candidates(std::string_view op) const;

private:
    Device device_;
    std::string selection_;
    std::vector<const Plugin*> plugins_;
    std::size_t ranked_;
    std::map<std::string, std::vector<const Kernel*>, std::less<>> candidates_;
};

/// Makes a device's name without an index, such as "cuda", mean device `index` of that kind, modulo their number.
void set_default_device_index(int index);

}  // namespace tenon::internal
