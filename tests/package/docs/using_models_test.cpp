// Gives the excerpts about files and ready-made models their variables, and checks what the manual says of them.
#include <gtest/gtest.h>
#include <tenon/language/conversation.hpp>
#include <tenon/language/finetune.hpp>
#include <tenon/tenon.hpp>

#include <filesystem>
#include <fstream>

using namespace tenon;
namespace fs = std::filesystem;

namespace {

const fs::path samples = TENON_SAMPLES;
const std::string folder = "smol";

void copy_sample(const fs::path& sample, const fs::path& target) {
    fs::copy(samples / sample, target, fs::copy_options::overwrite_existing | fs::copy_options::recursive);
}

/// What `body` writes to the standard output.
std::string printed_by(const std::function<void()>& body) {
    testing::internal::CaptureStdout();
    body();
    return testing::internal::GetCapturedStdout();
}

TEST(Readme, LoadsAnOnnxFile) {
#include "README/tenon.inc"
    EXPECT_EQ(scores.shape(), (Shape{1, 10}));
}

TEST(Readme, RunsALanguageModel) {
    const std::string text = printed_by([] {
#include "README/tenon-2.inc"
    });
    EXPECT_NE(text, "");
}

TEST(Data, AugmentsAFolderOfImages) {
    for (int number = 0; number < 10; ++number) {
        const fs::path kind = number < 5 ? "pets/cat" : "pets/dog";
        fs::create_directories(kind);
        data::write_png(zeros({3, 6, 8}, {.dtype = DType::u8}), kind / (std::to_string(number) + ".png"));
    }
    Shape seen;
    const auto step = [&](const Tensor& images, const Tensor& /*labels*/) { seen = images.shape(); };
#include "data/loading.inc"
    EXPECT_EQ(seen, (Shape{9, 3, 224, 224}));
}

TEST(Data, ReadsAndWritesSound) {
    copy_sample("audio/16.flac", "speech.flac");
    data::write_audio(zeros({1, 80000}), 16000, "talk.wav");
#include "data/sound.inc"
    EXPECT_EQ(second.shape(), (Shape{1, 16000}));
    EXPECT_TRUE(equal(data::read_audio("copy.wav").waveform, waveform));
}

TEST(Data, NumbersTheClassesOfTwoTablesAlike) {
    std::ofstream("iris.data") << "5.1,3.5,1.4,0.2,Iris-setosa\n6.3,3.3,6.0,2.5,Iris-virginica\n";
    std::ofstream("test.data") << "5.8,2.7,5.1,1.9,Iris-virginica\n";
#include "data/csv.inc"
    EXPECT_EQ(name, "Iris-setosa");
    EXPECT_EQ(features.shape(), (Shape{2, 4}));
    EXPECT_EQ(test.values.get({0, 4}), labels.get(1));
}

TEST(Saving, ReadsPyTorchsFiles) {
    copy_sample("torch/linear.pth", "resnet18.pth");
    const std::string path = samples / "torch/checkpoint.pt";
    nn::Linear model(3, 2);
#include "saving/pytorchs-files.inc"
    EXPECT_TRUE(equal(model.weight, tensors.at("model.weight")));
}

TEST(Saving, ReadsShards) {
    nn::Linear model(3, 2);
    const nn::Linear stored(3, 2);
    copy_sample("shards", "llama");
    save({{"bias", stored.bias}}, "llama/1.safetensors");
    save({{"weight", stored.weight}}, "llama/2.safetensors");
#include "saving/shards.inc"
    EXPECT_TRUE(equal(model.weight, stored.weight));
}

TEST(Onnx, CutsAGraph) {
#include "onnx/training.inc"
    EXPECT_EQ(body({rand({1, 3, 224, 224})})[0].shape(), (Shape{1, 4}));
    EXPECT_EQ(body.parameters().size(), 2U);
}

TEST(Onnx, TakesAnOperator) {
#include "onnx/operators.inc"
    // Relu stands in for the new operator, which nothing here can write. It has no factor.
    const OnnxModel linear = load_onnx("model.onnx", {.operators = {{"Relu", scale}}});
    const Tensor images = randn({1, 3, 224, 224});
    EXPECT_FALSE(allclose(linear({images})[1], model({images})[1]));
}

/// The manual's models with few weights, since the published sizes would put 650 MB on the disk.
namespace small {
namespace models {
using namespace tenon::models;

ResNet resnet18(const ResNetOptions& options = {}) {
    return ResNet(BlockKind::basic, {1, 1, 1, 1}, options);
}

ResNet resnet50() {
    return ResNet(BlockKind::bottleneck, {1, 1, 1, 1});
}

struct GPT2 : tenon::models::GPT2 {
    GPT2() : tenon::models::GPT2({.vocab_size = 50, .n_embd = 8, .n_layer = 1, .n_head = 2}) {}
};
}  // namespace models

TEST(Models, GivesResNetANewHead) {
    save(models::resnet50(), "resnet50.safetensors");
#include "models/resnet.inc"
    model.eval();
    EXPECT_EQ(model(rand({1, 3, 32, 32})).shape(), (Shape{1, 10}));
}

TEST(Models, ClassifiesAnImage) {
    save(models::resnet18(), "resnet18.safetensors");
    const Tensor photo = rand({1, 3, 224, 224});
    float* pixels = photo.span<float>().data();
#include "inference/inference.inc"
    EXPECT_EQ(label, model(photo).argmax(1).item<std::int64_t>());
}

TEST(Models, GeneratesWithGpt2) {
    save(models::GPT2(), "model.safetensors");
    const Tensor tokens = tensor({{1, 2, 3}}), prompt = tokens;
#include "models/gpt-2.inc"
    EXPECT_EQ(logits.shape(), (Shape{1, 3, 50}));
#include "models/gpt-2-2.inc"
    EXPECT_EQ(cache.position.item(), 23);
}

}  // namespace small

TEST(Text, EncodesAndDecodes) {
#include "text/tokenizers-and-chat-formats.inc"
    EXPECT_EQ(text, "Hello, wörld");
    const std::string streamed = printed_by([&] {
#include "text/tokenizers.inc"
    });
    EXPECT_EQ(streamed, text);
#include "text/chat-formats.inc"
    EXPECT_TRUE(tokenizer.decode(chat.ids).ends_with("Hi\nassistant\n"));
}

TEST(Text, EmbedsSentences) {
#include "text/sentence-embeddings.inc"
    EXPECT_EQ(embeddings.shape(), (Shape{2, 8}));
}

TEST(LanguageModels, Quantise) {
    nn::Linear model(32, 4);
#include "language-models/quantisation.inc"
    EXPECT_EQ(model.codes.shape(), (Shape{4, 16}));
}

TEST(LanguageModels, Chat) {
#include "fine-tuning/chat.inc"
    EXPECT_EQ(conversation.messages.back().role, "assistant");
}

TEST(LanguageModels, AreFineTuned) {
    fs::remove_all("adapter");
    std::ofstream("facts.jsonl") << R"({"text": "Zorblat was founded in 1473."})";
#include "fine-tuning/fine-tuning.inc"
    const std::vector<TrainingExample> facts = read_training_examples("facts.jsonl", folder);
    LanguageModel original = load_language_model(folder);
    const double first_loss = evaluate_loss(original, facts);
    nn::load_lora(original, "adapter");
    EXPECT_LT(evaluate_loss(original, facts), first_loss);
}

struct Network : nn::Module {
    nn::Linear hidden{8, 8}, head{8, 2};
    TENON_MEMBERS(hidden, head)
};

TEST(Lora, GoesOnAnyModule) {
    Network network;
#include "fine-tuning/lora-on-any-module.inc"
    EXPECT_TRUE(network.state_dict().contains("hidden.lora.A"));
    EXPECT_FALSE(network.head.lora.has_value());
}

}  // namespace
