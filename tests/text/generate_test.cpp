#include "language_samples.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Generate);

/// Without a cache.
TokenIds greedy(const LanguageModel& model, TokenIds ids, int count) {
    const NoGrad no_grad;
    for (int step = 0; step < count; ++step)
        ids.push_back(model(tensor(ids).unsqueeze(0))[{0, -1}].argmax().item<std::int64_t>());
    return {ids.end() - count, ids.end()};
}

/// Its logits are always the logarithms of these.
LanguageModel with_probabilities(const Tensor& probabilities, std::int64_t context = 2048) {
    LanguageModel model({probabilities.numel(), 1, 1, 1, 1, 1, 2, context, 0});
    const NoGrad no_grad;
    for (const Tensor& weight : model.weights()) weight.zero_();
    model.model.embed_tokens.weight.fill_(1);
    model.lm_head.weight.copy_(log(probabilities).unsqueeze(1));
    return model;
}

TEST_P(Generate, GivesTheGreedyIdsOfTransformers) {
    for (const std::string family : {"llama2", "mistral", "qwen3"}) {
        const LanguageModel model = sample_model(family);
        TextGenerator generator(model);
        EXPECT_EQ(generator.generate(expected_ids("prompt"), {8}).ids, expected_ids(family + ".greedy"));
        EXPECT_EQ(generator.generate(expected_ids("prompt"), {8, {.repetition_penalty = 1.5}}).ids,
                  expected_ids(family + ".penalised"));
    }
}

TEST_P(Generate, RunsAQuantisedModel) {
    const LanguageModel model = sample_model("llama3", Quantization::int4);
    EXPECT_EQ(TextGenerator(model).generate(TokenIds{3, 9}, {4}).ids, greedy(model, {3, 9}, 4));
}

TEST_P(Generate, ContinuesFromACacheInF16) {
    LanguageModel model = sample_model("qwen2");
    model.cache_dtype = DType::f16;
    const NoGrad no_grad;
    const AttentionCache cache = model.make_cache(1, 12);
    EXPECT_EQ(cache.values[1].dtype(), DType::f16);
    Tensors parts;
    for (const auto& [start, end] : {std::pair(0, 6), {6, 7}, {7, 12}}) {
        const Tensor ids = expected("prompt").slice(0, start, end).unsqueeze(0);
        parts.push_back(model.lm_head(model.hidden_states(ids, {&cache, start > 0 ? full(1, start) : Tensor()}))[0]);
    }
    EXPECT_CLOSE(cat(parts), expected("qwen2.logits"), {0, 0.02});
    EXPECT_ERROR(model.hidden_states(tensor({{1}}), {&cache, tensor({12})}), "out of range");
}

TEST_P(Generate, TreatsEachPromptOfABatchAsIfAlone) {
    const LanguageModel model = sample_model("qwen2");
    TextGenerator generator(model);
    std::vector<TokenIds> prompts{{4}, expected_ids("prompt"), {9, 8, 7}};
    for (const std::int64_t reused : {0, 3 + 14 + 5}) {
        const std::vector<Generation> results = generator.generate_batch(prompts, {3});
        EXPECT_EQ(generator.reused_tokens(), reused);
        for (std::size_t row = 0; row < prompts.size(); ++row) {
            EXPECT_EQ(results[row].ids, greedy(model, prompts[row], 3));
            prompts[row].insert(prompts[row].end(), results[row].ids.begin(), results[row].ids.end());
            prompts[row].resize(prompts[row].size() + 2 * row, 5);
        }
    }
}

TEST(Generating, ReusesOnlyWhatIsStillTrue) {
    const LanguageModel model = sample_model("llama3");
    TextGenerator generator(model);
    TokenIds prompt = expected_ids("prompt");
    generator.generate(prompt, {2});
    prompt[5] = 1;
    prompt.resize(520, 7);  // beyond the first cache, and in two parts
    EXPECT_EQ(generator.generate(prompt, {1}).ids, greedy(model, prompt, 1));
    EXPECT_EQ(generator.reused_tokens(), 5);

    prompt.resize(9);
    model.model.layers[0].self_attn.v_proj.weight.detach().mul_(-1);
    EXPECT_EQ(generator.generate(prompt, {4}).ids, greedy(model, prompt, 4));
    EXPECT_EQ(generator.reused_tokens(), 0);
}

