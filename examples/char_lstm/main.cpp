// Trains an LSTM to predict the next character of any text file, and then lets it write.
#include <CLI/CLI.hpp>
#include <tenon/nn/embedding.hpp>
#include <tenon/nn/recurrent.hpp>
#include <tenon/optim/clip.hpp>
#include <tenon/tenon.hpp>

#include <cstdio>

#include "../read_file.hpp"

using namespace tenon;

namespace {

struct Arguments {
    std::string text;
    int epochs = 10;
    int hidden = 256;
    int window = 100;
    int length = 500;
    double temperature = 0.8;
    std::uint64_t seed = 0;
};

/// A text as numbers, and the character that each number stands for.
struct Corpus {
    std::vector<std::int64_t> tokens;
    std::vector<std::string> alphabet;

    explicit Corpus(const std::string& text) {
        std::map<std::string, std::int64_t> numbers;
        for (std::size_t start = 0, stop = 0; start < text.size(); start = stop) {
            // In UTF-8, the bytes 10xxxxxx belong to the character before them.
            for (stop = start + 1; stop < text.size() && (text[stop] & 0xC0) == 0x80;) ++stop;
            const auto [entry, is_new] = numbers.emplace(text.substr(start, stop - start), alphabet.size());
            if (is_new) alphabet.push_back(entry->first);
            tokens.push_back(entry->second);
        }
    }
};

struct CharModel : nn::Module {
    nn::Embedding embedding;
    nn::LSTM lstm;
    nn::Linear head;
    TENON_MEMBERS(embedding, lstm, head)

    CharModel(std::int64_t characters, int hidden)
        : embedding(characters, 64),
          lstm(64, hidden, {.num_layers = 2, .batch_first = true}),
          head(hidden, characters) {}

    /// Maps tokens, `[N, T]`, to the logits of their successors, and moves `state` on.
    Tensor operator()(const Tensor& tokens, LSTMState& state) const {
        const auto [features, next] = lstm(embedding(tokens), state);
        state = next;
        return head(features);
    }
};

void train(const CharModel& model, const Corpus& corpus, const Arguments& arguments) {
    // Each window's targets are its inputs, one character later.
    const Tensor tokens = tensor(corpus.tokens);
    const std::int64_t used = (tokens.numel() - 1) / arguments.window * arguments.window;
    const auto windows = [&](int shift) {
        return tokens.slice(0, shift, used + shift).reshape({-1, arguments.window});
    };
    data::Loader loader(data::TensorDataset(windows(0), windows(1)), {.batch_size = 32, .shuffle = true});

    optim::AdamW optimizer(model.parameters(), {.lr = 3e-3});
    const auto step = compile([&](const Tensor& inputs, const Tensor& targets) {
        LSTMState state;
        Tensor loss = cross_entropy(model(inputs, state).flatten(0, 1), targets.flatten());
        optimizer.zero_grad();
        loss.backward();
        optim::clip_grad_norm_(model.parameters(), 1);
        optimizer.step();
        return loss;
    });
    for (int epoch = 1; epoch <= arguments.epochs; ++epoch) {
        ProgressBar progress(text_of("epoch ", epoch), loader.size());
        for (const auto [inputs, targets] : loader) {
            const Tensor loss = step(inputs, targets);
            if (progress.advance()) progress.set_note("loss " + to_string(loss));
        }
    }
}

/// Starts as the text does, and feeds each character that it draws back in.
std::string write(const CharModel& model, const Corpus& corpus, const Arguments& arguments) {
    const NoGrad no_grad;
    LSTMState state;
    std::string text;
    std::int64_t token = corpus.tokens[0];
    for (int count = 0; count < arguments.length; ++count) {
        text += corpus.alphabet[token];
        const Tensor logits = model(full({1, 1}, token), state).flatten();
        token = multinomial(softmax(logits / arguments.temperature, 0), 1).item<std::int64_t>();
    }
    return text;
}

}  // namespace

int main(int argc, char** argv) try {
    Arguments arguments;
    CLI::App app("Trains an LSTM on a text file, and writes more of the kind.");
    app.option_defaults()->always_capture_default();
    app.add_option("text", arguments.text, "A file of UTF-8 text")->required();
    app.add_option("--epochs", arguments.epochs, "Passes over the text")->check(CLI::Range(0, 1000000));
    app.add_option("--hidden", arguments.hidden, "The size of the LSTM's state");
    app.add_option("--window", arguments.window, "Characters in a training sequence")->check(CLI::Range(1, 1000000));
    app.add_option("--length", arguments.length, "Characters to write");
    app.add_option("--temperature", arguments.temperature, "Lower is more careful")->check(CLI::Range(0.001, 100.0));
    app.add_option("--seed", arguments.seed, "Decides the weights, the order and the writing");
    CLI11_PARSE(app, argc, argv);

    const Corpus corpus(read_file(arguments.text));
    if (corpus.tokens.size() <= arguments.window)
        fail(arguments.text, " has ", corpus.tokens.size(), " characters, too few for --window ", arguments.window);
    manual_seed(arguments.seed);
    const CharModel model(std::ssize(corpus.alphabet), arguments.hidden);
    train(model, corpus, arguments);
    std::puts(write(model, corpus, arguments).c_str());
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "char_lstm: %s\n", error.what());
    return 1;
}
