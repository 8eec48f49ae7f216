// Modules of any types, applied one after another:
//
//     nn::Sequential mlp{nn::Linear(4, 8), nn::ReLU(), nn::Linear(8, 2)};
#pragma once

#include <tenon/nn/hooks.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// A module that maps one tensor to another. It is moved into a Sequential.
template <class T>
concept Layer = std::derived_from<T, Module> && std::is_invocable_r_v<Tensor, T&, const Tensor&>;

/// Feeds each layer's result to the next. The layers are named "0", "1" and so on.
class Sequential : public Hookable {
public:
    Sequential() = default;

    template <Layer... Each>
    Sequential(Each&&... layers) {
        (push_back(std::forward<Each>(layers)), ...);
    }

    /// Adds a layer at the end.
    template <Layer T>
    void push_back(T&& layer) {
        steps_.push_back(Step::of(std::forward<T>(layer)));
    }

    Tensor operator()(const Tensor& input) const;

    std::int64_t size() const { return static_cast<std::int64_t>(steps_.size()); }

    /// One layer. A negative index counts from the last.
    Module& operator[](std::int64_t index) { return layer(index); }
    const Module& operator[](std::int64_t index) const { return layer(index); }

    /// One layer as what it is: `net.at<nn::Linear>(0).weight`. Throws if it is something else.
    template <Layer T>
    T& at(std::int64_t index) {
        return const_cast<T&>(std::as_const(*this).at<T>(index));
    }

    template <Layer T>
    const T& at(std::int64_t index) const {
        const T* typed = dynamic_cast<const T*>(&layer(index));
        if (typed == nullptr) fail("Sequential: layer ", index, " is of another type");
        return *typed;
    }

private:
    /// A layer, with the functions that know its type.
    struct Step {
        template <class T>
        static Step of(T layer) {
            return {std::make_unique<T>(std::move(layer)),
                    [](Module& self, const Tensor& input) -> Tensor { return static_cast<T&>(self)(input); },
                    [](const Module& self, std::string_view name, Members& members) {
                        members.add(name, static_cast<const T&>(self));
                    },
                    [](Module& self, const internal::StandIns& outer) {
                        T& typed = static_cast<T&>(self);
                        return of(Members::duplicate(typed, {&typed, sizeof typed, outer}));
                    }};
        }

        /// How Members looks inside.
        void list_content(std::string_view name, Members& members) const;

        std::unique_ptr<Module> module;
        Tensor (*call)(Module&, const Tensor&);
        void (*list)(const Module&, std::string_view, Members&);
        Step (*duplicate)(Module&, const internal::StandIns&);
    };

    void list_members(Members& members) const override;
    Module& layer(std::int64_t index) const;

    std::vector<Step> steps_;
};

}  // namespace tenon::nn
#pragma GCC visibility pop
