// The workloads whose models the library or its examples have.
#include "char_lstm.hpp"
#include "mnist/models.hpp"
#include "task.hpp"

namespace tenon::tools {

Task mlp_task(Scale scale) {
    return {mnist::Mlp(), Update::sgd, randn({scale.batch, 784}), randint(0, 10, scale.batch)};
}

Task cnn_task(Scale scale) {
    return {mnist::Cnn(), Update::adamw, randn({scale.batch, 1, 28, 28}), randint(0, 10, scale.batch)};
}

Task resnet18_task(Scale scale) {
    models::ResNet model =
        models::resnet18({.num_classes = 10, .stem = models::Stem::cifar, .width = scale.is_small ? 8 : 64});
    return {std::move(model), Update::momentum, random_images(scale), randint(0, 10, scale.batch)};
}

Task resnet50_task(Scale scale) {
    models::ResNet model =
        scale.is_small ? models::ResNet(models::BlockKind::bottleneck, {1, 1, 1, 1}, {.width = 4}) : models::resnet50();
    return {std::move(model), Update::momentum, random_images(scale), randint(0, 1000, scale.batch)};
}

Task lstm_task(Scale scale) {
    const Shape shape{scale.size, scale.batch};
    return {CharLstm(scale.pick(32, 256, 512)), Update::adamw, randint(0, byte_values, shape),
            randint(0, byte_values, shape)};
}

Task gpt_task(Scale scale) {
    constexpr models::GPT2Config large{.vocab_size = 50304, .dropout = 0};
    constexpr models::GPT2Config small{
        .vocab_size = byte_values, .n_embd = 64, .n_layer = 1, .n_head = 2, .dropout = 0};
    constexpr models::GPT2Config medium{
        .vocab_size = byte_values, .n_embd = 256, .n_layer = 4, .n_head = 4, .dropout = 0};
    models::GPT2Config config = scale.pick(small, medium, large);
    config.n_positions = scale.size;
    const Shape shape{scale.batch, scale.size};
    return {models::GPT2(config), Update::adamw, randint(0, config.vocab_size, shape),
            randint(0, config.vocab_size, shape)};
}

}  // namespace tenon::tools
