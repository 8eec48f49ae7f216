// A vision transformer, and a BERT that labels each token of padded sentences.
#include "self_attention.hpp"

namespace tenon::tools {
namespace {

struct EncoderBlock : nn::Module {
    nn::LayerNorm first_norm, second_norm;
    SelfAttention attention;
    nn::Sequential mlp;
    TENON_MEMBERS(first_norm, second_norm, attention, mlp)

    explicit EncoderBlock(Int width)
        : first_norm(width),
          second_norm(width),
          attention(width),
          mlp(nn::Linear(width, 4 * width), nn::GELU(), nn::Linear(4 * width, width)) {}

    Tensor with_norms_before(const Tensor& x) const {
        const Tensor mixed = x + attention(first_norm(x));
        return mixed + mlp(second_norm(mixed));
    }

    Tensor with_norms_after(const Tensor& x, const Tensor& is_real, double rate) const {
        const Tensor mixed = first_norm(x + dropout(attention(x, {.attn_mask = is_real, .dropout_p = rate}), rate));
        return second_norm(mixed + dropout(mlp(mixed), rate));
    }
};

struct VisionTransformer : nn::Module {
    static constexpr Int patch = 16;

    nn::Conv2d patches;
    nn::Parameter class_token, positions;
    std::vector<EncoderBlock> blocks;
    nn::LayerNorm norm;
    nn::Linear head;
    TENON_MEMBERS(patches, class_token, positions, blocks, norm, head)

    VisionTransformer(Int side, Int width, Int depth)
        : patches(3, width, patch, {.stride = patch}),
          class_token(zeros({1, 1, width})),
          positions(0.02 * randn({(side / patch) * (side / patch) + 1, width})),
          norm(width),
          head(width, 1000) {
        while (std::ssize(blocks) < depth) blocks.emplace_back(width);
    }

    Tensor operator()(const Tensor& images) const {
        const Tensor tokens = patches(images).flatten(2).transpose(1, 2);
        Tensor x = cat({class_token.expand({images.size(0), 1, -1}), tokens}, 1) + positions;
        for (const EncoderBlock& block : blocks) x = block.with_norms_before(x);
        return head(norm(x.select(1, 0)));
    }
};

struct Bert : nn::Module {
    static constexpr Int labels = 9;

    nn::Embedding words;
    nn::LayerNorm norm;
    std::vector<EncoderBlock> blocks;
    nn::Linear head;
    nn::Buffer is_real;
    TENON_MEMBERS(words, norm, blocks, head, is_real)

    Bert(Int vocabulary, Int width, Int depth, const Tensor& mask)
        : words(vocabulary, width), norm(width), head(width, labels), is_real(mask) {
        while (std::ssize(blocks) < depth) blocks.emplace_back(width);
    }

    Tensor operator()(const Tensor& tokens) const {
        Tensor x = norm(words(tokens));
        for (const EncoderBlock& block : blocks) x = block.with_norms_after(x, is_real, is_training() ? 0.1 : 0);
        return head(x);
    }
};

}  // namespace

Task vit_task(Scale scale) {
    return {VisionTransformer(scale.size, scale.is_small ? 64 : 384, scale.pick(1, 3, 12)), Update::adamw,
            random_images(scale), randint(0, 1000, scale.batch)};
}

Task bert_task(Scale scale) {
    const Shape shape{scale.batch, scale.size};
    const Tensor mask = arange(scale.size) < randint(scale.size / 2, scale.size + 1, {scale.batch, 1, 1, 1});
    return {Bert(scale.pick(100, 4000, 30522), scale.pick(64, 384, 768), scale.pick(1, 3, 12), mask), Update::adamw,
            randint(0, scale.is_small ? 100 : 4000, shape), randint(0, Bert::labels, shape)};
}

}  // namespace tenon::tools
