// For work that may never come again, and so could not repay autotuning.
#pragma once

#pragma GCC visibility push(default)
namespace tenon::internal {

/// While it lives, an op that runs at once on this thread takes the kernel that won earlier or the default, and times
/// none.
class UntimedScope {
public:
    UntimedScope();
    ~UntimedScope();
    UntimedScope(const UntimedScope&) = delete;
    UntimedScope& operator=(const UntimedScope&) = delete;
};

}  // namespace tenon::internal
#pragma GCC visibility pop
