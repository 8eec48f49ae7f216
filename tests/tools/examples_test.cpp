// Each example runs briefly, on the default backend and on small files that are made here.
#include <tenon/data/image.hpp>
#include <tenon/models/gpt2.hpp>
#include <tenon/models/resnet.hpp>

#include "shell.hpp"

namespace tenon::test {
namespace {

class Examples : public testing::Test {
protected:
    /// What a command that must succeed prints last.
    static std::string last_line(const std::string& command) {
        const Outcome outcome = shell(command);
        EXPECT_EQ(outcome.status, 0) << outcome.output;
        return outcome.output.substr(outcome.output.rfind('\n', outcome.output.size() - 2) + 1);
    }

    static std::string repeated(const std::string& text, int count) {
        return count == 0 ? "" : text + repeated(text, count - 1);
    }

    /// A vocabulary in the published form, where "Ġ" is a space and "Ã©" the two bytes of "é".
    void write_vocabulary() const {
        folder.write("tokenizer.json", R"({
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"},
            "added_tokens": [{"content": "<|endoftext|>", "special": true, "lstrip": false, "rstrip": false,
                              "single_word": false, "normalized": false}],
            "model": {"merges": ["b c", "a b", "Ġ a", "a Ã", "a 1"],
                      "vocab": {"a": 0, "b": 1, "c": 2, "Ġ": 3, "Ċ": 4, "Ã": 5, "©": 6, "1": 7, "bc": 8, "ab": 9,
                                "Ġa": 10, "aÃ": 11, "a1": 12}}})");
    }

    const TemporaryFolder folder;
};

TEST_F(Examples, Cifar10TrainsAndSavesTorchvisionsNames) {
    for (char label = 1; label <= 5; ++label)
        folder.write(text_of("data_batch_", label, ".bin"), label + std::string(3072, static_cast<char>(20 * label)));
    const std::string weights = folder.path() + "/weights.safetensors";
    const std::string command = "./cifar10 --epochs 1 --batch-size 3 --save " + weights + " --data " + folder.path();
    expect_failure(command, "test_batch.bin");
    folder.write("test_batch.bin", std::string(3073, '\1'));
    EXPECT_HOLDS(last_line(command), "test accuracy ");

    const StateDict saved = load_tensors(weights).tensors;
    EXPECT_EQ(saved.at("layer4.1.bn2.num_batches_tracked").item(), 1);
    EXPECT_GT(sum(abs(saved.at("bn1.bias"))).item(), 0);
}

TEST_F(Examples, CharLstmLearnsAPhrase) {
    const std::string command = "./char_lstm --hidden 32 --window 8 --epochs 30 --length 12 --temperature 0.01 ";
    EXPECT_EQ(last_line(command + folder.write("text", repeated("aébc", 17))), "aébcaébcaébc\n");
    expect_failure(command + folder.write("short", "aébc"), "4 characters");
}

TEST_F(Examples, ClassifyRanksAndNamesTheClasses) {
    {
        const NoGrad no_grad;
        const models::ResNet model = models::resnet18({.num_classes = 3});
        model.fc.weight.zero_();
        model.fc.bias.copy_(log(floats({0.2, 0.7, 0.1})));
        save(model, folder.path() + "/model.safetensors");
    }
    folder.write("config.json", R"({"architecture": "resnet18", "num_classes": 3, "pretrained_cfg": {
        "input_size": [3, 32, 32], "crop_pct": 0.95, "interpolation": "bicubic", "mean": [0.5], "std": [0.2]}})");
    const std::string image = folder.path() + "/image.png";
    data::write_png(randint(0, 256, {40, 50}).to(DType::u8), image);
    const std::string labels = folder.write("labels", "cat\r\nhot dog\r\nowl\r\n");
    EXPECT_EQ(shell(text_of("./classify ", folder.path(), " ", image, " --labels ", labels)).output,
              "0.7000 1 hot dog\n0.2000 0 cat\n0.1000 2 owl\n");
    expect_failure(text_of("./classify ", folder.path(), " ", labels), "it is not a PNG, JPEG");
}

TEST_F(Examples, Gpt2FineTunesSavesAndContinuesAPrompt) {
    write_vocabulary();
    folder.write("config.json", R"({"vocab_size": 14, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2,
                                    "resid_pdrop": 0, "eos_token_id": 13})");
    manual_seed(0);
    save(models::GPT2({.vocab_size = 14, .n_positions = 8, .n_embd = 16, .n_layer = 1, .n_head = 2}),
         folder.path() + "/model.safetensors");
    const std::string text = folder.write("text", repeated("c a1b<|endoftext|>", 7));
    const std::string tuned = folder.path() + "/tuned";
    EXPECT_EQ(last_line(text_of("./gpt2 ", folder.path(), " --prompt c --tokens 2 --window 8 --epochs 30 --lr 0.02",
                                " --train ", text, " --save ", tuned)),
              "c a1\n");
    EXPECT_EQ(last_line("./gpt2 " + tuned + " --prompt 'c a' --tokens 6"), "c a1b\n");
    expect_failure("./gpt2 " + tuned + " --prompt 'c a' --tokens 7", "exceed the model's 8");
}

}  // namespace
}  // namespace tenon::test
