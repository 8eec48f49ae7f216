#pragma once

namespace tenon::internal {

/// While it lives, the CPU kernels that this thread runs use no other thread.
class SerialScope {
public:
    SerialScope();
    ~SerialScope();
    SerialScope(const SerialScope&) = delete;
    SerialScope& operator=(const SerialScope&) = delete;

private:
    bool was_serial_;
};

}  // namespace tenon::internal
