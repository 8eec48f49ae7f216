// Modules: structs that own parameters and other modules, and name them with TENON_MEMBERS.
#pragma once

#include <tenon/nn/listable.hpp>
#include <tenon/nn/stand_ins.hpp>
#include <tenon/nn/state_dict.hpp>

#include <typeinfo>

namespace tenon::internal {
struct ModuleHooks;
class ModulePlace;
}  // namespace tenon::internal

#pragma GCC visibility push(default)
namespace tenon::nn {

/// A tensor that an optimizer trains. An undefined one, such as a bias that is switched off, is skipped. To tie two
/// weights, assign one to the other.
class Parameter : public Tensor, internal::Listable {
    friend class Members;

public:
    Parameter() = default;

    /// A new leaf over the elements of `initial`, which requires a gradient. An InitScope may convert or move them.
    explicit Parameter(const Tensor& initial);
};

/// Options of Buffer.
struct BufferOptions {
    /// If false, it moves with the module but is not saved or loaded.
    bool persistent = true;
};

/// A tensor that belongs to a module's state but is not trained.
class Buffer : public Tensor, internal::Listable {
    friend class Members;

public:
    Buffer() = default;
    explicit Buffer(const Tensor& initial, BufferOptions options = {});

    bool is_persistent() const { return options_.persistent; }

private:
    BufferOptions options_;
};

/// Tensors with their dotted names, such as "hidden.weight", in the order in which they are listed.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

class Members;

/// Given a layer's first argument, and for the latter its result too.
using ForwardPreHook = Hook<Tensor, Tensor>;
using ForwardHook = Hook<Tensor, Tensor, Tensor>;

/// The base of every layer and model. Modules move but do not copy, so weights are never tied by accident.
class Module : internal::Listable {
public:
    Module();
    Module(Module&& other) noexcept;
    Module& operator=(Module&& other) noexcept;
    virtual ~Module();

    /// Those of this module and of all inside it. A tensor that is shared comes once, under its first name.
    Tensors parameters() const;
    NamedTensors named_parameters() const;
    Tensors buffers() const;
    NamedTensors named_buffers() const;

    /// The parameters with two or more axes, and the others: biases and the scales of norms.
    Tensors weights() const;
    Tensors biases() const;

    /// This module, whose name is empty, and all inside it.
    std::vector<std::pair<std::string, Module*>> named_modules();
    std::vector<std::pair<std::string, const Module*>> named_modules() const;

    /// The parameters and persistent buffers, detached but not copied. A tied one is there under each of its names.
    StateDict state_dict() const;

    /// Copies `state` into the parameters and buffers, by the rules of `copy_state`.
    LoadReport load_state_dict(const StateDict& state, const LoadOptions& options = {});

    /// Whether dropout and batch norm behave as in training, which a new module does.
    bool is_training() const;
    void train(bool enabled = true);
    void eval() { train(false); }

    /// Whether the parameters get gradients. Freezing also drops those that they have, so no optimizer moves them.
    void requires_grad_(bool required = true);
    void freeze() { requires_grad_(false); }

    /// Moves the parameters and buffers, or converts the floating ones. They keep their identity, so optimizers stay
    /// valid.
    void to(Device device);
    void to(DType dtype);

    /// Drops every parameter's gradient.
    void zero_grad() const;

    /// Calls `hook` before or after each call. It throws unless this is one of Tenon's layers or a WithHooks.
    HookHandle register_forward_pre_hook(ForwardPreHook hook);
    HookHandle register_forward_hook(ForwardHook hook);

private:
    friend class Hookable;
    friend class Members;
    friend class internal::ModulePlace;

    /// Override it, and call `Members::add`, for names that are made at run time. They come before TENON_MEMBERS' own.
    virtual void list_members(Members& /*members*/) const {}

    /// The most derived TENON_MEMBERS and TENON_UNLISTED, which these reach even from a member's initialiser, before
    /// they have been enrolled.
    virtual void tenon_list_latest(Members& /*members*/) const {}
    virtual void tenon_leave_out_latest(Members& /*members*/) const {}

    /// The TENON_MEMBERS of one class, and those of its bases.
    struct Listing {
        void (*list)(const Module&, Members&);
        std::shared_ptr<const Listing> bases;
    };

    bool is_training_ = true;
    std::shared_ptr<const Listing> listing_;
    std::shared_ptr<const internal::ModuleHooks> hooks_;

