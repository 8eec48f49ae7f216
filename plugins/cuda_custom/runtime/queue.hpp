// A stream, with its error record and the page-locked memory that its copies pass through.
#pragma once

#include <array>
#include <mutex>

#include "driver.hpp"

namespace tenon::cuda_custom {

/// Any thread may use a queue, once its context is current there.
class Queue {
public:
    Queue();
    ~Queue();

    CUstream stream() const { return stream_.get(); }
    /// The device's address for the error record.
    void* error_record() const;

    /// Waits for the stream, then throws and clears any fault that a kernel has reported.
    void synchronize();
    /// Waits only if earlier uploads that the device has not yet taken fill the whole ring.
    void upload(CUdeviceptr target, const void* source, std::size_t bytes);
    void download(void* target, CUdeviceptr source, std::size_t bytes);

private:
    /// A part of the upload ring, allocated when first needed.
    struct Segment {
        PinnedMemory memory;
        /// Recorded after the last copy out of `memory`.
        EventOwner drained;
    };

    std::byte* reserve_staging(std::size_t bytes);

    StreamOwner stream_;
    PinnedMemory record_;
    std::mutex record_mutex_;

    std::array<Segment, 16> ring_;
    std::size_t segment_ = 0;
    std::size_t used_ = 0;
    std::mutex ring_mutex_;

    PinnedMemory inbox_;
    std::mutex inbox_mutex_;
};

}  // namespace tenon::cuda_custom
