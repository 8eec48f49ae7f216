// Times a BERT or a ViT that `transformers` has exported, against the same model written with Tenon's layers.
//
//     imported MODEL.onnx [BATCH]
#include <tenon/tenon.hpp>

#include <chrono>
#include <cmath>
#include <cstdio>

using namespace tenon;
using Int = std::int64_t;

namespace {

constexpr Int head_width = 64, patch = 16, side = 224, tokens = 128, vocabulary = 1000;

struct Block : nn::Module {
    nn::LayerNorm first_norm, second_norm;
    nn::Linear query, key, value, out, up, down;
    TENON_MEMBERS(first_norm, second_norm, query, key, value, out, up, down)

    explicit Block(Int width)
        : first_norm(width),
          second_norm(width),
          query(width, width),
          key(width, width),
          value(width, width),
          out(width, width),
          up(width, 4 * width),
          down(4 * width, width) {}

    Tensor attend(const Tensor& x, const Tensor& mask = {}) const {
        const auto heads = [&](const Tensor& y) {
            return y.view({x.size(0), x.size(1), -1, head_width}).transpose(1, 2);
        };
        const Tensor mixed =
            scaled_dot_product_attention(heads(query(x)), heads(key(x)), heads(value(x)), {.attn_mask = mask});
        return out(mixed.transpose(1, 2).flatten(2));
    }

    Tensor feed(const Tensor& x) const { return down(gelu(up(x))); }
};

struct Encoder : nn::Module {
    nn::Conv2d patches;
    nn::Embedding words;
    nn::Parameter class_token, positions;
    nn::LayerNorm norm;
    std::vector<Block> blocks;
    TENON_MEMBERS(patches, words, class_token, positions, norm, blocks)

    Encoder(Int width, Int depth)
        : patches(3, width, patch, {.stride = patch}),
          words(vocabulary, width),
          class_token(zeros({1, 1, width})),
          positions(randn({(side / patch) * (side / patch) + 1, width})),
          norm(width) {
        while (std::ssize(blocks) < depth) blocks.emplace_back(width);
    }

    Tensor as_vit(const Tensor& images) const {
        Tensor x = cat({class_token.expand({images.size(0), 1, -1}), patches(images).flatten(2).transpose(1, 2)}, 1) +
                   positions;
        for (const Block& block : blocks) {
            x = x + block.attend(block.first_norm(x));
            x = x + block.feed(block.second_norm(x));
        }
        return norm(x);
    }

    Tensor as_bert(const Tensor& ids, const Tensor& mask) const {
        const Tensor is_real = mask.view({-1, 1, 1, tokens}) != 0;
        Tensor x = norm(words(ids) + positions.slice(0, 0, tokens));
        for (const Block& block : blocks) {
            x = block.first_norm(x + block.attend(x, is_real));
            x = block.second_norm(x + block.feed(x));
        }
        return x;
    }
};

using Step = std::function<void()>;

Step step_of(const nn::Module& model, const std::function<Tensor()>& forward, bool trains, bool compiles) {
    const auto optimizer = std::make_shared<optim::AdamW>(model.parameters(), optim::AdamWOptions{.lr = 1e-5});
    const auto step = [=] {
        const GradMode mode(trains);
        const Tensor output = forward();
        if (!trains) return output;
        optimizer->zero_grad();
        mean(output * output).backward();
        optimizer->step();
        return output.detach();
    };
    return compiles ? Step(compile(step)) : Step(step);
}

/// The least time of each, in ms, as they take turns.
std::array<double, 2> time_both(const std::array<Step, 2>& steps) {
    constexpr int turns = 12;
    std::array<double, 2> least{HUGE_VAL, HUGE_VAL};
    for (int turn = 0; turn < 2 * turns; ++turn) {
        const auto start = std::chrono::steady_clock::now();
        steps[turn % 2]();
        synchronize();
        const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
        least[turn % 2] = std::min(least[turn % 2], time.count());
    }
    return least;
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc < 2) fail("usage: imported MODEL.onnx [BATCH]");
    const Int batch = argc > 2 ? std::stoll(argv[2]) : 1;
    OnnxModel imported = load_onnx(argv[1]);
    imported.eval();
    const bool is_bert = imported.inputs().size() == 2;
    const Tensors inputs = is_bert
                               ? Tensors{randint(0, vocabulary, {batch, tokens}), ones({batch, tokens}, {DType::i64})}
                               : Tensors{randn({batch, 3, side, side})};
    Int depth = 0;
    for (const auto& [name, weight] : imported.named_parameters())
        depth += name.ends_with("intermediate.dense.bias") || name.ends_with("fc1.bias") ? 1 : 0;
    if (depth == 0) fail(argv[1], " has no layer with the names of BERT's or ViT's");
    const Encoder own(imported(inputs)[0].size(-1), depth);

    const auto run_imported = [&] { return imported(inputs)[0]; };
    const auto run_own = [&] { return is_bert ? own.as_bert(inputs[0], inputs[1]) : own.as_vit(inputs[0]); };
    for (const bool trains : {false, true}) {
        for (const bool compiles : {false, true}) {
            const auto [theirs, ours] =
                time_both({step_of(imported, run_imported, trains, compiles), step_of(own, run_own, trains, compiles)});
            std::printf("%-9s %-8s imported %7.2f ms, written %7.2f ms: %.2f\n", trains ? "training" : "inference",
                        compiles ? "compiled" : "eager", theirs, ours, theirs / ours);
        }
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
