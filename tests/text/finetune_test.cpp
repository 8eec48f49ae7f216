#include <tenon/language/conversation.hpp>
#include <tenon/language/finetune.hpp>

#include <filesystem>

#include "../tools/shell.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

/// A folder with a tiny random model, whose tokens are the letters a to e, and whose turns end with "!".
class Tuning : public testing::Test {
protected:
    Tuning() {
        folder.write("config.json", R"({"model_type": "llama", "vocab_size": 8, "hidden_size": 16, "eos_token_id": 7,
            "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 16})");
        folder.write("tokenizer.json", R"({"decoder": {"type": "Fuse"},
            "added_tokens": [{"content": "!", "special": true, "lstrip": false, "rstrip": false, "single_word": false,
                              "normalized": false}],
            "model": {"merges": [], "vocab": {"a": 0, "b": 1, "c": 2, "d": 3, "e": 4, "?": 5, ":": 6, "!": 7}}})");
        manual_seed(0);
        const LanguageModel model(load_language_model_config(path));
        model.lm_head.weight.detach().copy_(4 *
                                            eye(16).slice(0, 0, 8));  // which stays frozen, and must be able to be sure
        save(model, path + "/model.safetensors");
    }

    LanguageModel adapted(const nn::LoraOptions& options = {}) const {
        LanguageModel model = load_language_model(path);
        manual_seed(1);
        nn::add_lora(model, options);
        return model;
    }

    std::vector<TrainingExample> read(const std::string& lines, std::int64_t max_length = 16) const {
        return read_training_examples(folder.write("data", lines), path, {max_length, chat_format(format)});
    }

    const TemporaryFolder folder;
    const std::string path = folder.path();
    const std::string format = folder.write("format.json", R"({"system": {}, "user": {"before": "?"},
        "assistant": {"before": ":", "after": "!"}, "end_of_turn": "!"})");
    const std::string chat =
        R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "bc"}]})";
    const std::string mixture = chat + "\n" + R"({"text": "edcbaedc"})" + "\n" + R"({"text": "dd"})";
};

TEST_F(Tuning, ReadsTextsInWindowsAndScoresOnlyTheAssistant) {
    const std::vector<TrainingExample> examples = read("\uFEFF" + chat + "\r\n\r\n" + R"({"text": "abcdeab"})", 6);
    ASSERT_EQ(examples.size(), 3);
    EXPECT_EQ(examples[0].ids, (TokenIds{5, 0, 6, 1, 2, 7}));
    EXPECT_EQ(examples[1].ids, (TokenIds{0, 1, 2, 3, 4, 0}));
    EXPECT_EQ(examples[2].ids, (TokenIds{0, 1, 7}));

    const LanguageModel model = load_language_model(path);
    const Tensor answer = model(tensor({{5, 0, 6, 1, 2}})).squeeze(0).slice(0, 2);
    const Tensor text = model(tensor({{0, 1}})).squeeze(0);
    EXPECT_NEAR(evaluate_loss(model, {examples[0], examples[2]}),
                cross_entropy(cat({answer, text}), tensor({1, 2, 7, 1, 7})).item(), 1e-5);

    EXPECT_ERROR(read(chat, 5), "line 1", "6 tokens");
    EXPECT_ERROR(read(chat + "\n{\"prompt\": 1}"), "line 2", "\"text\" or \"messages\"");
    EXPECT_ERROR(read(R"({"messages": [{"role": "user", "content": "a"}]})"), "assistant");
    EXPECT_ERROR(read("\n"), "no examples");
}

TEST_F(Tuning, GivesTheSameLossesHoweverABatchIsComputed) {
    const auto losses = [&](FinetuneOptions options) {
        LanguageModel model = adapted();
        options.steps = options.batch_size = 3;
        options.lr = 0.05;
        return tensor(finetune(model, read(mixture), options));
    };
    const Tensor whole = losses({});
    EXPECT_NEAR(whole.select(0, 0).item(), evaluate_loss(load_language_model(path), read(mixture)), 1e-5);
    EXPECT_CLOSE(losses({.tokens_per_pass = 1, .recompute = true}), whole, {1e-3, 0});
}

TEST_F(Tuning, ResumesWhereItStoppedAndSparesOtherRuns) {
    const auto run = [&](const FinetuneOptions& options, const std::string& lines, double alpha = 16) {
        LanguageModel model = adapted({.alpha = alpha, .dropout = 0.1});
        return finetune(model, read(lines), options);
    };
    FinetuneOptions options{.steps = 4, .batch_size = 2, .lr = 0.05, .save_every = 2};
    const Tensor unbroken = tensor(run(options, mixture));
    options.output = path + "/out";
    options.on_step = [](std::int64_t step, double) {
        if (step == 3) fail("stopped");
    };
    EXPECT_ERROR(run(options, mixture), "stopped");
    options.on_step = {};
    EXPECT_CLOSE(tensor(run(options, mixture)), unbroken.slice(0, 2), {1e-4, 0});

    EXPECT_ERROR(run(options, chat), "differs in its examples");
    EXPECT_ERROR(run(options, mixture, 8), "LoRA options");
    std::filesystem::remove(options.output + "/checkpoint.safetensors");
    EXPECT_ERROR(run(options, mixture), "holds an adapter");
}

TEST_F(Tuning, TeachesAQuantizedModelWhatChatThenSays) {
    const std::string common = text_of(path, " --quantize int8 --chat-format ", format);
    const Outcome outcome = shell(text_of("./tenon finetune ", common, " --data ", folder.write("data", chat),
                                          " --output ", path, "/out --steps 20 --batch-size 1 --lr 0.01"));
    EXPECT_HOLDS(outcome.output, "step 20/20  loss 0.");
    EXPECT_EQ(shell(text_of("echo a | ./tenon chat ", common, " --adapter ", path, "/out")).output, "bc\n");
    expect_failure("./tenon chat " + path, "--chat-format");
}

TEST_F(Tuning, MergingIntoATiedHeadSparesTheEmbeddingAndCannotBeSaved) {
    LanguageModelConfig config = load_language_model_config(path);
    config.tie_word_embeddings = true;
    LanguageModel model(config);
    nn::add_lora(model, {.targets = {"lm_head"}})[1].detach().fill_(1);
    const Tensor ids = tensor({{0, 1}}), logits = model(ids);
    nn::merge_lora(model);
    EXPECT_CLOSE(model(ids), logits, {1e-4, 1e-4});
    EXPECT_ERROR(save_language_model(model, path + "/merged", path), "no longer tied");
}

TEST_F(Tuning, AConversationReusesItsCacheAndSurvivesAFullContext) {
    LanguageModel model = adapted();
    finetune(model, read(chat), {.steps = 20, .batch_size = 1, .lr = 0.01});
    Conversation conversation(model, load_tokenizer(path), chat_format(format));
    EXPECT_EQ(conversation.say("a").text, "bc");
    conversation.say("d", {.max_new_tokens = 1});
    EXPECT_GE(conversation.reused_tokens(), 5);
    EXPECT_THROW(conversation.say("eeeeeeee"), ContextFull);
    EXPECT_EQ(conversation.messages.size(), 4);

    nn::merge_lora(model);
    save_language_model(model, path + "/merged", path);
    const LanguageModel merged = load_language_model(path + "/merged");
    EXPECT_EQ(Conversation(merged, load_tokenizer(path), chat_format(format)).say("a").text, "bc");
}

}  // namespace
}  // namespace tenon::test
