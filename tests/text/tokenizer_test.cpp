#include <fstream>
#include <future>
#include <nlohmann/json.hpp>

#include "../tools/shell.hpp"
#include "samples.hpp"

namespace tenon::test {
namespace {

using Json = nlohmann::json;

TokenIds ids_in(const Tensor& tensor) {
    return tensor.flatten().to_vector<std::int64_t>();
}

class Forms : public testing::TestWithParam<const char*> {};

TEST_P(Forms, GiveWhatTheTokenizersPackageDoes) {
    static const Json results = Json::parse(std::ifstream(sample_path("results")));
    const std::vector<std::string> texts = results["texts"];
    const Json& expected = results[GetParam()];
    const Tokenizer tokenizer = sample_tokenizer(GetParam());
    for (std::size_t round = 0; round < 2 * texts.size(); ++round) {  // the second time from the cache
        const std::size_t index = round % texts.size();
        const TokenIds ids = expected["ids"][index];
        EXPECT_EQ(tokenizer.encode(texts[index]), ids) << texts[index];
        EXPECT_EQ(tokenizer.decode(ids), expected["decoded"][index].get<std::string>());
    }
    const EncodedBatch pair = tokenizer.encode_pairs({texts[2]}, {texts[3]}, {.max_length = 21});
    EXPECT_EQ(ids_in(pair.input_ids), expected["pair_ids"].get<TokenIds>());
    EXPECT_EQ(ids_in(pair.token_type_ids), expected["pair_type_ids"].get<TokenIds>());
}

INSTANTIATE_TEST_SUITE_P(Of, Forms,
                         testing::Values("bert", "llama2", "llama3", "mistral", "mixed", "qwen", "roberta", "t5"),
                         [](const auto& info) { return info.param; });

TEST(Tokenizer, PadsABatchOnEitherSide) {
    const Tokenizer tokenizer = sample_tokenizer("bert");
    const auto a = static_cast<double>(tokenizer.token_to_id("a").value_or(-1));
    EXPECT_EQ(tokenizer.id_to_token(static_cast<std::int64_t>(a)), "a");
    const EncodedBatch right = tokenizer.encode_batch({"a a a", ""}, {.max_length = 4});
    EXPECT_CLOSE(right.input_ids, {{2, a, a, 3}, {2, 3, 1, 1}});
    EXPECT_CLOSE(right.attention_mask, {{1, 1, 1, 1}, {1, 1, 0, 0}});
    const EncodedBatch left =
        tokenizer.encode_batch({"a a", "a"}, {.add_special_tokens = false, .pad_left = true, .pad_id = 7});
    EXPECT_CLOSE(left.input_ids, {{a, a}, {7, a}});
    EXPECT_CLOSE(left.attention_mask, {{1, 1}, {0, 1}});
    EXPECT_EQ(tokenizer.encode_batch({}).input_ids.numel(), 0);
    EXPECT_ERROR(tokenizer.encode_batch({"a"}, {.max_length = 1}), "max_length");
    for (const char* bad : {"a\xFF", "a\xC3", "a\xC0\x80", "a\xED\xA0\x80", "a\xF4\x90\x80\x80"})
        EXPECT_ERROR(tokenizer.encode_batch({"", bad}), "text 1", "not UTF-8 at byte 1");
}

TEST(Tokenizer, CanLeaveSpecialTokensAsTextEvenIfTheModelHasThem) {
    for (const char* name : {"mistral", "roberta", "t5"}) {
        const Tokenizer tokenizer = sample_tokenizer(name);
        const auto count = [&](bool splits) {
            return std::ranges::count(tokenizer.encode("a </s>", {false, splits}), tokenizer.token_to_id("</s>"));
        };
        EXPECT_EQ(count(false), 1) << name;
        EXPECT_EQ(count(true), 0) << name;
    }
}

TEST(Tokenizer, BreaksTiesAndClassesCharactersAsThePackageDoes) {
    const TemporaryFolder folder;
    const Tokenizer dashes = load_tokenizer(folder.write("dashes", R"({"model": {"vocab": [
        ["_", -2.0122928619384766], ["-", -5.129043102264404], ["---", -12.130167007446289]]}})"));
    EXPECT_EQ(dashes.encode("_-------"), (TokenIds{0, 2, 2, 1}));
    // U+2E4A is punctuation since Unicode 11, and so for the package a part of the word.
    EXPECT_EQ(sample_tokenizer("bert").encode("a\u2E4Aa", {.add_special_tokens = false}), TokenIds{0});
}

