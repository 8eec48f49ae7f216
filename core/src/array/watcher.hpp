// Seeing each op as the program applies it, and not the kernels that run it.
#pragma once

#include <tenon/core/op.hpp>

namespace tenon::internal {

class Watcher {
public:
    /// This thread's, or null.
    static inline thread_local Watcher* active = nullptr;

    /// Takes the place of `apply`. It is not active meanwhile, so it can call that itself.
    virtual Arrays apply(const Op& op, const Signature& signature) = 0;

protected:
    ~Watcher() = default;
};

}  // namespace tenon::internal
