// Weights that are read a part at a time, for a loader that converts them and has no room for two copies.
#pragma once

#include <tenon/nn/state_dict.hpp>

namespace tenon::internal {
class MappedFile;
}  // namespace tenon::internal

#pragma GCC visibility push(default)
namespace tenon {

/// Any file that `load` takes, mapped into memory. It must not change while this or its tensors live.
class MappedWeights {
public:
    explicit MappedWeights(const std::string& path);

    /// On the CPU. They take memory only as they are read.
    const StateDict& tensors() const { return tensors_; }

    /// Gives back the memory of a part of one of them. It can still be read again.
    void release(const Tensor& part) const;

private:
    StateDict tensors_;
    std::vector<std::shared_ptr<internal::MappedFile>> files_;
};

}  // namespace tenon
#pragma GCC visibility pop
