#include <tenon/nn/module.hpp>

#include <unordered_set>

#include "initial_values.hpp"
#include "module_place.hpp"
#include "type_name.hpp"

namespace tenon::nn {
namespace {

/// The parameters or the buffers, each once.
NamedTensors distinct(const Module& module, bool are_parameters) {
    NamedTensors tensors;
    std::unordered_set<const void*> seen;
    Members members(module);
    for (Members::Entry& entry : members.tensors) {
        if (entry.is_parameter == are_parameters && seen.insert(entry.tensor.internal_state().get()).second) {
            tensors.emplace_back(std::move(entry.name), std::move(entry.tensor));
        }
    }
    return tensors;
}

Tensors without_names(const NamedTensors& named) {
    Tensors tensors;
    for (const auto& [name, tensor] : named) tensors.push_back(tensor);
    return tensors;
}

bool is_weight(const Tensor& parameter) {
    return parameter.dim() >= 2;
}

/// Converts everything before it changes anything, so that a failure leaves the module as it was.
template <class Convert>
void convert_state(const Module& module, Convert&& convert) {
    Tensors state = module.parameters();
    for (Tensor& buffer : module.buffers()) state.push_back(std::move(buffer));
    Tensors converted;
    for (const Tensor& tensor : state) converted.push_back(convert(tensor.detach()));
    for (std::size_t at = 0; at < state.size(); ++at) state[at].set_data(converted[at]);
}

template <class Kind>
void stand_in_for(const Kind& member, internal::StandIns& stand_ins) {
    Kind copy = member;
    if (member.defined()) static_cast<Tensor&>(copy) = stand_ins.copy_of(member);
    stand_ins.add(const_cast<Kind&>(member), std::move(copy));
}

}  // namespace

Parameter::Parameter(const Tensor& initial) : Tensor(internal::placed(initial.detach()).requires_grad_()) {}

Buffer::Buffer(const Tensor& initial, BufferOptions options)
    : Tensor(internal::placed(initial.detach())), options_(options) {}

Module::Module() : place_(internal::ModulePlace::make(*this)) {}

Module::Module(Module&& other) noexcept
    : Listable(other),
      is_training_(other.is_training_),
      listing_(other.listing_),
      hooks_(other.hooks_),
      place_(internal::ModulePlace::make(*this)) {
    internal::ModulePlace::note_move(other, *this);
}

Module::~Module() = default;

Module& Module::operator=(Module&& other) noexcept {
    is_training_ = other.is_training_;
    hooks_ = other.hooks_;
    internal::ModulePlace::note_move(other, *this);
    return *this;
}

Tensors Module::parameters() const {
    return without_names(named_parameters());
}

NamedTensors Module::named_parameters() const {
    return distinct(*this, true);
}

Tensors Module::buffers() const {
    return without_names(named_buffers());
}

NamedTensors Module::named_buffers() const {
    return distinct(*this, false);
}

Tensors Module::weights() const {
    Tensors tensors = parameters();
    std::erase_if(tensors, std::not_fn(is_weight));
    return tensors;
}

Tensors Module::biases() const {
    Tensors tensors = parameters();
    std::erase_if(tensors, is_weight);
    return tensors;
}

std::vector<std::pair<std::string, Module*>> Module::named_modules() {
    std::vector<std::pair<std::string, Module*>> modules;
    for (const auto& [name, module] : Members(*this).modules) modules.emplace_back(name, const_cast<Module*>(module));
    return modules;
}

std::vector<std::pair<std::string, const Module*>> Module::named_modules() const {
    return Members(*this).modules;
}

StateDict Module::state_dict() const {
    StateDict state;
    for (const Members::Entry& entry : Members(*this).tensors) {
        if (entry.is_persistent && !state.emplace(entry.name, entry.tensor.detach()).second) {
            fail("state_dict: two tensors are named ", entry.name);
        }
    }
    return state;
}

LoadReport Module::load_state_dict(const StateDict& state, const LoadOptions& options) {
    return named("load_state_dict", [&] { return copy_state(state, state_dict(), options); });
}

bool Module::is_training() const {
    return is_training_;
}

void Module::train(bool enabled) {
    for (const auto& [name, module] : Members(*this).modules) const_cast<Module*>(module)->is_training_ = enabled;
}

void Module::requires_grad_(bool required) {
    for (const Tensor& parameter : parameters()) parameter.requires_grad_(required);
    if (!required) zero_grad();
}

void Module::to(Device device) {
    convert_state(*this, [&](const Tensor& tensor) { return tensor.to(device); });
}

void Module::to(DType dtype) {
    if (!is_floating(dtype)) fail("Module::to: parameters must stay floating, and cannot become ", dtype);
    convert_state(*this, [&](const Tensor& tensor) { return is_floating(tensor.dtype()) ? tensor.to(dtype) : tensor; });
}

void Module::zero_grad() const {
    for (const Tensor& parameter : parameters()) parameter.grad() = Tensor();
}

Members::Members(const Module& root) {
    add("", root);
    internal::ModulePlace::note_root(root);
    for (const auto& [module, known, accounted] : finished_) {
        const bool holds_one = internal::holds_unlisted(*module, known, accounted);
        const char* container = holds_one ? nullptr : internal::find_unlisted_container(*module, known, accounted);
        if (!holds_one && container == nullptr) continue;
        fail(
            internal::type_name(*module), " has a ", holds_one ? "module, parameter or buffer" : container,
            " that its TENON_MEMBERS does not list, so it would not be trained, moved or saved. List it, or name it in "
            "TENON_UNLISTED if that is meant");
    }
}

std::weak_ptr<const Module*> Members::watch(const Module& module) {
    return std::shared_ptr<const Module*>(module.place_, &module.place_->module);
}

std::string_view Members::take_name(std::string_view& names) {
    names.remove_prefix(std::min(names.find_first_not_of(", "), names.size()));
    const std::string_view name = names.substr(0, names.find_first_of(", "));
    names.remove_prefix(name.size());
    return name;
}

std::string Members::join(std::string_view outer, std::string_view inner) {
    return text_of(outer, outer.empty() || inner.empty() ? "" : ".", inner);
}

void Members::add_listing(Module& module, void (*list)(const Module&, Members&)) {
    module.listing_ = std::make_shared<const Module::Listing>(Module::Listing{list, module.listing_});
}

void Members::follow(const Module::Listing* listing, const Module& module) {
    if (listing == nullptr) return;
    follow(listing->bases.get(), module);
    listing->list(module, *this);
}

bool Members::claim(std::string_view name, const void* member) {
    const auto [entry, is_new] = claimed_.emplace(name, member);
    if (entry->second != member)
        fail("TENON_MEMBERS: a class and its base each have a member called ", join(prefix_, name), "; rename one");
    return is_new;
}

void Members::add_module(std::string_view name, const Module& module, std::size_t size) {
    if (std::ranges::count(open_, &module) > 0)
        fail("TENON_MEMBERS: ", join(prefix_, name), " is a module that it lies in; name it in TENON_UNLISTED");
    if (!open_.empty()) internal::ModulePlace::note_member(module, *open_.back(), name);
    open_.push_back(&module);
    std::string outer_prefix = std::exchange(prefix_, join(prefix_, name));
    const std::size_t outer_owner = std::exchange(owner_, modules.size());
    modules.emplace_back(prefix_, &module);
    auto outer_claims = std::exchange(claimed_, {});
    const auto start = reinterpret_cast<std::uintptr_t>(dynamic_cast<const void*>(&module));
    Extent outer_extent = std::exchange(extent_, {&module, {start, start + size}, {internal::bytes_of(module)}});
    if (modules.size() > 1) internal::mark_listed(module);
    module.list_members(*this);
    follow(module.listing_.get(), module);
    if (!takes_only_enrolled_) {
        module.tenon_list_latest(*this);
        module.tenon_leave_out_latest(*this);
    }
    open_.pop_back();
    if (!std::string_view(typeid(module).name()).starts_with("N5tenon2nn")) finished_.push_back(std::move(extent_));
    extent_ = std::move(outer_extent);
    claimed_ = std::move(outer_claims);
    prefix_ = std::move(outer_prefix);
    owner_ = outer_owner;
}

void Members::add_tensor(std::string_view name, const Parameter& parameter) {
    internal::mark_listed(parameter);
    if (stand_ins != nullptr) return stand_in_for(parameter, *stand_ins);
    if (parameter.defined()) tensors.push_back({join(prefix_, name), parameter, true, true, owner_});
}

void Members::add_tensor(std::string_view name, const Buffer& buffer) {
    internal::mark_listed(buffer);
    if (stand_ins != nullptr) return stand_in_for(buffer, *stand_ins);
    if (buffer.defined()) tensors.push_back({join(prefix_, name), buffer, false, buffer.is_persistent(), owner_});
}

}  // namespace tenon::nn
