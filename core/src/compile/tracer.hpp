// Recording a function once, as a graph that stands by itself. Nothing runs.
#pragma once

#include <map>

#include "array/recorder.hpp"
#include "dispatch/request.hpp"
#include "graph/interpret.hpp"

namespace tenon::internal {

/// It records while it is a thread's recorder.
class Tracer final : public Recorder {
public:
    /// Whatever it has made and is still held has no values.
    ~Tracer() override;

    /// This thread's, or null.
    static Tracer* active() { return dynamic_cast<Tracer*>(Recorder::active()); }

    /// A new array that stands for an input of each run.
    Array add_argument(LayoutPtr layout, Device device);

    /// The same view in the graph.
    Array stand_in_for(const Array& array);

    /// Makes an output of an array, or of its copy if the graph has not made it. Returns its view in the graph.
    Array add_result(const Array& array);

    /// Call it once the function's own arrays are gone. Throws if one is still held.
    void require_no_survivors() const;

    Graph graph;

    /// Of the inputs that are no arguments.
    Bindings captured;

    std::optional<Dispatch> dispatch;
    bool trains = false;

    Arrays add_op(const Op& op, const Signature& signature) override;
    bool add_upload(const Array& target, const void* source) override;
    void before_host_access(const Storage& storage, Storage::Access access) override;
    void note_backward() override { trains = true; }
    std::optional<Device> device() const override { return device_; }

private:
    std::optional<Device> device_;
    std::uint64_t first_storage_ = Storage::next_number();

    /// The weak pointers keep addresses from being used again.
    std::map<std::weak_ptr<Storage>, std::size_t, std::owner_less<>> numbers_;
};

/// Throws if this thread is being traced. `what` would happen only once.
void forbid_while_tracing(const char* what);

}  // namespace tenon::internal
