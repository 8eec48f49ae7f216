// Continues a prompt with the published weights of openai-community/gpt2 or distilbert/distilgpt2, after fine-tuning
// them on a text file if there is one.
#include <CLI/CLI.hpp>
#include <tenon/models/gpt2.hpp>
#include <tenon/optim/clip.hpp>
#include <tenon/tenon.hpp>
#include <tenon/text/tokenizer.hpp>

#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>

#include "../read_file.hpp"

using namespace tenon;

namespace {

struct Arguments {
    std::string folder;
    std::string prompt;
    int tokens = 40;
    double temperature = 0;
    std::string train;
    int epochs = 1;
    int window = 128;
    int batch_size = 4;
    double lr = 5e-5;
    std::string save;
    std::uint64_t seed = 0;
};

models::GPT2 load_model(const nlohmann::json& config, const std::string& folder) {
    if (config.value("activation_function", "gelu_new") != "gelu_new") fail(folder, ": its activation is not GPT-2's");
    models::GPT2 model({.vocab_size = config.at("vocab_size"),
                        .n_positions = config.at("n_positions"),
                        .n_embd = config.at("n_embd"),
                        .n_layer = config.at("n_layer"),
                        .n_head = config.at("n_head"),
                        .dropout = config.value("resid_pdrop", 0.1),
                        .layer_norm_epsilon = config.value("layer_norm_epsilon", 1e-5)});
    load(model, folder + "/model.safetensors", {.rename = models::GPT2::from_published_name});
    return model;
}

void fine_tune(const models::GPT2& model, const Tensor& tokens, const Arguments& arguments) {
    // Each window's targets are its inputs, one token later.
    const std::int64_t used = (tokens.numel() - 1) / arguments.window * arguments.window;
    if (used <= 0) fail(arguments.train, " has ", tokens.numel(), " tokens, too few for --window ", arguments.window);
    const auto windows = [&](int shift) {
        return tokens.slice(0, shift, used + shift).reshape({-1, arguments.window});
    };
    data::Loader loader(data::TensorDataset(windows(0), windows(1)),
                        {.batch_size = arguments.batch_size, .shuffle = true});

    optim::AdamW optimizer(model.parameters(), {.lr = arguments.lr});
    const auto step = compile([&](const Tensor& inputs, const Tensor& targets) {
        Tensor loss = cross_entropy(model(inputs).flatten(0, 1), targets.flatten());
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

/// Makes a folder that this program and Python's transformers can both load.
void save_model(const models::GPT2& model, const Arguments& arguments) {
    namespace fs = std::filesystem;
    save(model, arguments.save + "/model.safetensors", {{"format", "pt"}});
    if (fs::equivalent(arguments.folder, arguments.save)) return;
    for (const char* name : {"/config.json", "/tokenizer.json"})
        fs::copy_file(arguments.folder + name, arguments.save + name, fs::copy_options::overwrite_existing);
}

void generate(const models::GPT2& model, const Tokenizer& tokenizer, const TokenIds& prompt, std::int64_t end_token,
              const Arguments& arguments) {
    // The cache keeps the keys and values of all earlier tokens, so each step runs the model on the newest alone.
    const NoGrad no_grad;
    const models::KeyValueCache cache = model.make_cache(1, std::ssize(prompt) + arguments.tokens);
    const auto last_logits = [&](const Tensor& tokens) { return model(tokens, cache).select(1, -1); };
    const auto step = trace(last_logits, zeros({1, 1}, {.dtype = DType::i64}));

    StreamDecoder decoder(tokenizer);
    std::cout << arguments.prompt << std::flush;
    Tensor logits = last_logits(tensor(prompt).unsqueeze(0));
    for (int count = 0; count < arguments.tokens; ++count) {
        const Tensor next = arguments.temperature > 0 ? multinomial(softmax(logits / arguments.temperature, -1), 1)
                                                      : argmax(logits, -1, true);
        const auto token = next.item<std::int64_t>();
        if (token == end_token) break;
        std::cout << decoder.push(token) << std::flush;
        logits = step(next);
    }
    std::cout << decoder.finish() << "\n";
}

void run(const Arguments& arguments) {
    const auto config = nlohmann::json::parse(read_file(arguments.folder + "/config.json"));
    const Tokenizer tokenizer = load_tokenizer(arguments.folder);
    const std::int64_t end_token = config.at("eos_token_id");
    const auto prompt = arguments.prompt.empty() ? std::vector{end_token} : tokenizer.encode(arguments.prompt);
    if (const std::size_t limit = config.at("n_positions"); prompt.size() + arguments.tokens > limit)
        fail("the prompt's ", prompt.size(), " tokens and ", arguments.tokens, " more exceed the model's ", limit);

    models::GPT2 model = load_model(config, arguments.folder);
    if (!arguments.save.empty()) std::filesystem::create_directories(arguments.save);  // fails before any training
    manual_seed(arguments.seed);
    if (!arguments.train.empty()) fine_tune(model, tensor(tokenizer.encode(read_file(arguments.train))), arguments);
    if (!arguments.save.empty()) save_model(model, arguments);
    model.eval();
    generate(model, tokenizer, prompt, end_token, arguments);
}

}  // namespace

int main(int argc, char** argv) try {
    Arguments arguments;
    CLI::App app("Writes text with GPT-2, and fine-tunes it.");
    app.option_defaults()->always_capture_default();
    app.add_option("model", arguments.folder, "A folder with config.json, model.safetensors and tokenizer.json")
        ->required();
    app.add_option("--prompt", arguments.prompt, "The text to continue");
    app.add_option("--tokens", arguments.tokens, "The most tokens to add")->check(CLI::Range(0, 1000000));
    app.add_option("--temperature", arguments.temperature, "0 takes the likeliest token")
        ->check(CLI::Range(0.0, 100.0));
    app.add_option("--train", arguments.train, "A file of UTF-8 text to fine-tune on first");
    app.add_option("--epochs", arguments.epochs, "Passes over that text")->check(CLI::Range(0, 1000000));
    app.add_option("--window", arguments.window, "Tokens in a training sequence")->check(CLI::Range(1, 1000000));
    app.add_option("--batch-size", arguments.batch_size, "Sequences in a step");
    app.add_option("--lr", arguments.lr, "The learning rate");
    app.add_option("--save", arguments.save, "A folder for the fine-tuned model");
    app.add_option("--seed", arguments.seed, "Decides the order, dropout and sampling");
    CLI11_PARSE(app, argc, argv);

    run(arguments);
    return 0;
} catch (const nlohmann::json::exception& error) {
    std::fprintf(stderr, "gpt2: config.json is not that of a GPT-2 model: %s\n", error.what());
    return 1;
} catch (const std::exception& error) {
    std::fprintf(stderr, "gpt2: %s\n", error.what());
    return 1;
}
