// The folder that a run of fine-tuning writes to.
#pragma once

#include <tenon/io/checkpoint.hpp>
#include <tenon/language/finetune.hpp>
#include <tenon/optim/optimizer.hpp>

namespace tenon::language {

/// Does nothing if the options name no folder.
class TuningOutput {
public:
    /// Restores the updates, the optimizer and `step` from the folder's checkpoint. Throws if the folder holds the
    /// results of another run, which would be lost.
    TuningOutput(const LanguageModel& model, const std::vector<TrainingExample>& examples,
                 const FinetuneOptions& options, optim::Optimizer& optimizer, std::int64_t& step);

    void save() const;

private:
    void resume();

    const LanguageModel& model_;
    const FinetuneOptions& options_;
    std::string path_;
    nn::NamedTensors updates_;
    Checkpoint checkpoint_;
    /// What must be the same for a run to go on.
    Metadata identity_;
};

}  // namespace tenon::language
