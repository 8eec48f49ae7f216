// compile(): recording a function once, and replaying it with no C++ in between. docs/compile.md says what is frozen.
#pragma once

#include <tenon/ops/attention.hpp>
#include <tenon/ops/recurrent.hpp>
#include <tenon/ops/reduce.hpp>

#include <functional>
#include <tuple>

#pragma GCC visibility push(default)
namespace tenon {

/// What a compiled function has done so far.
struct CompileStats {
    /// How often the function itself has been run, to record it.
    std::size_t recordings = 0;
    /// For the plan of the latest call: the kernels as recorded, those that are left, and its scratch memory.
    std::size_t recorded_kernels = 0;
    std::size_t kernels = 0;
    std::size_t arena_bytes = 0;
};

namespace internal {

/// Arguments or results, taken apart: the tensors, and all else as numbers.
struct Flat {
    Tensors tensors;
    std::vector<std::int64_t> numbers;
};

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };

/// The structs of two members that Tenon's functions take and return.
template <class T>
concept NamedPair = std::same_as<T, ValuesAndIndices> || std::same_as<T, OutputAndWeights> ||
                    std::same_as<T, LSTMState> || std::same_as<T, OutputAndState<decltype(T::state)>>;

template <class T>
concept VectorLike = std::same_as<T, std::vector<typename T::value_type>>;

template <class T>
void flatten_into(Flat& flat, const T& value) {
    if constexpr (std::derived_from<T, Tensor>) {
        flat.tensors.push_back(value);
    } else if constexpr (std::is_floating_point_v<T>) {
        flat.numbers.push_back(std::bit_cast<std::int64_t>(static_cast<double>(value)));
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
        flat.numbers.push_back(static_cast<std::int64_t>(value));
    } else if constexpr (TupleLike<T>) {
        std::apply([&](const auto&... each) { (flatten_into(flat, each), ...); }, value);
    } else if constexpr (NamedPair<T>) {
        const auto& [first, second] = value;
        flatten_into(flat, std::tie(first, second));
    } else {
        static_assert(VectorLike<T>,
                      "compiled functions take and return tensors, numbers, and tuples and vectors of them");
        flat.numbers.push_back(static_cast<std::int64_t>(value.size()));
        for (const auto& each : value) flatten_into(flat, each);
    }
}

/// Puts together what `flatten_into` took apart.
class FlatReader {
public:
    explicit FlatReader(const Flat& flat) : flat_(flat) {}

    template <class T>
    void read(T& value) {
        if constexpr (std::same_as<T, Tensor>) {
            value = flat_.tensors[tensor_++];
        } else if constexpr (std::is_floating_point_v<T>) {
            value = static_cast<T>(std::bit_cast<double>(flat_.numbers[number_++]));
        } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
            value = static_cast<T>(flat_.numbers[number_++]);
        } else if constexpr (TupleLike<T>) {
            std::apply([&](auto&... each) { (read(each), ...); }, value);
        } else if constexpr (NamedPair<T>) {
            auto& [first, second] = value;
            read(first);
            read(second);
        } else {
            value.resize(flat_.numbers[number_++]);
            for (auto& each : value) read(each);
        }
    }

private:
    const Flat& flat_;
    std::size_t tensor_ = 0;
    std::size_t number_ = 0;
};

/// How a value is passed: a parameter or an indexing result as the Tensor that it is.
template <class T>
using Passed = std::conditional_t<std::derived_from<T, Tensor>, Tensor, T>;

/// The plans of one compiled function.
class PlanSet {
public:
    using Body = std::function<Flat(const Flat&)>;

    PlanSet();
    ~PlanSet();

    /// `overload` tells apart calls of one generic function with different C++ types.
    Flat call(const void* overload, const Flat& arguments, const Body& body);
    CompileStats stats() const;
    std::string describe() const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace internal

/// The result of `compile`. Copies share their plans, and threads may call one at once.
template <class Function>
class Compiled {
public:
    explicit Compiled(Function function) : function_(std::move(function)) {}

    template <class... Arguments>
    auto operator()(const Arguments&... arguments) const {
        using Pack = std::tuple<internal::Passed<Arguments>...>;
        using Result = internal::Passed<std::decay_t<decltype(std::apply(function_, std::declval<Pack&>()))>>;
        static const char overload = 0;

        internal::Flat flat;
        (internal::flatten_into(flat, arguments), ...);
        const internal::Flat results = plans_->call(&overload, flat, [this](const internal::Flat& given) {
            Pack pack;
            internal::FlatReader(given).read(pack);
            internal::Flat returned;
            if constexpr (std::is_void_v<Result>) {
                std::apply(function_, pack);
            } else {
                internal::flatten_into(returned, std::apply(function_, pack));
            }
            return returned;
        });
        if constexpr (!std::is_void_v<Result>) {
            Result result;
            internal::FlatReader(results).read(result);
            return result;
        }
    }

    CompileStats stats() const { return plans_->stats(); }

    /// The latest call's kernels, each with its operands and plugin.
    std::string plan() const { return plans_->describe(); }

private:
    Function function_;
    std::shared_ptr<internal::PlanSet> plans_ = std::make_shared<internal::PlanSet>();
};

/// Wraps `function`, which may run forward, backward and an optimizer step. It is recorded once for each signature of
/// its arguments; later calls replay its kernels, and do not run it.
template <class Function>
Compiled<Function> compile(Function function) {
    return Compiled<Function>(std::move(function));
}

}  // namespace tenon
#pragma GCC visibility pop
