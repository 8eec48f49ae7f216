#include <tenon/core/error.hpp>
#include <tenon/core/op.hpp>

#include <map>
#include <mutex>

namespace tenon {
namespace {

struct Ops {
    std::mutex mutex;
    std::map<std::string_view, Op> by_name;
};

Ops& ops() {
    static auto* const instance = new Ops;
    return *instance;
}

}  // namespace

const Layout& Signature::input(std::size_t index) const {
    if (!has_input(index)) fail("input ", index, " is missing or undefined");
    return inputs[index]->layout();
}

const Op& define_op(const Op& op) {
    if (op.name == nullptr || *op.name == 0 || op.shape_rule == nullptr)
        fail("define_op: a name and a shape rule are needed");
    const std::lock_guard lock(ops().mutex);
    const auto [entry, is_new] = ops().by_name.emplace(op.name, op);
    if (!is_new) fail("define_op: there is already an op called ", op.name);
    return entry->second;
}

const Op* find_op(std::string_view name) {
    const std::lock_guard lock(ops().mutex);
    const auto found = ops().by_name.find(name);
    return found != ops().by_name.end() ? &found->second : nullptr;
}

std::vector<const Op*> defined_ops() {
    const std::lock_guard lock(ops().mutex);
    std::vector<const Op*> all;
    for (const auto& [name, op] : ops().by_name) all.push_back(&op);
    return all;
}

}  // namespace tenon
