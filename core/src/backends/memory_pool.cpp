#include "memory_pool.hpp"

#include <tenon/core/error.hpp>
#include <tenon/core/settings.hpp>

#include <bit>

#include "device_state.hpp"

namespace tenon::internal {
namespace {

// Sizes are rounded up to one of 8 classes per doubling, which wastes at most an eighth.
constexpr std::size_t classes_per_doubling = 8;
constexpr std::size_t smallest_block = 256;

// Changing shapes leave blocks in classes that are no longer asked for. The cache is dropped when the pool would grow
// beyond this multiple of the peak use, plus some slack for small programs.
constexpr std::size_t growth_limit = 3;
constexpr std::size_t growth_slack = 64 << 20;

// Long before that, a new block takes the place of smaller ones whose requests it can serve too, as when a tensor
// grows.
constexpr std::size_t reach = classes_per_doubling / 2;
constexpr std::size_t replacement_slack = 16 << 20;

std::size_t class_of(std::size_t bytes) {
    const std::size_t last = std::max(bytes, smallest_block) - 1;
    const std::size_t shift = std::bit_width(last) - 4;
    return shift * classes_per_doubling + (last >> shift) - classes_per_doubling;
}

std::size_t capacity_of(std::size_t size_class) {
    return (classes_per_doubling + size_class % classes_per_doubling + 1) << (size_class / classes_per_doubling);
}

std::string format_bytes(std::size_t bytes) {
    return bytes < (10 << 20) ? text_of(bytes, " bytes") : text_of(bytes >> 20, " MiB");
}

}  // namespace

MemoryPool::Block MemoryPool::allocate(std::size_t bytes) {
    const bool pooled = memory_pool_enabled();
    const std::size_t size_class = class_of(bytes);
    std::unique_lock lock(mutex_);
    Block block = pooled ? take_cached(size_class) : Block{};
    if (block.capacity == 0) block = take_from_device(pooled ? capacity_of(size_class) : bytes, bytes);
    stats_.in_use += bytes;
    stats_.peak_in_use = std::max(stats_.peak_in_use, stats_.in_use);
    lock.unlock();
    if (memory_poisoning_enabled()) poison(block.buffer, bytes);
    return block;
}

void MemoryPool::poison(void* buffer, std::size_t bytes) const {
    const std::vector<unsigned char> ones(std::min<std::size_t>(bytes, 1 << 20), 0xff);
    for (std::size_t done = 0; done < bytes; done += ones.size())
        device_.upload(buffer, done, ones.data(), std::min(ones.size(), bytes - done));
}

MemoryPool::Block MemoryPool::take_cached(std::size_t size_class) {
    // A block up to half as large again will do.
    for (std::size_t candidate = size_class; candidate <= size_class + reach; ++candidate) {
        std::vector<void*>& blocks = cached_[candidate];
        if (blocks.empty()) continue;
        const Block block{blocks.back(), capacity_of(candidate)};
        blocks.pop_back();
        return block;
    }
    return {};
}

MemoryPool::Block MemoryPool::take_from_device(std::size_t capacity, std::size_t bytes) {
    const std::size_t peak = std::max(stats_.peak_in_use, stats_.in_use + bytes);
    if ((stats_.reserved + capacity) / growth_limit > peak + growth_slack) release_cached();
    // Freeing would wait for the kernels that are being compiled, and keep the next from joining them.
    if (!device_.has_waiting_launches()) release_outgrown(capacity, peak + peak / 4 + replacement_slack);

    Block block{nullptr, capacity};
    if (!device_.allocate(block.capacity, block.buffer)) {
        release_cached();
        block.capacity = bytes;
        if (!device_.allocate(block.capacity, block.buffer)) {
            throw OutOfMemory(text_of("out of memory on ", device_.name(), ": ", format_bytes(bytes),
                                      " were asked for, with ", format_bytes(stats_.in_use), " in use"));
        }
    }
    stats_.reserved += block.capacity;
    ++stats_.device_allocations;
    return block;
}

void MemoryPool::release(Block block, std::size_t bytes) {
    const std::size_t size_class = class_of(block.capacity);
    const std::lock_guard lock(mutex_);
    stats_.in_use -= bytes;
    if (memory_pool_enabled() && capacity_of(size_class) == block.capacity) {
        cached_[size_class].push_back(block.buffer);
        return;
    }
    device_.release(block.buffer);
    stats_.reserved -= block.capacity;
}

void MemoryPool::release_outgrown(std::size_t capacity, std::size_t limit) {
    for (std::size_t smaller = class_of(capacity) - reach; smaller < class_of(capacity); ++smaller) {
        if (cached_[smaller].empty() || stats_.reserved + capacity <= limit) continue;
        device_.release(cached_[smaller].back());
        cached_[smaller].pop_back();
        stats_.reserved -= capacity_of(smaller);
    }
}

void MemoryPool::release_cached() {
    for (std::size_t size_class = 0; size_class < cached_.size(); ++size_class) {
        for (void* buffer : cached_[size_class]) {
            device_.release(buffer);
            stats_.reserved -= capacity_of(size_class);
        }
        cached_[size_class].clear();
    }
}

void MemoryPool::empty_cache() {
    const std::lock_guard lock(mutex_);
    release_cached();
}

void MemoryPool::reset_peak() {
    const std::lock_guard lock(mutex_);
    stats_.peak_in_use = stats_.in_use;
}

MemoryStats MemoryPool::stats() {
    const std::lock_guard lock(mutex_);
    return stats_;
}

}  // namespace tenon::internal
