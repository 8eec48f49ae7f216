// What stands between a thread's ops and their kernels while a function is compiled, traced or lowered.
#pragma once

#include <tenon/core/op.hpp>

#include <utility>

namespace tenon::internal {

class Recorder {
public:
    /// Makes `recorder` this thread's while it lives.
    class Scope {
    public:
        explicit Scope(Recorder* recorder) : outer_(std::exchange(active_, recorder)) {}
        ~Scope() { active_ = outer_; }
        Scope(const Scope&) = delete;
        Scope& operator=(const Scope&) = delete;

    private:
        Recorder* outer_;
    };

    /// Runs this thread's work at once while it lives, as for state that is made only in a first call.
    struct Pause : Scope {
        Pause() : Scope(nullptr) {}
    };

    static Recorder* active() { return active_; }

    virtual ~Recorder() = default;

    /// Takes the place of running the op.
    virtual Arrays add_op(const Op& op, const Signature& signature) = 0;

    /// The storage of a new array.
    virtual std::shared_ptr<Storage> add_storage(Device device, std::size_t bytes) {
        return Storage::placeholder(device, bytes);
    }

    /// Returns whether it has taken over filling the dense `target` with what host memory holds now.
    virtual bool add_upload(const Array& /*target*/, const void* /*source*/) { return false; }

    /// The host is about to use the storage's memory itself.
    virtual void before_host_access(const Storage& storage, Storage::Access access) = 0;

    /// The host is about to wait for the device.
    virtual void before_waiting() {}

    /// A backward pass has begun, so the weights will not stay as they are.
    virtual void note_backward() {}

    /// The one device that it can record for, if it is bound to one.
    virtual std::optional<Device> device() const { return std::nullopt; }

    /// Runs the recorded work, of any thread, whose claims on a storage stand in the way of that access. Whatever makes
    /// claims sets it first.
    static std::atomic<void (*)(const Storage&, Storage::Access)> run_claimants;

protected:
    /// Makes this thread's recorder `recorder` until further notice.
    static void set_active(Recorder* recorder) { active_ = recorder; }

private:
    static constinit thread_local Recorder* active_;
};

/// A new array with that content, which no recorder or observer knows of.
Array constant_like(const Array& model, const void* source);

}  // namespace tenon::internal
