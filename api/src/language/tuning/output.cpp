#include "output.hpp"

#include <bit>
#include <filesystem>

#include "io/atomic_file.hpp"
#include "text/fingerprint.hpp"

namespace tenon::language {
namespace {

namespace fs = std::filesystem;

std::string fingerprint_of(const std::vector<TrainingExample>& examples) {
    text::Fingerprint fingerprint;
    for (const auto& [ids, is_scored] : examples) {
        for (std::size_t at = 0; at < ids.size(); ++at) fingerprint.add(2 * ids[at] + (is_scored[at] ? 1 : 0));
        fingerprint.add(-1);
    }
    return text_of(fingerprint.value);
}

/// The last norm's weights tell models of one shape apart.
std::string fingerprint_of(const LanguageModel& model) {
    text::Fingerprint fingerprint;
    for (const auto& [name, tensor] : model.state_dict())
        fingerprint.add_bytes(text_of(name, tensor.dtype(), tensor.shape()));
    for (const float weight : model.model.norm.weight.detach().to(DType::f32).to_vector<float>())
        fingerprint.add(std::bit_cast<std::uint32_t>(weight));
    for (const auto& [name, module] : model.named_modules()) {
        if (const auto* update = dynamic_cast<const nn::LowRankUpdate*>(module))
            fingerprint.add_bytes(text_of(update->alpha, " ", update->dropout));
    }
    return text_of(fingerprint.value);
}

}  // namespace

TuningOutput::TuningOutput(const LanguageModel& model, const std::vector<TrainingExample>& examples,
                           const FinetuneOptions& options, optim::Optimizer& optimizer, std::int64_t& step)
    : model_(model),
      options_(options),
      path_(options.output + "/checkpoint.safetensors"),
      updates_(nn::lora_parameters(model)),
      checkpoint_{{"optimizer", optimizer}, {"step", step}} {
    if (options.output.empty()) return;
    for (auto& [name, tensor] : updates_) checkpoint_.add({name, tensor});
    identity_ = {{"examples", fingerprint_of(examples)},
                 {"model, dtype, quantisation or LoRA options", fingerprint_of(model)},
                 {"batch size", text_of(options.batch_size)},
                 {"seed", text_of(options.seed)}};
    std::error_code failure;
    fs::create_directories(options.output, failure);
    if (failure) fail("cannot create the folder ", options.output, ": ", failure.message());
    const internal::AtomicFile trial(path_);  // so that a folder that cannot be written costs no training
    if (fs::exists(path_, failure)) {
        resume();
    } else if (fs::exists(options.output + "/adapter_model.safetensors", failure)) {
        fail(options.output, " holds an adapter, but no checkpoint to go on from. Choose another folder");
    }
}

void TuningOutput::resume() {
    Metadata stored = load_tensors(path_).metadata;
    for (const auto& [what, value] : identity_) {
        if (stored[what] != value)
            fail(path_, " is of a run that differs in its ", what, ". Choose another folder, or delete this one");
    }
    checkpoint_.load(path_);
}

void TuningOutput::save() const {
    if (options_.output.empty()) return;
    checkpoint_.save(path_, identity_);
    nn::save_lora(model_, options_.output, {.base_model = options_.base_model, .task_type = "CAUSAL_LM"});
}

}  // namespace tenon::language
