// trace(): a function run once, and frozen as a graph that can be called.
#pragma once

#include <tenon/compile.hpp>
#include <tenon/ops/attention.hpp>
#include <tenon/ops/recurrent.hpp>
#include <tenon/ops/reduce.hpp>

#include <bit>

#pragma GCC visibility push(default)
namespace tenon {
namespace internal {

/// Arguments or results, taken apart: the tensors, and all else as numbers.
struct Flat {
    SmallVector<Tensor, 4> tensors;
    SmallVector<std::int64_t, 4> numbers;
};

/// The structs of two members that Tenon's functions take and return.
template <class T>
concept NamedPair = std::same_as<T, ValuesAndIndices> || std::same_as<T, OutputAndWeights> ||
                    std::same_as<T, LSTMState> || std::same_as<T, OutputAndState<decltype(T::state)>>;

template <class T>
concept VectorLike = std::same_as<T, std::vector<typename T::value_type>>;

template <class T>
concept OptionalLike = std::same_as<T, std::optional<typename T::value_type>>;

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
    } else if constexpr (OptionalLike<T>) {
        flat.numbers.push_back(value ? 1 : 0);
        if (value) flatten_into(flat, *value);
    } else {
        static_assert(VectorLike<T>,
                      "traced functions take and return tensors, numbers, and tuples, optionals and vectors of them");
        flat.numbers.push_back(static_cast<std::int64_t>(value.size()));
        for (const auto& each : value) flatten_into(flat, each);
    }
}

/// Puts together what `flatten_into` took apart.
class FlatReader {
public:
    explicit FlatReader(Flat& flat) : flat_(flat) {}

    template <class T>
    void read(T& value) {
        if constexpr (std::same_as<T, Tensor>) {
            value = std::move(flat_.tensors[tensor_++]);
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
        } else if constexpr (OptionalLike<T>) {
            if (flat_.numbers[number_++] != 0) read(value.emplace());
        } else {
            value.resize(flat_.numbers[number_++]);
            for (auto& each : value) read(each);
        }
    }

private:
    Flat& flat_;
    std::size_t tensor_ = 0;
    std::size_t number_ = 0;
};

/// How a value is passed: a parameter or an indexing result as the Tensor that it is.
template <class T>
using Passed = std::conditional_t<std::derived_from<T, Tensor>, Tensor, T>;

/// A function's ops, for an exporter. Their operands are views of storages that have a number but no memory.
struct RecordedOps {
    struct Step {
        const Op* op;
        Attributes attributes;
        std::vector<Array> inputs;
        std::vector<Array> outputs;
    };

    std::vector<Array> arguments;
    std::vector<Step> steps;
    std::vector<Array> results;
    /// By those numbers, the memory of what the function captured; null for all else.
    std::vector<std::shared_ptr<Storage>> captured;
};

/// Runs `function` on tensors that have no values. An op that `keeps` declines is recorded as its decomposition.
RecordedOps record_ops(const std::function<Tensors(const Tensors&)>& function, const std::vector<LayoutPtr>& arguments,
                       Device device, bool (*keeps)(const Op&, const Call&));

/// A traced function without its C++ types.
class TracedGraph {
public:
    TracedGraph(const Flat& examples, const std::function<Flat(Flat)>& function);
    Flat call(const Flat& arguments) const;
    CompileStats stats() const;
    std::string describe() const;
    std::string text() const;

private:
    class State;
    std::shared_ptr<State> state_;
};

}  // namespace internal

/// The result of `trace`. Copies share their graph. Threads may call one at once, unless it writes to what they share.
template <class Result, class... Arguments>
class Traced {
public:
    explicit Traced(internal::TracedGraph graph) : graph_(std::move(graph)) {}

    /// Tensors must have the examples' shapes, dtypes and device, and all else their values.
    Result operator()(const Arguments&... arguments) const {
        internal::Flat flat;
        (internal::flatten_into(flat, arguments), ...);
        [[maybe_unused]] internal::Flat results = graph_.call(flat);
        if constexpr (!std::is_void_v<Result>) {
            Result result{};
            internal::FlatReader(results).read(result);
            return result;
        }
    }

    CompileStats stats() const { return graph_.stats(); }

    /// Its kernels, each with its operands and plugin.
    std::string plan() const { return graph_.describe(); }

    /// Its ops as the function applied them, a line for each.
    friend std::string to_string(const Traced& traced) { return traced.graph_.text(); }

private:
    internal::TracedGraph graph_;
};

/// Runs `function` once, on tensors like `examples` that have no values, and returns its ops as a graph that can be
/// called. All that it read from C++ is frozen, but not the elements of the tensors that it captured. Throws if it
/// reads a value, or leaves a new tensor outside itself.
template <class Function, class... Examples>
    requires std::invocable<Function&, internal::Passed<Examples>&...>
auto trace(Function&& function, const Examples&... examples) {
    using Result = internal::Passed<std::decay_t<std::invoke_result_t<Function&, internal::Passed<Examples>&...>>>;
    internal::Flat flat;
    (internal::flatten_into(flat, examples), ...);
    const auto flat_function = [&](internal::Flat given) {
        std::tuple<internal::Passed<Examples>...> arguments;
        internal::FlatReader(given).read(arguments);
        internal::Flat results;
        if constexpr (std::is_void_v<Result>) {
            std::apply(function, arguments);
        } else {
            internal::flatten_into(results, std::apply(function, arguments));
        }
        return results;
    };
    return Traced<Result, internal::Passed<Examples>...>(internal::TracedGraph(flat, flat_function));
}

}  // namespace tenon
#pragma GCC visibility pop