    /// It does not move with the module.
    std::shared_ptr<internal::ModulePlace> place_;
};

/// A table of the modules with their types and tensors, and the number of parameters.
std::string summary(const Module& module);
std::ostream& operator<<(std::ostream& stream, const Module& module);

/// Walks over everything inside a module, in the order in which it is listed.
class Members {
public:
    /// Lists a module, Parameter or Buffer, or an optional, smart pointer, array, vector or map of them. Elements are
    /// named by their position, or by their key if they are pairs. An empty name adds nothing to the names inside.
    template <class Member>
    void add(std::string_view name, const Member& member) {
        leave_out(member);
        if constexpr (std::derived_from<Member, Module>) {
            add_module(name, member, typeid(member) == typeid(Member) ? sizeof(Member) : 0);
        } else if constexpr (std::same_as<Member, Parameter> || std::same_as<Member, Buffer>) {
            add_tensor(name, member);
        } else if constexpr (requires { member.has_value(); }) {
            if (member.has_value()) add(name, *member);
        } else if constexpr (requires {
                                 typename Member::element_type;
                                 member.get();
                             }) {
            if (member) add_pointee(name, member);
        } else if constexpr (requires { member.list_content(name, *this); }) {
            member.list_content(name, *this);
        } else if constexpr (requires { std::begin(member); }) {
            add_container(name, member);
        } else {
            static_assert(sizeof(Member) == 0,
                          "TENON_MEMBERS takes modules, nn::Parameter and nn::Buffer, and containers of them");
        }
    }

    /// Accounts for members without listing them.
    template <class... Each>
    void leave_out(const Each&... members) {
        (extent_.accounted.push_back(internal::bytes_of(members)), ...);
    }

    // The rest is for Tenon's own use.

    /// Makes `Lister`, a method of `module`'s class, part of every walk over it.
    template <auto Lister, class Class>
    static bool enroll(Class* module) {
        add_listing(*module, [](const Module& whole, Members& members) {
            // A move into a base class leaves the rest behind.
            if (const auto* part = dynamic_cast<const Class*>(&whole)) (part->*Lister)(members);
        });
        return true;
    }

    /// `names` is the macro's argument list, as text.
    template <class Class, class... Each>
    void add_all(const Class& owner, [[maybe_unused]] std::string_view names, const Each&... members) {
        extent_.known = internal::joined(extent_.known, internal::bytes_of(owner));
        [[maybe_unused]] const auto add_once = [&](std::string_view name, const auto& member) {
            if (claim(name, std::addressof(member))) add(name, member);
        };
        (add_once(take_name(names), members), ...);
    }

    /// A parameter or buffer, with its place in `modules`.
    struct Entry {
        std::string name;
        Tensor tensor;
        bool is_parameter;
        bool is_persistent;
        std::size_t owner;
    };

    explicit Members(const Module& root);

    /// Leads to `module` for as long as that object lives.
    static std::weak_ptr<const Module*> watch(const Module& module);

    /// A deep copy of anything that can be listed.
    template <class T>
    static T duplicate(T& original, internal::StandIns&& stand_ins) {
        Members(stand_ins).add("", original);
        return stand_ins.move_out_of(original);
    }

    /// Set during a clone, when this gathers copies instead of names.
    internal::StandIns* stand_ins = nullptr;
    std::vector<std::pair<std::string, const Module*>> modules;
    std::vector<Entry> tensors;

private:
    friend class internal::ModulePlace;

    Members() = default;
    explicit Members(internal::StandIns& copies) : stand_ins(&copies) {}

    static std::string_view take_name(std::string_view& names);
    static std::string join(std::string_view outer, std::string_view inner);

    static void add_listing(Module& module, void (*list)(const Module&, Members&));
    void follow(const Module::Listing* listing, const Module& module);

    /// False if this very member has been listed already. Throws if another of that name has.
    bool claim(std::string_view name, const void* member);

    /// `size` is that of the whole object, or 0 if that is not known.
    void add_module(std::string_view name, const Module& module, std::size_t size);
    void add_tensor(std::string_view name, const Parameter& parameter);
    void add_tensor(std::string_view name, const Buffer& buffer);

    template <class Pointer>
    void add_pointee(std::string_view name, const Pointer& pointer) {
        using Pointee = std::remove_const_t<typename Pointer::element_type>;
        if (stand_ins == nullptr) return add(name, *pointer);
        auto& original = const_cast<Pointee&>(*pointer);
        if constexpr (std::is_move_constructible_v<Pointee>) {
            const auto copy = [&] {
                return new Pointee(duplicate(original, {&original, sizeof original, *stand_ins}));
            };
            if (typeid(original) != typeid(Pointee))
                fail("clone: a pointer holds a module of another type than its own");
            if constexpr (std::is_copy_constructible_v<Pointer>) {
                std::shared_ptr<void>& shared = stand_ins->shared_copy_of(&original);
                if (!shared) shared.reset(copy());
                stand_ins->add(const_cast<Pointer&>(pointer), Pointer(std::static_pointer_cast<Pointee>(shared)));
            } else {
                stand_ins->add(const_cast<Pointer&>(pointer), Pointer(copy()));
            }
        } else {
            fail("clone: a pointer holds a module that cannot be moved");
        }
    }

