#include <tenon/nn/stand_ins.hpp>

#include <unordered_map>

namespace tenon::internal {

class Copies {
public:
    std::unordered_map<const TensorData*, Tensor> tensors;
    std::unordered_map<const void*, std::shared_ptr<void>> modules;
};

StandIns::StandIns(const void* object, std::size_t size)
    : object_(static_cast<const std::byte*>(object)), size_(size), copies_(std::make_shared<Copies>()) {}

StandIns::StandIns(const void* object, std::size_t size, const StandIns& outer)
    : object_(static_cast<const std::byte*>(object)), size_(size), copies_(outer.copies_) {}

StandIns::~StandIns() {
    if (before_.empty()) return;
    for (const StandIn& each : stand_ins_) each.swap(each.member, each.copy.get());
}

void StandIns::add(StandIn stand_in) {
    const auto* member = static_cast<const std::byte*>(stand_in.member);
    const bool is_inside = !std::less()(member, object_) && std::less()(member, object_ + size_);
    const auto is_this_one = [&](const StandIn& other) { return other.member == stand_in.member; };
    if (!is_inside || std::any_of(stand_ins_.begin(), stand_ins_.end(), is_this_one)) {
        fail("clone: a module lists a member twice, or one that it does not hold itself, such as a reference");
    }
    stand_ins_.push_back(std::move(stand_in));
}

Tensor StandIns::copy_of(const Tensor& tensor) const {
    Tensor& copy = copies_->tensors[tensor.internal_state().get()];
    if (!copy.defined()) copy = tensor.detach().clone().requires_grad_(tensor.requires_grad());
    return copy;
}

std::shared_ptr<void>& StandIns::shared_copy_of(const void* original) const {
    return copies_->modules[original];
}

void StandIns::swap_in() {
    before_.assign(object_, object_ + size_);
    for (const StandIn& each : stand_ins_) each.swap(each.member, each.copy.get());
}

bool StandIns::others_are_unchanged() const {
    std::vector<std::byte> now(object_, object_ + size_);
    for (const StandIn& each : stand_ins_) {
        const std::ptrdiff_t offset = static_cast<const std::byte*>(each.member) - object_;
        std::copy_n(before_.begin() + offset, each.size, now.begin() + offset);
    }
    return now == before_;
}

void StandIns::fail_for_unlisted_member() {
    fail(
        "clone: a module has a member that TENON_MEMBERS does not list and that owns memory. List it if it is a "
        "module, or hold it by a plain pointer if the copies are to share it, make it an nn::Buffer if it is a tensor, "
        "and declare it const if it is a string, vector or function");
}

}  // namespace tenon::internal
