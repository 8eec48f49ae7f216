// Keeping out of CPU plugins while the process exits.
//
// Plugins are never unloaded, but their libraries tear themselves down: oneDNN destroys its tables and OpenBLAS unmaps
// its buffers, while a global's destructor or another thread may still be running ops. So exiting first waits for the
// calls that are under way, and later work goes to `cpu_reference`, which has nothing to tear down.
#pragma once

namespace tenon::internal {

/// Whether the main thread has begun to exit.
bool is_exiting();

/// If `is_exiting` is false after this is made, no library is torn down while it lives.
class ExitDelay {
public:
    ExitDelay();
    ~ExitDelay();
    ExitDelay(const ExitDelay&) = delete;
    ExitDelay& operator=(const ExitDelay&) = delete;
};

}  // namespace tenon::internal
