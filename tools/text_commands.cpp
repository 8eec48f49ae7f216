#include "text_commands.hpp"

#include <CLI/CLI.hpp>
#include <tenon/core/settings.hpp>
#include <tenon/language/conversation.hpp>
#include <tenon/language/finetune.hpp>
#include <tenon/ops/random.hpp>

#include <unistd.h>

#include <chrono>
#include <iostream>

#include "language_commands.hpp"
#include "token_lines.hpp"

namespace tenon::tools {
namespace {

struct Arguments {
    std::string folder;
    LanguageModelOptions model;
    std::string format;
    TokenLines lines = TokenLines::encode;

    std::string adapter;
    std::optional<std::string> system;
    GenerateOptions generation{.max_new_tokens = 1024};

    std::string data;
    std::string held_out;
    ReadExamplesOptions reading;
    nn::LoraOptions lora;
    FinetuneOptions tuning;
};

ChatFormat format_of(const Arguments& arguments) {
    return arguments.format.empty() ? load_chat_format(arguments.folder) : chat_format(arguments.format);
}

void tokenize(Arguments& arguments) {
    const bool chats = arguments.lines == TokenLines::chat;
    answer_token_lines(load_tokenizer(arguments.folder), arguments.lines, chats ? format_of(arguments) : ChatFormat{});
}

void chat(Arguments& arguments) {
    const auto has = [&](const char* name) { return access((arguments.folder + "/" + name).c_str(), F_OK) == 0; };
    if (has("adapter_config.json") && !has("config.json"))
        fail(arguments.folder, " is an adapter: name the model's folder, and give this one with --adapter");
    set_tuning_enabled(false);  // each turn has another length
    const Tokenizer tokenizer = load_tokenizer(arguments.folder);
    ChatFormat format = format_of(arguments);
    LanguageModel model = load_language_model(arguments.folder, arguments.model);
    if (!arguments.adapter.empty()) {
        nn::load_lora(model, arguments.adapter);
        // In fewer bits, merging would round the update away.
        if (model.dtype() == DType::f32 && !model.lm_head.is_quantized()) nn::merge_lora(model);
    }
    Conversation conversation(model, tokenizer, std::move(format));
    if (arguments.system) conversation.messages.push_back({"system", *arguments.system});
    arguments.generation.on_token = [](const NewToken& token) { std::cout << token.text << std::flush; };

    const char* prompt = isatty(STDIN_FILENO) != 0 ? "> " : "";
    for (std::string line; std::cerr << prompt && std::getline(std::cin, line);) {
        if (line.ends_with('\r')) line.pop_back();
        if (line.starts_with("\uFEFF")) line.erase(0, 3);
        if (line.empty()) continue;
        const StopReason reason = conversation.say(line, arguments.generation).reason;
        std::cout << '\n' << std::flush;
        if (reason == StopReason::max_new_tokens) std::cerr << "(cut off by --max-new-tokens)\n";
    }
}

void tune(Arguments& arguments) {
    using Clock = std::chrono::steady_clock;
    if (!arguments.format.empty()) arguments.reading.format = chat_format(arguments.format);
    const auto read = [&](const std::string& path) {
        return read_training_examples(path, arguments.folder, arguments.reading);
    };
    const std::vector<TrainingExample> examples = read(arguments.data);
    const auto held_out = arguments.held_out.empty() ? std::vector<TrainingExample>() : read(arguments.held_out);
    LanguageModel model = load_language_model(arguments.folder, arguments.model);
    FinetuneOptions& options = arguments.tuning;
    manual_seed(options.seed);
    nn::add_lora(model, arguments.lora);

    options.base_model = arguments.folder;
    options.on_step = [&, before = Clock::now()](std::int64_t step, double loss) mutable {
        const std::chrono::duration<double> taken = Clock::now() - std::exchange(before, Clock::now());
        std::printf("%s  loss %.4f  %.2f s\n", text_of("step ", step, "/", options.steps).c_str(), loss, taken.count());
        std::fflush(stdout);
    };
    finetune(model, examples, options);
    if (!held_out.empty()) std::printf("loss %.6f\n", evaluate_loss(model, held_out));
}

void add_tuning_options(CLI::App& command, Arguments& arguments) {
    FinetuneOptions& tuning = arguments.tuning;
    command.add_option("--data", arguments.data, "JSON lines, each with text or messages")->required();
    command.add_option("--output", tuning.output, "A folder for the adapter; a run in it is resumed")
        ->required()
        ->check([](const std::string& name) { return name.empty() ? "it must name a folder" : ""; });
    command.add_option("--steps", tuning.steps, "In all, those of a resumed run included")->required();
    command.add_option("--evaluate", arguments.held_out, "End with the loss on this file");
    command.add_option("--max-length", arguments.reading.max_length, "Of an example, in tokens");
    command.add_option("--targets", arguments.lora.targets, "Such as q_proj,v_proj; by default all but lm_head")
        ->delimiter(',')
        ->allow_extra_args(false);
    command.add_option("--tokens-per-pass", tuning.tokens_per_pass, "Fewer take less memory");
    command.add_flag("--recompute", tuning.recompute, "Compute each block again in backward, for less memory");
    command.option_defaults()->always_capture_default();
    command.add_option("--batch-size", tuning.batch_size, "Examples in a step");
    command.add_option("--lr", tuning.lr, "The learning rate");
    command.add_option("--rank", arguments.lora.rank, "Of each update");
    command.add_option("--alpha", arguments.lora.alpha, "Updates are scaled by alpha / rank");
    command.add_option("--dropout", arguments.lora.dropout, "Of an update's input");
    command.add_option("--seed", tuning.seed, "Decides the first updates and the order of the examples");
    command.add_option("--save-every", tuning.save_every, "Steps between checkpoints");
}

}  // namespace

void add_text_commands(CLI::App& app) {
    const auto arguments = std::make_shared<Arguments>();
    const auto add = [&](const char* name, const char* description, void (*run)(Arguments&)) {
        CLI::App* command = app.add_subcommand(name, description);
        command->add_option("folder", arguments->folder, "A model, as its hub serves it")->required();
        command->add_option("--chat-format", arguments->format, "A name or a JSON file, in place of the model's own");
        return command->callback([arguments, run] { run(*arguments); });
    };
    CLI::App* tokens = add("tokenize", "Turn each line of stdin, a JSON string, into an array of ids", tokenize);
    const auto add_kind = [&](const char* flag, TokenLines kind, const char* description) {
        return tokens->add_flag_callback(flag, [arguments, kind] { arguments->lines = kind; }, description);
    };
    CLI::Option* chats = add_kind("--chat", TokenLines::chat, "Take arrays of messages");
    add_kind("--decode", TokenLines::decode, "Turn arrays of ids into strings")->excludes(chats);
    tokens->get_option("--chat-format")->needs(chats);

    CLI::App* chatting = add("chat", "Talk with a language model: each line of stdin is a message", chat);
    chatting->add_option("--adapter", arguments->adapter, "A folder with a LoRA adapter");
    chatting->add_option("--system", arguments->system, "The system message");
    add_model_options(*chatting, arguments->model);
    add_generate_options(*chatting, arguments->generation);

    CLI::App* tuning = add("finetune", "Train a LoRA adapter for a language model", tune);
    add_model_options(*tuning, arguments->model);
    add_tuning_options(*tuning, *arguments);
}

}  // namespace tenon::tools