TEST(Tokenizer, ServesSeveralThreadsAtOnce) {
    std::string text;
    for (int number = 0; number < 300; ++number) text += text_of(" the", number);
    const TokenIds expected = sample_tokenizer("llama3").encode(text);
    const Tokenizer shared = sample_tokenizer("llama3");
    std::array<std::future<TokenIds>, 3> results;
    for (auto& result : results) result = std::async(std::launch::async, [&] { return shared.encode(text); });
    for (auto& result : results) EXPECT_EQ(result.get(), expected);
}

TEST(StreamDecoder, GivesWholeCharactersAndContinuesItsContext) {
    const Tokenizer tokenizer = sample_tokenizer("mistral");
    const TokenIds bytes = tokenizer.encode("\U0001F600", {.add_special_tokens = false});
    ASSERT_EQ(bytes.size(), 5);
    StreamDecoder decoder(tokenizer, {}, tokenizer.encode("a"));
    std::vector<std::string> pieces;
    for (const std::int64_t id : bytes) pieces.push_back(decoder.push(id));
    EXPECT_EQ(pieces, (std::vector<std::string>{" ", "", "", "", "\U0001F600"}));
    EXPECT_EQ(decoder.push(bytes[2]), "\uFFFD");
    EXPECT_EQ(decoder.push(tokenizer.vocab_size()), "");
    EXPECT_EQ(decoder.push(bytes[1]), "");
    EXPECT_EQ(decoder.finish(), "\uFFFD");
}

TEST(LoadTokenizer, NamesWhatItLacksOrWhatIsWrong) {
    const std::string cases[][2] = {
        {R"("normalizer": {"type": "Nmt"})", "lacks the normalizer Nmt"},
        {R"("pre_tokenizer": {"type": "UnicodeScripts"})", "lacks the pre-tokenizer UnicodeScripts"},
        {R"("post_processor": {"type": "Other"})", "lacks the post-processor Other"},
        {R"("decoder": {"type": "CTC"})", "lacks the decoder CTC"},
        {R"("decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "ByteLevel"}]})", "after Fuse"},
        {R"("model": {"vocab": {}})", "lacks the model WordLevel"},
        {R"("model": {"vocab": {}, "merges": [], "dropout": 0.1})", "dropout"},
        {R"("model": {"vocab": {"a": 0}, "merges": ["a a"]})", "merge 0"},
        {R"("model": {"vocab": {"a": 16777216}, "merges": []})", "16777215"},
        {R"("model": {"vocab": [[")" + std::string(1025, 'a') + R"(", 0]]})", "1024 bytes"},
        {R"("normalizer": {"type": "Replace", "pattern": {"Regex": "\\h"}, "content": ""})", "lacks \\h"},
        {R"("normalizer": )" + std::string(100, '['), "nests"},
        {R"("other": 1)", "'model' not found"}};
    const TemporaryFolder folder;
    for (const auto& [content, message] : cases) {
        const std::string path = folder.write("tokenizer.json", "{" + content + "}");
        EXPECT_ERROR(load_tokenizer(folder.path()), path, message);
    }
}

TEST(TokenizeCommand, AnswersEachLineAndNamesABadOne) {
    const std::string command = " | ./tenon tokenize " + sample_path("bert");
    EXPECT_EQ(shell(R"(printf '""\r\n"[MASK]"')" + command).output, "[2,3]\n[2,4,3]\n");
    EXPECT_EQ(shell("echo '[2, 4]'" + command + " --decode").output, "\"[CLS] [MASK]\"\n");
    expect_failure(R"(printf '""\nword')" + command, "line 2");
}

}  // namespace
}  // namespace tenon::test
