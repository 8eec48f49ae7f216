// Strided views of device memory: what a tensor is below autograd.
#pragma once

#include <tenon/core/device.hpp>
#include <tenon/core/layout.hpp>

#include <atomic>

#pragma GCC visibility push(default)
namespace tenon {

/// One buffer on one device.
class Storage {
public:
    /// Takes `bytes` from the device's pool.
    Storage(Device device, std::size_t bytes);

    /// Borrows a buffer. `owner`, which may be null, is released with the storage.
    Storage(Device device, void* buffer, std::size_t bytes, std::shared_ptr<void> owner);

    ~Storage();
    Storage(const Storage&) = delete;
    Storage& operator=(const Storage&) = delete;

    Device device() const { return device_; }
    std::size_t bytes() const { return bytes_; }

    /// The device's handle, which on `cpu` and `cuda` is an address.
    void* buffer() const { return buffer_; }

    /// Copies from host memory, after the work that is already queued.
    void write(std::size_t offset, const void* source, std::size_t bytes);

    /// Copies to host memory, and waits for the device.
    void read(std::size_t offset, void* target, std::size_t bytes) const;

    // The rest is for Tenon's own use.

    /// A storage that has no memory yet, as every new one is while a compiled function is being recorded.
    static std::shared_ptr<Storage> placeholder(Device device, std::size_t bytes);

    /// Whether the buffer came from outside, and so may be another storage's too.
    bool is_borrowed() const { return capacity_ == 0 && bytes_ != 0 && !is_placeholder_ && !whole_; }

    bool is_placeholder() const { return is_placeholder_; }
    /// Fills the memory with NaN, if `memory_poisoning_enabled`.
    void poison() const;

    /// Gives a placeholder memory.
    void materialise();
    /// Gives it a part of another storage, on a device whose handles are addresses.
    void materialise_in(std::shared_ptr<Storage> whole, std::size_t offset);
    /// Throws if this is a placeholder, or has missed a write to its twin.
    void require_memory() const {
        if (is_placeholder_) fail_without_memory();
        require_current();
    }

    /// Notes that the program takes `copy` for a view of `original`. A write to either then outdates the other.
    static void make_twins(const std::shared_ptr<Storage>& original, const std::shared_ptr<Storage>& copy);

    void require_current() const {
        if (twins_.load(std::memory_order_acquire) != nullptr) check_twins();
    }

    /// Counts how often a tensor has left this storage for another, which outdates what was compiled for it.
    std::uint64_t epoch() const { return epoch_.load(std::memory_order_relaxed); }
    void mark_abandoned() { epoch_.fetch_add(1, std::memory_order_relaxed); }

    /// Counts in-place writes, so that autograd can tell when a saved value has changed.
    std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }

    void mark_written() {
        version_.fetch_add(1, std::memory_order_relaxed);
        if (twins_.load(std::memory_order_acquire) != nullptr) outdate_twins();
    }

    /// Whether code outside Tenon has the address, and so may write without a change of `version`.
    bool is_exposed() const { return is_borrowed() || is_exposed_.load(std::memory_order_relaxed); }
    void mark_exposed() { is_exposed_.store(true, std::memory_order_relaxed); }

private:
    struct Twins;

    [[noreturn]] static void fail_without_memory();
    void check_twins() const;
    void outdate_twins();

    Device device_;
    bool is_placeholder_ = false;
    std::atomic<bool> is_exposed_ = false;
    void* buffer_ = nullptr;
    std::size_t bytes_;
    std::size_t capacity_ = 0;
    std::shared_ptr<void> owner_;
    std::shared_ptr<Storage> whole_;
    std::atomic<std::uint64_t> version_ = 0;
    std::atomic<std::uint64_t> epoch_ = 0;
    std::atomic<Twins*> twins_ = nullptr;
};

/// A layout over a storage, or an *immediate*: a number that reaches a `map` kernel by value. Copies share elements.
class Array {
public:
    /// An undefined array, which stands for an operand that is left out.
    Array() = default;

    /// A view that starts `offset` bytes into `storage`. Throws unless it fits inside.
    Array(std::shared_ptr<Storage> storage, LayoutPtr layout, std::size_t offset = 0);

    /// New memory with arbitrary content.
    static Array empty(LayoutPtr layout, Device device);

    static Array immediate(double value);
    static Array immediate(std::int64_t value);

    bool defined() const { return layout_ != nullptr; }
    bool is_immediate() const { return defined() && storage_ == nullptr; }

    const Layout& layout() const { return *layout_; }
    const LayoutPtr& layout_ptr() const { return layout_; }
    DType dtype() const { return layout_->dtype(); }
    const Shape& shape() const { return layout_->shape(); }
    const Strides& strides() const { return layout_->strides(); }
    std::int64_t numel() const { return layout_->numel(); }

    const std::shared_ptr<Storage>& storage() const { return storage_; }
    Device device() const { return storage_ ? storage_->device() : Device::cpu(); }

    /// Bytes from the start of the storage to the first element.
    std::size_t offset() const { return storage_ ? offset_ : 0; }

    /// The first element of an immediate, or of an array whose device has addresses. Tenon cannot see writes through
    /// it, and from now on keeps nothing that it has derived from the elements.
    void* address() const {
        if (storage_) storage_->mark_exposed();
        return own_address();
    }

    /// The same for Tenon's own use, which accounts for its writes.
    void* own_address() const;

    /// Overwrites a dense array with host memory that is laid out as it is.
    void upload(const void* source) const;

    /// Another view of the same storage, starting `shift` elements further on.
    Array view(Shape shape, Strides strides, std::int64_t shift = 0) const;

private:
    std::shared_ptr<Storage> storage_;
    LayoutPtr layout_;
    std::uint64_t offset_ = 0;  // or an immediate's bits
};

/// A list of results.
using Arrays = SmallVector<Array, 3>;

/// A copy of `array` on `device`, without gaps and in the same axis order.
Array transfer(const Array& array, Device device);

}  // namespace tenon
#pragma GCC visibility pop
