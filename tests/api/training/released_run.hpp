// The training run whose files lie in tests/samples/release_1_0. Release 1.0 wrote them after three steps: `state` as
// checkpoint.safetensors, and `model` as weights.safetensors. It wrote later.safetensors from `model` after three more.
#pragma once

#include <tenon/tenon.hpp>

namespace tenon::test {

struct ReleasedModel : nn::Module {
    nn::Conv2d conv{1, 2, 2};
    nn::BatchNorm2d norm{2};
    nn::Linear first{8, 8}, second{8, 8};
    TENON_MEMBERS(conv, norm, first, second)

    ReleasedModel() { second.weight = first.weight; }

    Tensor operator()(const Tensor& x) const { return second(dropout(first(norm(conv(x)).flatten(1)), 0.25)); }
};

struct ReleasedRun {
    ReleasedModel model;
    optim::AdamW adam{model.first.parameters(), {.lr = 0.05, .eps = 1e-3, .weight_decay = 0.25, .amsgrad = true}};
    optim::SGD sgd{model.conv.parameters(), {.lr = 0.1, .momentum = 0.5, .dampening = 0.25}};
    optim::RMSprop rms{model.norm.parameters(), {.alpha = 0.5, .centered = true}};
    optim::CosineAnnealingLR cosine{adam, 8, {.eta_min = 0.01, .warmup_steps = 2}};
    optim::StepLR steps{sgd, 2, 0.5};
    optim::ReduceLROnPlateau plateau{rms, {.patience = 1}};
    optim::LossScaler scaler{{.init_scale = 4, .growth_interval = 2}};
    data::Loader<data::TensorDataset<1>> loader{data::TensorDataset(sin(arange(90)).view({10, 1, 3, 3})),
                                                {.batch_size = 2, .shuffle = true}};
    std::int64_t count = 0;
    Checkpoint state{{"model", model}, {"adam", adam},       {"sgd", sgd},       {"rms", rms},       {"cosine", cosine},
                     {"steps", steps}, {"plateau", plateau}, {"scaler", scaler}, {"loader", loader}, {"count", count}};

    void train_until(std::int64_t last) {
        while (true) {
            for (const auto& [x] : loader) {
                model.zero_grad();
                scaler.scale(model(x).pow(2).mean()).backward();
                scaler.step(adam);
                sgd.step();
                rms.step();
                cosine.step();
                steps.step();
                plateau.step(1);
                if (++count == last) return;
            }
        }
    }
};

}  // namespace tenon::test
