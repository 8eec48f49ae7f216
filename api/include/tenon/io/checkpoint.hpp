// Saving all that a training run needs to go on exactly where it was:
//
//     Checkpoint state{{"model", model}, {"optimizer", optimizer}, {"schedule", schedule}, {"loader", loader}};
//     if (std::filesystem::exists(path)) state.load(path);
//     ...
//     state.save(path);
#pragma once

#include <tenon/io/safetensors.hpp>

#pragma GCC visibility push(default)
namespace tenon {

namespace data {
class LoaderBase;
}

/// An optimizer, a schedule, a loss scaler, or a type of your own whose loading changes nothing if it throws.
template <class T>
concept Stateful = requires(T& object, const StateDict& state) {
    { object.state_dict() } -> std::convertible_to<StateDict>;
    object.load_state_dict(state);
};

/// Refers to the objects that are saved together in one file. The default generator is always among them.
class Checkpoint {
public:
    /// An object, which must outlive the checkpoint and stay where it is, and its name in the file.
    class Part {
    public:
        Part(std::string name, nn::Module& module);
        Part(std::string name, data::LoaderBase& loader);
        Part(std::string name, Generator& generator);
        /// A tensor is loaded in place.
        Part(std::string name, Tensor& tensor);
        Part(std::string name, std::int64_t& number);
        Part(std::string name, double& number);

        template <Stateful T>
            requires(!std::derived_from<T, nn::Module>)
        Part(std::string name, T& object)
            : name_(std::move(name)),
              get_([&object]() -> StateDict { return object.state_dict(); }),
              set_([&object](const StateDict& state) { object.load_state_dict(state); }) {}

    private:
        friend class Checkpoint;

        std::string name_;
        std::function<StateDict()> get_;
        std::function<void(const StateDict&)> set_;
    };

    Checkpoint(std::initializer_list<Part> parts = {});

    /// Names must differ, hold no '/', and not be "random".
    void add(Part part);

    /// Writes one safetensors file. A kill or a full disk leaves the old one whole. In a distributed job
    /// rank 0 writes, and on the others it does nothing.
    void save(const std::string& path, const Metadata& metadata = {}) const;

    /// Restores every part, and returns the metadata that `save` was given. If it throws, all are as they were.
    Metadata load(const std::string& path) const;

private:
    std::vector<Part> parts_;
};

}  // namespace tenon
#pragma GCC visibility pop
