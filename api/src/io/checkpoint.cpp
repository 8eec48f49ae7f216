// A checkpoint is a safetensors file whose tensors are named "part/name", and whose metadata gives a version.
#include <tenon/data/loader.hpp>
#include <tenon/io/checkpoint.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/random.hpp>

#include <charconv>

#include "distributed/world.hpp"
#include "nn/ties.hpp"

namespace tenon {
namespace {

constexpr const char* version_key = "tenon_checkpoint_version";
constexpr std::int64_t version = 1;

/// Numbers of one type, each with its name. A seed is stored as the i64 of the same bits.
template <class Number>
using Fields = std::vector<std::pair<const char*, Number*>>;

template <class Number>
StateDict state_of(const Fields<Number>& fields) {
    StateDict state;
    for (const auto& [name, field] : fields) state[name] = from_host(field, dtype_of<Number>(), {}, {.device = "cpu"});
    return state;
}

template <class Number>
void read_into(const Fields<Number>& fields, const StateDict& state) {
    const StateDict loaded = state_of(fields);
    copy_state(state, loaded);
    for (const auto& [name, field] : fields) *field = loaded.at(name).template item<Number>();
}

std::int64_t* as_signed(std::uint64_t& number) {
    return reinterpret_cast<std::int64_t*>(&number);
}

Fields<std::int64_t> fields_of(Generator::State& state) {
    return {{"seed", as_signed(state.seed)}, {"counter", as_signed(state.counter)}};
}

Fields<std::int64_t> fields_of(data::LoaderPosition& position) {
    return {{"seed", as_signed(position.seed)},       {"epoch", &position.epoch},           {"batch", &position.batch},
            {"sample_count", &position.sample_count}, {"batch_size", &position.batch_size}, {"shift", &position.shift}};
}

void require_version(const Metadata& metadata) {
    const auto found = metadata.find(version_key);
    if (found == metadata.end()) fail("it holds tensors, but is no checkpoint; load() reads a model's weights");
    const std::string& text = found->second;
    std::int64_t stored = 0;
    const char* end = std::from_chars(text.data(), text.data() + text.size(), stored).ptr;
    if (end != text.data() + text.size() || stored < 1) fail("its version is '", text, "', which is no version");
    if (stored > version) {
        fail("it is a checkpoint of version ", stored, ", from a newer Tenon; this one reads up to version ", version);
    }
}

std::map<std::string, StateDict> split_into_parts(const StateDict& tensors) {
    std::map<std::string, StateDict> parts;
    for (const auto& [name, tensor] : tensors) {
        const std::size_t slash = name.find('/');
        if (slash == name.npos) fail(name, " belongs to no part of the checkpoint");
        parts[name.substr(0, slash)][name.substr(slash + 1)] = tensor;
    }
    return parts;
}

StateDict copy_on_host(StateDict state) {
    for (auto& [name, tensor] : state) tensor = Tensor(transfer(tensor.array(), Device::cpu()));
    return state;
}

}  // namespace

Checkpoint::Part::Part(std::string name, nn::Module& module)
    : name_(std::move(name)),
      get_([&module] { return internal::without_repeats(module.state_dict()); }),
      set_([&module](const StateDict& state) { module.load_state_dict(state); }) {}

Checkpoint::Part::Part(std::string name, data::LoaderBase& loader)
    : name_(std::move(name)),
      get_([&loader] {
          data::LoaderPosition position = loader.position();
          return state_of(fields_of(position));
      }),
      set_([&loader](const StateDict& state) {
          data::LoaderPosition position;
          Fields<std::int64_t> fields = fields_of(position);
          if (!state.contains("shift")) fields.pop_back();  // older files have none
          read_into(fields, state);
          loader.seek(position);
      }) {}

Checkpoint::Part::Part(std::string name, Generator& generator)
    : name_(std::move(name)),
      get_([&generator] {
          Generator::State position = generator.state();
          return state_of(fields_of(position));
      }),
      set_([&generator](const StateDict& state) {
          Generator::State position;
          read_into(fields_of(position), state);
          // The file is rank 0's. With its seed, all ranks would drop out the same elements from here on.
          if (&generator == &default_generator() && internal::rank_if_joined() != 0)
              position.seed = generator.state().seed;
          generator.set_state(position);
      }) {}

Checkpoint::Part::Part(std::string name, Tensor& tensor)
    : name_(std::move(name)),
      get_([&tensor] { return StateDict{{"value", tensor}}; }),
      set_([&tensor](const StateDict& state) { copy_state(state, {{"value", tensor}}); }) {}

Checkpoint::Part::Part(std::string name, std::int64_t& number)
    : name_(std::move(name)),
      get_([&number] { return state_of<std::int64_t>({{"value", &number}}); }),
      set_([&number](const StateDict& state) { read_into<std::int64_t>({{"value", &number}}, state); }) {}

Checkpoint::Part::Part(std::string name, double& number)
    : name_(std::move(name)),
      get_([&number] { return state_of<double>({{"value", &number}}); }),
      set_([&number](const StateDict& state) { read_into<double>({{"value", &number}}, state); }) {}

Checkpoint::Checkpoint(std::initializer_list<Part> parts) {
    add({"random", default_generator()});
    for (const Part& part : parts) add(part);
}

void Checkpoint::add(Part part) {
    const std::string& name = part.name_;
    if (name.empty() || name.find('/') != name.npos) fail("Checkpoint: a part cannot be named '", name, "'");
    if (std::ranges::count(parts_, name, &Part::name_) > 0) fail("Checkpoint: there is already a part named ", name);
    parts_.push_back(std::move(part));
}

void Checkpoint::save(const std::string& path, const Metadata& metadata) const {
    Metadata versioned = metadata;
    if (!versioned.emplace(version_key, std::to_string(version)).second) {
        fail("Checkpoint: the metadata key ", version_key, " is reserved");
    }
    if (internal::rank_if_joined() != 0) return;
    StateDict tensors;
    for (const Part& part : parts_) {
        for (const auto& [name, tensor] : part.get_()) tensors[part.name_ + "/" + name] = tensor;
    }
    tenon::save(tensors, path, versioned);
}

Metadata Checkpoint::load(const std::string& path) const {
    TensorFile file = load_tensors(path);
    std::map<std::string, StateDict> stored;
    std::vector<StateDict> before;
    named(path, [&] {
        require_version(file.metadata);
        stored = split_into_parts(file.tensors);
        std::string faults;
        for (const auto& [name, state] : stored) {
            if (std::ranges::count(parts_, name, &Part::name_) == 0) faults += "\n  unexpected: " + name;
        }
        for (const Part& part : parts_) {
            before.push_back(copy_on_host(part.get_()));
            if (!stored.contains(part.name_) && !before.back().empty()) faults += "\n  missing: " + part.name_;
        }
        if (!faults.empty()) fail("it has other parts than this checkpoint", faults);
    });
    for (std::size_t at = 0; at < parts_.size(); ++at) {
        const Part& part = parts_[at];
        try {
            named(path + ": " + part.name_, [&] { part.set_(stored[part.name_]); });
        } catch (...) {
            while (at-- > 0) parts_[at].set_(before[at]);
            throw;
        }
    }
    file.metadata.erase(version_key);
    return std::move(file.metadata);
}

}  // namespace tenon
