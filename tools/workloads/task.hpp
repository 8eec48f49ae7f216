// A model with its batch, and the functions that make one for each workload.
#pragma once

#include <tenon/tenon.hpp>

namespace tenon::tools {

using Int = std::int64_t;

/// How a step changes the parameters. With `none`, it only predicts.
enum class Update { sgd, momentum, adamw, none };

/// The cross-entropy over the last axis, with any number of axes before it.
inline Tensor classification_loss(const Tensor& logits, const Tensor& targets) {
    return cross_entropy(logits.flatten(0, -2), targets.flatten());
}

struct Task {
    template <class Model>
    Task(Model given, Update update, Tensor inputs, Tensor targets,
         decltype(classification_loss)* score = classification_loss)
        : score(score), update(update), inputs(std::move(inputs)), targets(std::move(targets)) {
        const auto model = std::make_shared<Model>(std::move(given));
        parameters = model->parameters();
        module = model;
        forward = [model](const Tensor& x) { return (*model)(x); };
        exported = [model](const Tensors& in) { return Tensors{(*model)(in[0])}; };
    }

    std::shared_ptr<nn::Module> module;
    std::function<Tensor(const Tensor&)> forward;
    /// The same for `save_onnx`: a function that writes to nothing. It takes `inputs` followed by `state`.
    std::function<Tensors(const Tensors&)> exported;
    Tensors state;
    /// What a step returns, from the model's output and the targets.
    decltype(classification_loss)* score;
    Tensors parameters;
    Update update;
    Tensor inputs;
    Tensor targets;
};

/// `size` is a sequence's length, an image's side, or a graph's nodes. On a GPU the models are larger too.
struct Scale {
    Int batch;
    Int size;
    bool on_gpu;
    /// The same kinds of layer, but so few and narrow that the oracle can follow a step.
    bool is_small = false;

    template <class T>
    T pick(T small, T on_cpu, T large) const {
        return is_small ? small : on_gpu ? large : on_cpu;
    }
};

inline Tensor random_images(Scale scale) {
    return randn({scale.batch, 3, scale.size, scale.size}).channels_last();
}

Task mlp_task(Scale scale);
Task cnn_task(Scale scale);
Task resnet18_task(Scale scale);
Task resnet50_task(Scale scale);
Task lstm_task(Scale scale);
Task gpt_task(Scale scale);
Task vit_task(Scale scale);
Task bert_task(Scale scale);
Task llama_task(Scale scale);
Task decode_task(Scale scale);
Task unet_task(Scale scale);
Task mobilenet_task(Scale scale);
Task gnn_task(Scale scale);

}  // namespace tenon::tools
