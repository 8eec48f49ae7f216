// Turning what a thread applies into a Graph. Nothing is executed, and new arrays are placeholders without memory.
#pragma once

#include <optional>

#include "graph/graph.hpp"

namespace tenon::internal {

class Recorder {
public:
    /// Records this thread's work until it is destroyed or finished.
    Recorder();
    ~Recorder();
    Recorder(const Recorder&) = delete;
    Recorder& operator=(const Recorder&) = delete;

    /// This thread's recorder, unless there is none or it is paused.
    static Recorder* active();

    /// Runs this thread's work for real while it lives, for state that has to exist before any replay.
    class Pause {
    public:
        Pause();
        ~Pause();
        Pause(const Pause&) = delete;
        Pause& operator=(const Pause&) = delete;

    private:
        Recorder* paused_;
    };

    /// The device of all that has been recorded.
    std::optional<Device> device() const { return device_; }

    Array add_temporary(LayoutPtr layout, Device device);
    Array add_argument(LayoutPtr layout, Device device);
    void add_node(const Op& op, const Call& call, const Dispatch& dispatch);
    /// Records a copy of host memory, as it is now, into the dense `target`.
    void add_upload(const Array& target, const void* source);
    void add_result(const Array& array);

    /// Whether anything that has been recorded reads or writes `storage`.
    bool uses(const Storage& storage) const { return numbers_.contains(&storage); }

    /// Stops recording. A placeholder that someone still holds becomes an external, with memory unless it is to be kept
    /// in the arena. All externals stay alive as long as the recorder does.
    Graph finish();

    std::size_t fingerprint() const { return graph_.fingerprint; }

private:
    void require_device(Device device);
    std::size_t add_buffer(const std::shared_ptr<Storage>& storage, GraphBuffer::Kind kind);
    Array stand_in_for(ArrayRef array);

    Graph graph_;
    std::optional<Device> device_;
    std::unordered_map<const Storage*, std::size_t> numbers_;
    std::vector<std::shared_ptr<Storage>> externals_;
    std::optional<std::size_t> borrowed_region_;
};

/// Throws if this thread is recording. `what` would happen only once, or see values that do not exist yet.
void forbid_while_recording(const char* what, const char* advice);

}  // namespace tenon::internal