    template <class Container>
    void add_container(std::string_view name, const Container& container) {
        if constexpr (requires(Container empty) { empty.clear(); }) {  // unlike an array, it is emptied by a move
            if (stand_ins != nullptr) return copy_container(const_cast<Container&>(container));
        }
        std::size_t position = 0;
        for (const auto& element : container) {
            if constexpr (requires { typename std::remove_cvref_t<decltype(element)>::second_type; }) {
                add(join(name, text_of(element.first)), element.second);
            } else {
                add(join(name, std::to_string(position++)), element);
            }
        }
    }

    template <class Container>
    void copy_container(Container& container) {
        using Element = typename Container::value_type;
        const auto copy_of = [&](auto& each) { return duplicate(each, {&each, sizeof each, *stand_ins}); };
        Container copy;
        for (auto& element : container) {
            if constexpr (!std::is_move_constructible_v<Element>) {
                fail("clone: a container holds modules that cannot be moved");
            } else if constexpr (requires { typename Container::mapped_type; }) {
                copy.emplace(element.first, copy_of(element.second));
            } else if constexpr (requires { typename Element::second_type; }) {
                copy.emplace_back(element.first, copy_of(element.second));
            } else {
                copy.push_back(copy_of(element));
            }
        }
        stand_ins->add(container, std::move(copy));
    }

    std::string prefix_;
    std::size_t owner_ = 0;
    std::map<std::string_view, const void*> claimed_;

    /// As much of a module as is known, and the members that it has accounted for.
    struct Extent {
        const Module* module = nullptr;
        internal::Bytes known;
        std::vector<internal::Bytes> accounted;
    };

    /// Of the module that is being listed, and of those of the user's own types that have been.
    Extent extent_;
    std::vector<Extent> finished_;

    /// The module that is being listed, and those around it.
    std::vector<const Module*> open_;

    /// Whether to leave out what a module that is still being made has not yet enrolled.
    bool takes_only_enrolled_ = false;
};

/// A deep copy, in which tied weights are tied to each other, and frozen ones frozen. No other thread may use `module`
/// meanwhile. It throws if a member that is not listed owns memory, as a string does, and is not declared const.
template <std::derived_from<Module> Model>
Model clone(Model& module) {
    static_assert(!std::is_const_v<Model> && std::is_move_constructible_v<Model>, "clone needs a module that can move");
    if (typeid(module) != typeid(Model)) fail("clone: it needs the module's own type, but was given a base class");
    return Members::duplicate(module, {&module, sizeof module});
}

}  // namespace tenon::nn
#pragma GCC visibility pop

/// Names a module's parameters, buffers and inner modules, after those of its base classes. Any that is neither here
/// nor in TENON_UNLISTED is an error.
#define TENON_MEMBERS(...)                                                       \
    void tenon_list_members(::tenon::nn::Members& tenon_members) const {         \
        tenon_members.add_all(*this, #__VA_ARGS__ __VA_OPT__(, ) __VA_ARGS__);   \
    }                                                                            \
    void tenon_list_latest(::tenon::nn::Members& tenon_members) const override { \
        tenon_list_members(tenon_members);                                       \
    }                                                                            \
    bool tenon_is_enrolled =                                                     \
        ::tenon::nn::Members::enroll<&std::remove_pointer_t<decltype(this)>::tenon_list_members>(this);

/// Names members that are left out on purpose, such as a frozen teacher: they are not trained, moved, saved, or
/// switched by `eval()`.
#define TENON_UNLISTED(...)                                                           \
    void tenon_leave_out(::tenon::nn::Members& tenon_members) const {                 \
        tenon_members.leave_out(__VA_ARGS__);                                         \
    }                                                                                 \
    void tenon_leave_out_latest(::tenon::nn::Members& tenon_members) const override { \
        tenon_leave_out(tenon_members);                                               \
    }                                                                                 \
    bool tenon_unlisted_are_enrolled =                                                \
        ::tenon::nn::Members::enroll<&std::remove_pointer_t<decltype(this)>::tenon_leave_out>(this);
