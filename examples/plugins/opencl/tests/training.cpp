// Fits four models to one batch each. Eager and compiled, the losses must fall, and be those of cpu_reference.
#include <tenon/models/gpt2.hpp>

#include <cmath>

#include "models.hpp"
#include "named_tests.hpp"

using namespace tenon;

namespace {

constexpr std::int64_t symbols = 20;

struct Lstm : nn::Module {
    nn::Embedding embedding{symbols, 16};
    nn::LSTM layers{16, 32, {.num_layers = 2, .batch_first = true}};
    nn::Linear head{32, symbols};
    TENON_MEMBERS(embedding, layers, head)

    Tensor operator()(const Tensor& tokens) const { return head(layers(embedding(tokens)).output); }
};

struct Gpt : models::GPT2 {
    Gpt() : GPT2({.vocab_size = symbols, .n_positions = 12, .n_embd = 32, .n_layer = 2, .n_head = 4}) {}
};

struct Task {
    std::pair<Tensor, Tensor> (*make_batch)();
    double learning_rate;
    int steps;
};

std::pair<Tensor, Tensor> labelled_noise() {
    return {randn({4, 1, 28, 28}), randint(0, 10, {4})};
}

std::pair<Tensor, Tensor> symbols_and_successors() {
    const Tensor tokens = randint(0, symbols, {4, 12});
    return {tokens, remainder(tokens + 1, symbols).flatten()};
}

constexpr Task images{.make_batch = labelled_noise, .learning_rate = 2e-4, .steps = 5};
constexpr Task text{.make_batch = symbols_and_successors, .learning_rate = 1e-2, .steps = 30};

/// The seed gives every backend the same weights, batch and dropout masks.
template <class Model>
std::vector<double> losses(const Task& task, const char* backend, bool is_compiled) {
    const BackendScope scope(backend);
    manual_seed(0);
    Model model;
    const auto [inputs, labels] = task.make_batch();
    optim::AdamW optimizer(model.parameters(), {.lr = task.learning_rate});
    const auto step = [&](const Tensor& batch, const Tensor& targets) {
        const Tensor loss = cross_entropy(model(batch).flatten(0, -2), targets);
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        return loss;
    };
    const auto compiled_step = compile(step);

    std::vector<double> result;
    std::cout << backend << (is_compiled ? ", compiled:" : ", eager:");
    for (int count = 0; count < task.steps; ++count) {
        const Tensor loss = is_compiled ? compiled_step(inputs, labels) : step(inputs, labels);
        result.push_back(loss.item());
        std::cout << " " << result.back();
    }
    std::cout << std::endl;
    return result;
}

template <class Model, const Task& Work>
void trains() {
    const std::vector<double> expected = losses<Model>(Work, "cpu_reference", false);
    for (const bool is_compiled : {false, true}) {
        const std::vector<double> actual = losses<Model>(Work, "opencl", is_compiled);
        expect(actual.back() < actual.front() / 2, "the loss did not halve");
        for (int at = 0; at < Work.steps; ++at) {
            expect(std::abs(actual[at] - expected[at]) < 1e-4 * expected[at], "the losses differ at step ", at);
        }
    }
}

}  // namespace

int main(int argc, char** argv) {
    return run_named_test(argc, argv,
                          {{"mlp", trains<mnist::Mlp, images>},
                           {"cnn", trains<mnist::Cnn, images>},
                           {"lstm", trains<Lstm, text>},
                           {"gpt", trains<Gpt, text>}});
}
