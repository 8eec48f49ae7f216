#include "stored_elements.hpp"

namespace tenon::internal {

Tensor read_elements(InputFile& file, StoredType type, const Shape& shape) {
    const std::size_t count = Layout::contiguous(type.dtype, shape)->numel();
    const std::string bytes = file.read_exactly(count * type.bytes, "shape " + to_string(shape));
    if (!file.read(1).empty()) fail("it goes on after the ", bytes.size(), " bytes of shape ", shape);
    return take_elements({bytes}, type, shape);
}

}  // namespace tenon::internal
