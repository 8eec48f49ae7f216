#include "recorder.hpp"

#include <tenon/core/base_ops.hpp>
#include <tenon/core/error.hpp>
#include <tenon/core/observer.hpp>

#include <cstring>

#include "backends/device_state.hpp"
#include "process/hash.hpp"

namespace tenon::internal {
namespace {

thread_local Recorder* recording = nullptr;

}  // namespace

Recorder::Recorder() {
    recording = this;
}

Recorder::~Recorder() {
    if (recording == this) recording = nullptr;
}

Recorder* Recorder::active() {
    return recording;
}

Recorder::Pause::Pause() : paused_(std::exchange(recording, nullptr)) {}

Recorder::Pause::~Pause() {
    recording = paused_;
}

void forbid_while_recording(const char* what, const char* advice) {
    if (recording != nullptr) fail(what, " is not possible inside a compiled function; ", advice);
}

void Recorder::require_device(Device device) {
    if (device_.value_or(device) != device) {
        fail("a compiled function works on one device, but this one uses ", *device_, " and ", device,
             "; move tensors before the call");
    }
    device_ = device;
}

std::size_t Recorder::add_buffer(const std::shared_ptr<Storage>& storage, GraphBuffer::Kind kind) {
    require_device(storage->device());
    const std::size_t number = graph_.buffers.size();
    GraphBuffer buffer{.kind = kind, .original = storage, .epoch = storage->epoch(), .region = number};
    if (storage->is_borrowed()) {
        // Its address decides its alignment, and whether it overlaps another borrowed buffer.
        buffer.stand_in = std::make_shared<Storage>(storage->device(), storage->buffer(), storage->bytes(), nullptr);
        borrowed_region_ = buffer.region = borrowed_region_.value_or(number);
    } else {
        buffer.stand_in = Storage::placeholder(storage->device(), storage->bytes());
    }
    // The weak pointer keeps the original's address from being used again.
    numbers_.emplace(storage.get(), number);
    graph_.numbers.emplace(buffer.stand_in.get(), number);
    graph_.buffers.push_back(std::move(buffer));
    return number;
}

Array Recorder::stand_in_for(ArrayRef array) {
    if (!array) return {};
    std::uint64_t identity = 0;
    Array result = *array;
    if (array->is_immediate()) {
        std::memcpy(&identity, array->own_address(), sizeof identity);
    } else {
        const auto known = numbers_.find(array->storage().get());
        if (known == numbers_.end()) {
            array->storage()->require_memory();
            externals_.push_back(array->storage());
        }
        identity = known != numbers_.end() ? known->second : add_buffer(array->storage(), GraphBuffer::Kind::external);
        result = Array(graph_.buffers[identity].stand_in, array->layout_ptr(), array->offset());
        // Which tensor was captured is part of the fingerprint, but a constant is new in each recording.
        const bool is_constant = !graph_.constants.empty() && graph_.constants.back().storage() == array->storage();
        if (graph_.buffers[identity].kind == GraphBuffer::Kind::external && !is_constant) {
            identity = reinterpret_cast<std::uintptr_t>(array->storage().get());
        }
    }
    graph_.fingerprint = mix(mix(mix(graph_.fingerprint, identity), array->layout().hash()), array->offset());
    return result;
}

Array Recorder::add_temporary(LayoutPtr layout, Device device) {
    auto storage = Storage::placeholder(device, layout->extent_bytes());
    add_buffer(storage, GraphBuffer::Kind::temporary);
    return {std::move(storage), std::move(layout)};
}

Array Recorder::add_argument(LayoutPtr layout, Device device) {
    Array array = add_temporary(std::move(layout), device);
    graph_.buffers.back().kind = GraphBuffer::Kind::argument;
    graph_.arguments.push_back(stand_in_for(array));
    return array;
}

void Recorder::add_node(const Op& op, const Call& call, const Dispatch& dispatch) {
    GraphNode node{.op = &op, .attributes = call.attributes, .dispatch = dispatch};
    for (const ArrayRef input : call.inputs) node.inputs.push_back(stand_in_for(input));
    for (const ArrayRef output : call.outputs) node.outputs.push_back(stand_in_for(output));
    graph_.fingerprint = mix(mix(graph_.fingerprint, reinterpret_cast<std::uintptr_t>(&op)), call.attributes.hash());
    graph_.nodes.push_back(std::move(node));
}

void Recorder::add_upload(const Array& target, const void* source) {
    const std::size_t bytes = target.layout().extent_bytes();
    const Array constant = [&] {
        const Pause pause;
        const ObserverScope unobserved(nullptr);
        Array array = Array::empty(target.layout_ptr(), target.device());
        array.upload(source);
        return array;
    }();
    graph_.constants.push_back(constant);
    graph_.fingerprint =
        mix(graph_.fingerprint, std::hash<std::string_view>()({static_cast<const char*>(source), bytes}));
    // Through a copy, since the function may go on to change its tensor in place.
    base::copy(constant, target);
}

void Recorder::add_result(const Array& array) {
    graph_.results.push_back(stand_in_for(array));
}

Graph Recorder::finish() {
    recording = nullptr;
    for (GraphBuffer& buffer : graph_.buffers) {
        if (buffer.kind == GraphBuffer::Kind::external) continue;
        if (std::shared_ptr<Storage> survivor = buffer.original.lock()) {
            buffer.is_kept_in_arena = buffer.kind == GraphBuffer::Kind::temporary && survivor->is_placeholder() &&
                                      survivor->device().state().has_addresses();
            if (!buffer.is_kept_in_arena) survivor->materialise();
            buffer.kind = GraphBuffer::Kind::external;
            externals_.push_back(std::move(survivor));
        }
        if (buffer.kind != GraphBuffer::Kind::external) buffer.original.reset();
    }
    return std::move(graph_);
}

}  // namespace tenon::internal
