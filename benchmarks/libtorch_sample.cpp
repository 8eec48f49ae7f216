// tests/tools/sample.cpp as it is written with LibTorch, for scripts/compare_footprint.py to time its compilation.
#include <torch/torch.h>

struct Mlp : torch::nn::Module {
    torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(784, 512));
    torch::nn::Linear head = register_module("head", torch::nn::Linear(512, 10));

    torch::Tensor forward(const torch::Tensor& x) { return head(torch::relu(hidden(x))); }
};

int main() {
    torch::manual_seed(0);
    const auto model = std::make_shared<Mlp>();
    torch::optim::AdamW optimizer(model->parameters(), torch::optim::AdamWOptions(1e-3));
    const torch::Tensor x = torch::randn({64, 784});
    const torch::Tensor labels = torch::randint(0, 10, {64});
    float last = 0;
    for (int i = 0; i < 200; ++i) {
        const torch::Tensor loss = torch::nn::functional::cross_entropy(model->forward(x), labels);
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        last = loss.item<float>();
    }
    torch::save(model, "mlp.pt");
    return last < 0.1f ? 0 : 1;
}
