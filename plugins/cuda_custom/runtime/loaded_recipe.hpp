// The one kind of plan that this plugin has.
#pragma once

#include "device.hpp"

namespace tenon::cuda_custom {

/// A recipe whose kernels `load` puts on the device, so that a run only fills in addresses and launches.
class LoadedRecipe final : public plugin::Plan {
public:
    LoadedRecipe(Recipe recipe, CudaDevice& device);

    std::size_t workspace_size() const override { return recipe_.workspace_size; }
    std::size_t opaque_size() const override { return recipe_.opaque_size; }
    void load() override;
    void run(const plugin::Launch& launch) const override;

private:
    Recipe recipe_;
    CudaDevice& device_;
    /// One for each step.
    std::vector<CUfunction> functions_;
};

}  // namespace tenon::cuda_custom
