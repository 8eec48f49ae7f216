#include "language_commands.hpp"

#include <CLI/CLI.hpp>
#include <tenon/core/settings.hpp>

#include <nlohmann/json.hpp>

#include <chrono>
#include <set>

#include "data/files/input_file.hpp"

namespace tenon::tools {
namespace {

struct Arguments {
    std::string folder;
    LanguageModelOptions model;
    GenerateOptions generation;
    /// The prompt, or a path.
    std::string text;
    bool prints_ids = false;
    bool prints_plan = false;
};

void generate(Arguments& arguments) {
    const Tokenizer tokenizer = load_tokenizer(arguments.folder);
    const LanguageModel model = load_language_model(arguments.folder, arguments.model);
    arguments.generation.on_token = [](const NewToken& token) {
        std::fwrite(token.text.data(), 1, token.text.size(), stdout);
        std::fflush(stdout);
    };
    TextGenerator generator(model, tokenizer);
    const Generation result = generator.generate(arguments.text, arguments.generation);
    std::puts("");
    if (arguments.prints_plan) std::fputs(generator.plan().c_str(), stderr);
    if (arguments.prints_ids) std::puts(nlohmann::json(result.ids).dump().c_str());
}

/// Without a byte order mark, and with the line ends of any system as \n.
std::string read_text(const std::string& path) {
    const std::string bytes = internal::InputFile(path).read_rest(1 << 30);
    std::string text;
    for (std::size_t at = bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0; at < bytes.size(); ++at) {
        if (bytes[at] == '\0') fail("it has a zero byte, as UTF-16 does, but must be UTF-8");
        if (bytes[at] != '\r' || bytes[at + 1] != '\n') text += bytes[at] == '\r' ? '\n' : bytes[at];
    }
    return text;
}

void print_perplexity(Arguments& arguments) {
    const Tokenizer tokenizer = load_tokenizer(arguments.folder);
    const TokenIds ids = named(
        arguments.text, [&] { return tokenizer.encode(read_text(arguments.text), {.add_special_tokens = false}); });
    std::printf("perplexity %.4f\n", perplexity(load_language_model(arguments.folder, arguments.model), ids));
}

void write_quantized(Arguments& arguments) {
    save_language_model(load_language_model(arguments.folder, arguments.model), arguments.text, arguments.folder);
}

double weights_mb(const LanguageModel& model) {
    std::set<const Storage*> counted;
    std::size_t bytes = 0;
    for (const auto& [name, tensor] : model.state_dict())
        bytes += counted.insert(tensor.array().storage().get()).second ? tensor.numel() * size_of(tensor.dtype()) : 0;
    return static_cast<double>(bytes) / 1e6;
}

}  // namespace

void add_model_options(CLI::App& command, LanguageModelOptions& options) {
    command
        .add_option_function<std::string>(
            "--dtype",
            [&](const std::string& name) {
                options.dtype = find_dtype([&](const DTypeTraits& each) { return each.name == name; });
            },
            "Of a language model; by default f32 on the CPU, and elsewhere usually bf16")
        ->check(CLI::IsMember({"f32", "bf16", "f16"}));
    command
        .add_option_function<std::string>(
            "--quantize",
            [&](const std::string& name) {
                options.quantize = name == "int8" ? Quantization::int8 : Quantization::int4;
            },
            "Keep a language model's matrices in fewer bits")
        ->check(CLI::IsMember({"int8", "int4"}));
}

void add_sampling_options(CLI::App& command, Sampling& sampling) {
    command.add_option("--temperature", sampling.temperature, "0 takes the likeliest token")->capture_default_str();
    command.add_option("--top-k", sampling.top_k, "Draw from so many of the likeliest tokens");
    command.add_option("--top-p", sampling.top_p, "Draw from the fewest tokens whose probabilities reach this sum");
    command.add_option("--min-p", sampling.min_p, "Draw from the tokens with this share of the largest probability");
    command.add_option("--repetition-penalty", sampling.repetition_penalty, "Above 1, earlier tokens are less likely");
}

void add_generate_options(CLI::App& command, GenerateOptions& options) {
    command.add_option("--max-new-tokens", options.max_new_tokens, "Stop after so many")->capture_default_str();
    add_sampling_options(command, options.sampling);
    command.add_option("--seed", options.seed, "Makes the draws repeatable");
    command.add_option("--stop", options.stop, "Stop before this text; may be repeated")->allow_extra_args(false);
}

void add_language_commands(CLI::App& app) {
    const auto arguments = std::make_shared<Arguments>();
    const auto add = [&](const char* name, const char* description, void (*run)(Arguments&)) {
        CLI::App* command = app.add_subcommand(name, description);
        command->add_option("folder", arguments->folder, "A language model, as its hub serves it")->required();
        add_model_options(*command, arguments->model);
        return command->callback([arguments, run] {
            set_tuning_enabled(false);  // one prompt cannot repay the timing of kernels
            run(*arguments);
        });
    };
    CLI::App* generating = add("generate", "Continue a text with a language model", generate);
    generating->add_option("--prompt", arguments->text, "The text to continue")->required();
    add_generate_options(*generating, arguments->generation);
    generating->add_flag("--ids", arguments->prints_ids, "End with a JSON array of the new ids");
    generating->add_flag("--plan", arguments->prints_plan, "Print the kernels of a step to the standard error");

    add("perplexity", "Score a text in whole windows of 512 tokens", print_perplexity)
        ->add_option("file", arguments->text, "UTF-8 text")
        ->required();

    CLI::App* quantizing = add("quantize", "Write a quantised copy of a language model", write_quantized);
    quantizing->add_option("output", arguments->text, "The new folder")->required();
    quantizing->get_option("--quantize")->required();
}

void time_language_model(const std::string& folder, const LanguageModelOptions& options, const Sampling& sampling,
                         const BenchArguments& arguments) {
    using Clock = std::chrono::steady_clock;
    using Milliseconds = std::chrono::duration<double, std::milli>;
    constexpr std::int64_t decoded = 128;
    const std::int64_t length = arguments.size.value_or(512), batch = arguments.batch.value_or(1);
    const LanguageModel model = load_language_model(folder, options);
    TextGenerator generator(model);

    std::map<std::string, std::vector<double>> times;
    Clock::time_point first, end;
    const GenerateOptions generation{
        .max_new_tokens = 1 + decoded, .sampling = sampling, .stop_ids = TokenIds(), .on_token = [&](const NewToken&) {
            first = std::min(first, Clock::now());
        }};
    // The first round compiles, and does not count. A later one may stop to time kernels, which the median of three
    // leaves out. Each has other prompts, so that none is found in the cache.
    for (std::int64_t round = 0; round <= 3 || Clock::now() < end; ++round) {
        std::vector<TokenIds> prompts(batch, TokenIds(length));
        for (std::int64_t at = 0; at < batch * length; ++at)
            prompts[at / length][at % length] = (round + 1009 * at) % model.config().vocab_size;
        first = Clock::time_point::max();
        const Clock::time_point start = Clock::now();
        generator.generate_batch(prompts, generation);
        if (round == 0) {
            end = Clock::now() + std::chrono::milliseconds(std::llround(1000 * arguments.seconds));
            continue;
        }
        times["decode"].push_back(Milliseconds(Clock::now() - first).count() / static_cast<double>(batch * decoded));
        times["prompt"].push_back(Milliseconds(first - start).count() / static_cast<double>(batch * length));
    }
    for (const char* workload : {"prompt", "decode"}) {
        std::vector<double>& ms = times[workload];
        std::ranges::sort(ms);
        const nlohmann::ordered_json line{{"workload", workload},
                                          {"batch", batch},
                                          {"ms", ms[ms.size() / 2]},
                                          {"min_ms", ms[0]},
                                          {"weights_mb", weights_mb(model)}};
        std::puts(line.dump().c_str());
    }
}

}  // namespace tenon::tools
