#include "lineage.hpp"

#include <cstring>

#include "process/hash.hpp"

namespace tenon::internal {

std::size_t Lineage::fingerprint_of(const Array& array) {
    if (!array.defined()) return 0;
    std::uint64_t content = 0;
    if (const std::shared_ptr<Storage>& storage = array.storage()) {
        const Entry outside{reinterpret_cast<std::uintptr_t>(storage.get()), true};
        content = entries_.try_emplace(storage, outside).first->second.hash;
        // Nothing tells what has been written through a pointer, but the bytes.
        if (storage->is_exposed_to(Storage::Access::write) && storage->device().is_cpu()) {
            const auto* bytes = static_cast<const char*>(array.own_address());
            content = std::hash<std::string_view>()({bytes, array.layout().extent_bytes()});
        }
    } else {
        std::memcpy(&content, array.own_address(), sizeof content);
    }
    return mix(mix(content, array.layout().hash()), array.offset());
}

void Lineage::note(const Op& op, const Signature& signature, List<Array> outputs) {
    for (const Scope* scope = innermost_; scope != nullptr; scope = scope->outer_) {
        Lineage& lineage = scope->lineage_;
        std::size_t hash = mix(reinterpret_cast<std::uintptr_t>(&op), signature.attributes.hash());
        for (const List<ArrayRef>& operands : {signature.inputs, signature.destinations}) {
            for (const ArrayRef operand : operands) hash = mix(hash, operand ? lineage.fingerprint_of(*operand) : 0);
        }
        for (std::size_t at = 0; at < outputs.size(); ++at) {
            if (outputs[at].storage()) lineage.entries_[outputs[at].storage()].hash = mix(hash, at);
        }
    }
}

void Lineage::note_content(const Array& array, std::size_t hash) {
    for (const Scope* scope = innermost_; scope != nullptr; scope = scope->outer_)
        scope->lineage_.entries_[array.storage()].hash = hash;
}

void Lineage::name_input(const Array& array, std::size_t position) {
    if (array.storage()) entries_[array.storage()].hash = mix(1, position);
}

void Lineage::prune() {
    std::erase_if(entries_, [](const auto& entry) { return entry.first.expired() && !entry.second.is_outside; });
}

}  // namespace tenon::internal
