// Strided views of device memory: what a tensor is below autograd.
#pragma once

#include <tenon/core/device.hpp>
#include <tenon/core/layout.hpp>

#include <atomic>
#include <optional>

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
    void* buffer() const;

    /// Copies from host memory, after the work that is already queued.
    void write(std::size_t offset, const void* source, std::size_t bytes);

    /// Copies to host memory, and waits for the device.
    void read(std::size_t offset, void* target, std::size_t bytes) const;

    // The rest is for Tenon's own use.

    enum class Access { read, write };

    /// A storage that gets memory when it is first needed, as every new one does inside a compiled function.
    static std::shared_ptr<Storage> placeholder(Device device, std::size_t bytes);

    /// A placeholder that stands for buffer `number` of a graph, and never gets memory.
    static std::shared_ptr<Storage> stand_in(Device device, std::size_t bytes, std::size_t number);

    /// A stand-in's number. Other storages are numbered as they are made, and no two alike.
    std::uint64_t number() const { return number_; }
    static std::uint64_t next_number();

    /// The handle as it is, even while recorded work has yet to use it.
    void* own_buffer() const { return buffer_; }

    /// Whether the buffer came from outside, and so may be another storage's too.
    bool is_borrowed() const { return is_borrowed_; }

    bool is_placeholder() const { return (state_.load(std::memory_order_acquire) & lacks_memory) != 0; }

    /// Gives a placeholder memory.
    void materialise() const;

    /// Gives it a part of another storage, on a device whose handles are addresses.
    void materialise_in(std::shared_ptr<Storage> whole, std::size_t offset);

    /// Runs whatever any thread has recorded that must come first, and sees to it that there is memory.
    void make_ready(Access access) const {
        if ((state_.load(std::memory_order_acquire) & obstacles_to(access)) != 0) clear_the_way(access);
        require_current();
    }

    /// A recording holds a claim for as long as it has work that has not run. One to write excludes all others.
    void claim(Access access) { state_.fetch_add(weight_of(access), std::memory_order_acq_rel); }
    void drop_claim(Access access) { state_.fetch_sub(weight_of(access), std::memory_order_acq_rel); }

    /// Whether any claim but `own` stands in the way of that access.
    bool is_claimed_against(Access access, std::optional<Access> own) const;

    /// Notes that the work which was to fill it will never run. From then on every use throws.
    void mark_lost() { state_.fetch_or(is_lost, std::memory_order_acq_rel); }

    /// Notes that the program takes `copy` for a view of `original`. A write to either then outdates the other.
    static void make_twins(const std::shared_ptr<Storage>& original, const std::shared_ptr<Storage>& copy);

    /// Throws if it is lost, or has missed a write to its twin.
    void require_current() const {
        if ((state_.load(std::memory_order_acquire) & (is_lost | has_twin)) != 0) check_content();
    }

    /// Counts in-place writes, so that autograd can tell when a saved value has changed.
    std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
    void mark_written() {
        version_.fetch_add(1, std::memory_order_relaxed);
        if (twins_.load(std::memory_order_acquire) != nullptr) outdate_twins();
    }

    /// How many more tensors `set_data` has taken off it than pointed at it.
    int abandonments() const { return abandonments_.load(std::memory_order_relaxed); }
    void count_abandonments(int change) { abandonments_.fetch_add(change, std::memory_order_relaxed); }

    /// Whether code outside Tenon has the address, and so may read or write without Tenon's knowing.
    bool is_exposed_to(Access access) const {
        return (exposure_.load(std::memory_order_relaxed) & bit_of(access)) != 0;
    }
    void expose_to(Access access) {
        exposure_.fetch_or(bit_of(access) | bit_of(Access::read), std::memory_order_relaxed);
    }

private:
    struct Twins;

    /// The bits of `state_`. From `one_writer` up they count claims.
    enum : std::uint32_t { lacks_memory = 1, is_lost = 2, has_twin = 4, one_writer = 8, one_reader = 1 << 16 };

    static std::uint32_t weight_of(Access access) { return access == Access::write ? one_writer : one_reader; }
    static std::uint32_t claims_against(Access access) {
        return access == Access::write ? ~(one_writer - 1) : one_reader - one_writer;
    }
    static std::uint32_t obstacles_to(Access access) { return lacks_memory | claims_against(access); }
    static std::uint8_t bit_of(Access access) { return access == Access::write ? 2 : 1; }

    void clear_the_way(Access access) const;
    void check_content() const;
    void outdate_twins();

    Device device_;
    mutable std::atomic<std::uint32_t> state_ = 0;
    std::atomic<std::uint8_t> exposure_ = 0;
    bool is_borrowed_ = false;
    mutable void* buffer_ = nullptr;
    std::size_t bytes_;
    mutable std::size_t capacity_ = 0;
    std::uint64_t number_;
    /// Of borrowed memory, or the storage that this is a part of.
    std::shared_ptr<void> owner_;
    std::atomic<std::uint64_t> version_ = 0;
    std::atomic<Twins*> twins_ = nullptr;
    std::atomic<int> abandonments_ = 0;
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
    void* address() const;

    /// The same for Tenon's own use, which reads, or fills a new array.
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
