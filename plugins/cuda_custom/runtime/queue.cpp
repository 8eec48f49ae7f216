#include "queue.hpp"

#include <tenon/plugin/kernel.hpp>

#include <algorithm>
#include <cstring>

namespace tenon::cuda_custom {
namespace {

constexpr std::size_t record_size = 3 * sizeof(std::int64_t);
constexpr std::size_t segment_size = 2 << 20;
constexpr std::size_t inbox_size = 64 << 10;

}  // namespace

Queue::Queue() : record_(allocate_pinned(record_size)), inbox_(allocate_pinned(inbox_size)) {
    std::memset(record_.get(), 0, record_size);
    CUstream stream = nullptr;
    check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
    stream_.reset(stream);
}

Queue::~Queue() {
    cuStreamSynchronize(stream());  // queued work still uses the record and the ring
}

void* Queue::error_record() const {
    CUdeviceptr address = 0;
    check(cuMemHostGetDevicePointer(&address, record_.get(), 0), "mapping the error record");
    return reinterpret_cast<void*>(address);
}

void Queue::synchronize() {
    check(cuStreamSynchronize(stream()), "work on the GPU");
    const std::lock_guard lock(record_mutex_);
    auto* record = static_cast<volatile std::int64_t*>(record_.get());
    if (record[0] == TENON_FAULT_NONE) return;
    const std::string message = plugin::fault_message(record[0], record[1], record[2]);
    record[0] = TENON_FAULT_NONE;
    throw std::runtime_error(message);
}

std::byte* Queue::reserve_staging(std::size_t bytes) {
    if (used_ + bytes > segment_size) {
        check(cuEventRecord(ring_[segment_].drained.get(), stream()), "recording an event");
        segment_ = (segment_ + 1) % ring_.size();
        used_ = 0;
    }
    Segment& segment = ring_[segment_];
    if (!segment.memory) {
        segment = {allocate_pinned(segment_size), make_event(CU_EVENT_DISABLE_TIMING)};
    } else if (used_ == 0) {
        check(cuEventSynchronize(segment.drained.get()), "waiting for earlier uploads");
    }
    std::byte* staging = static_cast<std::byte*>(segment.memory.get()) + used_;
    used_ += (bytes + 255) / 256 * 256;
    return staging;
}

void Queue::upload(CUdeviceptr target, const void* source, std::size_t bytes) {
    const std::lock_guard lock(ring_mutex_);
    for (std::size_t done = 0; done < bytes; done += segment_size) {
        const std::size_t piece = std::min(bytes - done, segment_size);
        std::byte* staging = reserve_staging(piece);
        std::memcpy(staging, static_cast<const std::byte*>(source) + done, piece);
        check(cuMemcpyHtoDAsync(target + done, staging, piece, stream()), "copying to the GPU");
    }
}

void Queue::download(void* target, CUdeviceptr source, std::size_t bytes) {
    if (bytes == 0) return;
    if (bytes > inbox_size) return check(cuMemcpyDtoHAsync(target, source, bytes, stream()), "copying from the GPU");
    // A copy to pageable memory would wait for the stream as well, after a longer way through the driver.
    const std::lock_guard lock(inbox_mutex_);
    check(cuMemcpyDtoHAsync(inbox_.get(), source, bytes, stream()), "copying from the GPU");
    check(cuStreamSynchronize(stream()), "work on the GPU");
    std::memcpy(target, inbox_.get(), bytes);
}

}  // namespace tenon::cuda_custom
