// Putting samples together as a batch.
#pragma once

#include <tenon/ops/create.hpp>

#include <tuple>

#pragma GCC visibility push(default)
namespace tenon::internal {

template <class T>
concept HasParts = requires { std::tuple_size<T>::value; };

template <class T>
concept RangeOfNumbers = Element<typename T::value_type> && !std::same_as<typename T::value_type, char>;

/// `stack`, for tensors that must agree in shape and dtype.
Tensor stack_samples(const Tensors& samples);

/// Moves the tensors of a batch, however they are nested in pairs, tuples, arrays and vectors.
template <class T>
void move_to(Device device, T& batch) {
    if constexpr (std::derived_from<T, Tensor>) {
        if (batch.defined()) batch = batch.to(device);
    } else if constexpr (requires { batch = batch.to(device); }) {
        batch = batch.to(device);
    } else if constexpr (HasParts<T>) {
        std::apply([&](auto&... parts) { (move_to(device, parts), ...); }, batch);
    } else if constexpr (requires { move_to(device, *batch.data()); }) {
        for (auto& item : batch) move_to(device, item);
    }
}

}  // namespace tenon::internal

namespace tenon::data {

/// What a loader does without a collate function. Tensors are stacked, and so are numbers (integers as i64) and
/// vectors of numbers; strings stay a vector; pairs, tuples and arrays give a tuple with each part collated.
template <class Sample>
auto collate(const std::vector<Sample>& samples) {
    if constexpr (std::derived_from<Sample, Tensor>) {
        return internal::stack_samples(Tensors(samples.begin(), samples.end()));
    } else if constexpr (std::is_integral_v<Sample> && !std::is_same_v<Sample, bool>) {
        return tensor(std::vector<std::int64_t>(samples.begin(), samples.end()));
    } else if constexpr (Element<Sample>) {
        return tensor(samples);
    } else if constexpr (std::is_same_v<Sample, std::string>) {
        return samples;
    } else if constexpr (internal::RangeOfNumbers<Sample>) {
        Tensors rows;
        for (const Sample& sample : samples) rows.push_back(tensor(sample));
        return internal::stack_samples(rows);
    } else {
        static_assert(internal::HasParts<Sample>, "samples of this type need a collate function of their own");
        const auto collate_part = [&]<std::size_t At>(std::integral_constant<std::size_t, At>) {
            std::vector<std::decay_t<std::tuple_element_t<At, Sample>>> parts;
            parts.reserve(samples.size());
            for (const Sample& sample : samples) parts.push_back(std::get<At>(sample));
            return data::collate(parts);
        };
        return [&]<std::size_t... At>(std::index_sequence<At...>) {
            return std::make_tuple(collate_part(std::integral_constant<std::size_t, At>())...);
        }(std::make_index_sequence<std::tuple_size_v<Sample>>());
    }
}

/// `collate` as a function object.
struct DefaultCollate {
    template <class Sample>
    auto operator()(const std::vector<Sample>& samples) const {
        return data::collate(samples);
    }
};

/// Options of `pad_sequence`.
struct PadSequenceOptions {
    bool batch_first = false;
    Scalar padding_value = 0;
};

/// Stacks tensors of shape `[length, ...]` as `[longest, batch, ...]`, with padding after the shorter ones.
Tensor pad_sequence(const Tensors& sequences, const PadSequenceOptions& options = {});

}  // namespace tenon::data
#pragma GCC visibility pop
