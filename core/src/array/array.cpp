#include <tenon/core/base_ops.hpp>
#include <tenon/core/error.hpp>
#include <tenon/core/observer.hpp>
#include <tenon/core/settings.hpp>

#include <bit>

#include "backends/device_state.hpp"
#include "lineage.hpp"
#include "recorder.hpp"

namespace tenon {
namespace {

void check_range(const Storage& storage, std::size_t offset, std::size_t bytes) {
    if (offset > storage.bytes() || bytes > storage.bytes() - offset) {
        fail(bytes, " bytes at offset ", offset, " do not fit in a storage of ", storage.bytes());
    }
}

std::atomic<std::uint64_t> storage_count = 0;

/// For the host, which is about to use the memory itself.
void make_ready_for_host(const Storage& storage, Storage::Access access) {
    if (internal::Recorder* recorder = internal::Recorder::active()) recorder->before_host_access(storage, access);
    storage.make_ready(access);
}

template <DType Type>
const LayoutPtr& scalar_layout() {
    static const auto* const layout = new LayoutPtr(Layout::contiguous(Type, {}));
    return *layout;
}

}  // namespace

/// Twins share a count of their writes. One that has not seen them all is out of date.
struct Storage::Twins {
    std::shared_ptr<std::atomic<std::uint64_t>> writes;
    std::uint64_t seen;
};

void Storage::make_twins(const std::shared_ptr<Storage>& original, const std::shared_ptr<Storage>& copy) {
    Twins* known = nullptr;
    auto first = std::make_unique<Twins>(Twins{std::make_shared<std::atomic<std::uint64_t>>(0), 0});
    // Several threads may be viewing one tensor.
    if (original->twins_.compare_exchange_strong(known, first.get())) known = first.release();
    copy->twins_ = new Twins(*known);
    for (Storage* each : {original.get(), copy.get()}) each->state_.fetch_or(has_twin, std::memory_order_acq_rel);
}

void Storage::check_content() const {
    if ((state_ & is_lost) != 0) {
        fail(
            "this tensor has no values, because the compiled call or the trace that was to compute it failed. Assign "
            "it anew, or for a gradient call zero_grad()");
    }
    const Twins& twins = *twins_;
    if (twins.seen == *twins.writes) return;
    fail(
        "this tensor has missed a write: view(), reshape() or flatten() had to copy, because layers keep images "
        "channels-last in memory, and the copy or its source has been changed in place since. Call contiguous() first, "
        "and go on with its result");
}

void Storage::outdate_twins() {
    Twins& twins = *twins_;
    twins.seen = ++*twins.writes;
}

Storage::Storage(Device device, std::size_t bytes) : device_(device), bytes_(bytes), number_(next_number()) {
    if (bytes == 0) return;
    const auto block = device_.state().pool().allocate(bytes);
    buffer_ = block.buffer;
    capacity_ = block.capacity;
}

Storage::Storage(Device device, void* buffer, std::size_t bytes, std::shared_ptr<void> owner)
    : device_(device),
      is_borrowed_(bytes != 0),
      buffer_(buffer),
      bytes_(bytes),
      number_(next_number()),
      owner_(std::move(owner)) {
    if (is_borrowed_) exposure_.store(bit_of(Access::read) | bit_of(Access::write), std::memory_order_relaxed);
}

std::uint64_t Storage::next_number() {
    return storage_count.fetch_add(1, std::memory_order_relaxed);
}

std::shared_ptr<Storage> Storage::placeholder(Device device, std::size_t bytes) {
    auto storage = std::make_shared<Storage>(device, 0);
    storage->bytes_ = bytes;
    if (bytes != 0) storage->state_.store(lacks_memory, std::memory_order_relaxed);
    return storage;
}

std::shared_ptr<Storage> Storage::stand_in(Device device, std::size_t bytes, std::size_t number) {
    std::shared_ptr<Storage> storage = placeholder(device, bytes);
    storage->number_ = number;
    return storage;
}

void Storage::materialise() const {
    if (!is_placeholder()) return;
    const auto block = device_.state().pool().allocate(bytes_);
    buffer_ = block.buffer;
    capacity_ = block.capacity;
    state_.fetch_and(~lacks_memory, std::memory_order_acq_rel);
}

void Storage::materialise_in(std::shared_ptr<Storage> whole, std::size_t offset) {
    check_range(*whole, offset, bytes_);
    buffer_ = static_cast<std::byte*>(whole->buffer_) + offset;
    owner_ = std::move(whole);
    state_.fetch_and(~lacks_memory, std::memory_order_acq_rel);
}

bool Storage::is_claimed_against(Access access, std::optional<Access> own) const {
    return ((state_.load(std::memory_order_acquire) - (own ? weight_of(*own) : 0)) & claims_against(access)) != 0;
}

void Storage::clear_the_way(Access access) const {
    if (is_claimed_against(access, std::nullopt)) internal::Recorder::run_claimants.load()(*this, access);
    require_current();
    if (!is_placeholder()) return;
    static auto* const mutex = new std::mutex;  // threads may share an array that nothing has written yet
    const std::lock_guard lock(*mutex);
    materialise();
}

void* Storage::buffer() const {
    make_ready_for_host(*this, Access::write);
    return buffer_;
}

Storage::~Storage() {
    delete twins_.load(std::memory_order_relaxed);
    if (capacity_ != 0) device_.state().pool().release({buffer_, capacity_}, bytes_);
    if (!owner_ || !is_borrowed_ || device_.is_cpu()) return;
    try {
        device_.state().synchronize();  // the owner knows nothing of the kernels that may still be using its buffer
    } catch (const Error& error) {
        internal::host_table().log(TENON_LOG_ERROR, error.what());
    }
}

void Storage::write(std::size_t offset, const void* source, std::size_t bytes) {
    make_ready_for_host(*this, Access::write);
    check_range(*this, offset, bytes);
    if (bytes != 0) device_.state().upload(buffer_, offset, source, bytes);
    mark_written();
}

void Storage::read(std::size_t offset, void* target, std::size_t bytes) const {
    make_ready_for_host(*this, Access::read);
    check_range(*this, offset, bytes);
    if (bytes != 0) device_.state().download(target, buffer_, offset, bytes);
}

Array::Array(std::shared_ptr<Storage> storage, LayoutPtr layout, std::size_t offset)
    : storage_(std::move(storage)), layout_(std::move(layout)), offset_(offset) {
    if (!storage_ || !layout_) fail("an array needs a storage and a layout");
    if (layout_->numel() == 0) offset_ = 0;
    check_range(*storage_, offset_, layout_->extent_bytes());
}

Array Array::empty(LayoutPtr layout, Device device) {
    Array array;
    if (internal::Recorder* recorder = internal::Recorder::active()) {
        array.storage_ = recorder->add_storage(device, layout->extent_bytes());
        array.layout_ = std::move(layout);
    } else if (Observer* observer = ObserverScope::current()) {
        const ObserverScope unobserved(nullptr);
        array = observer->allocate(layout, device);
    } else {
        array.storage_ = std::make_shared<Storage>(device, layout->extent_bytes());
        array.layout_ = std::move(layout);
    }
    if (internal::Lineage::is_followed()) internal::Lineage::note_content(array, 0);
    return array;
}

Array Array::immediate(double value) {
    Array array;
    array.layout_ = scalar_layout<DType::f64>();
    array.offset_ = std::bit_cast<std::uint64_t>(value);
    return array;
}

Array Array::immediate(std::int64_t value) {
    Array array;
    array.layout_ = scalar_layout<DType::i64>();
    array.offset_ = static_cast<std::uint64_t>(value);
    return array;
}

void* Array::own_address() const {
    if (!storage_) return const_cast<std::uint64_t*>(&offset_);
    make_ready_for_host(*storage_, Storage::Access::read);
    return static_cast<std::byte*>(storage_->own_buffer()) + offset_;
}

void* Array::address() const {
    if (!storage_) return own_address();
    auto* start = static_cast<std::byte*>(storage_->buffer());
    storage_->expose_to(Storage::Access::write);
    return start + offset_;
}

void Array::upload(const void* source) const {
    if (!storage_ || !layout_->is_dense()) fail("only an array without gaps can be uploaded to");
    if (numel() == 0) return;
    const std::string_view bytes(static_cast<const char*>(source), layout_->extent_bytes());
    internal::Recorder* recorder = internal::Recorder::active();
    if (recorder == nullptr || !recorder->add_upload(*this, source)) storage_->write(offset_, source, bytes.size());
    if (internal::Lineage::is_followed()) internal::Lineage::note_content(*this, std::hash<std::string_view>()(bytes));
}

Array Array::view(Shape shape, Strides strides, std::int64_t shift) const {
    return {storage_, Layout::strided(dtype(), std::move(shape), std::move(strides)),
            offset_ + shift * size_of(dtype())};
}

Array transfer(const Array& array, Device device) {
    if (array.is_immediate()) {
        Array result = Array::empty(array.layout_ptr(), device);
        result.upload(array.own_address());
        return result;
    }
    if (!array.layout().is_dense()) {
        Array dense = base::copy_as(array, Layout::ordered_like(array.dtype(), array.shape(), array.layout()));
        return dense.device() == device ? dense : transfer(dense, device);
    }
    if (!array.device().is_cpu() && !device.is_cpu()) return transfer(transfer(array, Device::cpu()), device);

    Array result = Array::empty(array.layout_ptr(), device);
    if (array.device().is_cpu()) {
        result.upload(array.own_address());
    } else {
        array.storage()->read(array.offset(), result.own_address(), array.layout().extent_bytes());
    }
    return result;
}

}  // namespace tenon
