#include "allocation.hpp"

namespace tenon::language {

Tensors allocate_together(const std::vector<LayoutPtr>& layouts, Device device) {
    const auto room = [&](const LayoutPtr& layout) -> std::size_t {
        const bool is_part = device.is_cpu() && layout->rank() >= 2 && layout->extent_bytes() < (4 << 20);
        return is_part ? (layout->extent_bytes() + 255) / 256 * 256 : 0;
    };
    std::size_t total = 0, offset = 0;
    for (const LayoutPtr& layout : layouts) total += room(layout);
    const auto block = total > 0 ? std::make_shared<Storage>(device, total) : nullptr;
    Tensors tensors;
    for (const LayoutPtr& layout : layouts) {
        const std::shared_ptr<Storage> storage = Storage::placeholder(device, layout->extent_bytes());
        room(layout) > 0 ? storage->materialise_in(block, offset) : storage->materialise();
        offset += room(layout);
        tensors.emplace_back(Array(storage, layout));
    }
    return tensors;
}

}  // namespace tenon::language