TEST_P(Generate, DrawsFromWhatTheSettingsKeep) {
    const LanguageModel model = with_probabilities(floats({0.1, 0.4, 0.2, 0.3}));
    TextGenerator generator(model);
    const std::pair<Sampling, NestedList> cases[] = {
        {{.temperature = 1}, {0.1, 0.4, 0.2, 0.3}},
        {{.temperature = 0.5}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}},
        {{.temperature = 1, .top_k = 3}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}},
        {{.temperature = 1, .top_p = 0.75}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}},
        {{.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4 / 7.0, 0, 3 / 7.0}},
        {{.temperature = 1, .top_p = 0}, {0, 1, 0, 0}},
        {{.temperature = 1, .min_p = 0.6}, {0, 4 / 7.0, 0, 3 / 7.0}},
    };
    for (const auto& [sampling, probabilities] : cases) {
        std::vector<float> shares(4);
        for (const Generation& each : generator.generate_batch(std::vector<TokenIds>(40, {0}), {10, sampling, 1})) {
            for (const std::int64_t id : each.ids) shares[id] += 1 / 400.0F;
        }
        EXPECT_CLOSE(tensor(shares), probabilities, {0, 0.06});
        EXPECT_TRUE(equal(tensor(shares) == 0, floats(probabilities) == 0));
    }
}

TEST_P(Generate, RepeatsItselfForASeed) {
    const LanguageModel model = with_probabilities(ones(30));
    TextGenerator generator(model);
    const auto draw = [&](std::optional<std::uint64_t> seed) {
        return generator.generate(TokenIds{0}, {6, {.temperature = 1}, seed}).ids;
    };
    const TokenIds first = draw(1);
    EXPECT_NE(draw(2), first);
    EXPECT_EQ(draw(1), first);
    manual_seed(3);
    const TokenIds unseeded = draw({});
    EXPECT_NE(draw({}), unseeded);
    manual_seed(3);
    EXPECT_EQ(draw({}), unseeded);
}

TEST(Generating, StreamsNoPartOfAStopString) {
    // The penalty makes it say "bcdef".
    const LanguageModel model = with_probabilities(linspace(0.5, 0.4, 8));
    TextGenerator generator(model, load_tokenizer(model_folder("llama3")));
    std::string pieces;
    GenerateOptions options{5, {.repetition_penalty = 2}};
    options.on_token = [&](const NewToken& token) { pieces += text_of(token.text, "|"); };
    const auto says = [&](const char* streamed, const char* text, StopReason reason) {
        pieces.clear();
        const Generation result = generator.generate("a", options);
        EXPECT_EQ(pieces, streamed);
        EXPECT_EQ(result.text, text);
        EXPECT_EQ(result.reason, reason);
    };
    options.stop = {"cdx", "fg"};
    says("b|||cde|f|", "bcdef", StopReason::max_new_tokens);
    options.stop = {"cx", "de"};
    says("b||c||", "bc", StopReason::stop_string);
    options.stop_ids = TokenIds{3};
    says("b||c|", "bc", StopReason::stop_id);
}

TEST(Generating, RefusesWhatCannotGoOn) {
    const LanguageModel model = with_probabilities(floats({0.3, 0.7}), 4);
    TextGenerator generator(model);
    EXPECT_EQ(generator.generate(TokenIds{0, 0}, {3}).ids, TokenIds({1, 1, 1}));
    EXPECT_THROW(generator.generate(TokenIds{0, 0}, {4}), ContextFull);
    EXPECT_ERROR(generator.generate(TokenIds(5)), "context is full", "at most 4", "has 5");
    EXPECT_ERROR(generator.generate(TokenIds()), "no tokens");
    EXPECT_ERROR(generator.generate(TokenIds{2}), "id 2");
    EXPECT_ERROR(generator.generate("a"), "tokenizer");
    EXPECT_ERROR(generator.generate(TokenIds{0}, {1, {.temperature = -1}}), "temperature");
    const auto again = [&](const NewToken&) { generator.generate(TokenIds{1}, {1}); };
    EXPECT_ERROR(generator.generate(TokenIds{0}, {.on_token = again}), "callback");
    EXPECT_TRUE(generator.generate(TokenIds{0}, {0}).ids.empty());
    model.lm_head.weight.detach()[0] = NAN;
    EXPECT_ERROR(generator.generate(TokenIds{0}, {1}), "not finite");
}

}  // namespace
}  // namespace tenon::test
