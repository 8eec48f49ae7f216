// The Llama family: training on whole sequences, and decoding one token against a cache.
#include "self_attention.hpp"

namespace tenon::tools {
namespace {

struct LlamaConfig {
    Int vocabulary;
    Int width;
    Int hidden;
    Int depth;
    /// The query heads that share one key head.
    Int group;
};

/// The rotary embedding's factors for some positions.
struct Rotation {
    Tensor cosines;
    Tensor sines;

    static Rotation up_to(Int length) {
        const Tensor rates = pow(10000.0, arange(head_width / 2) * (-2.0 / head_width));
        const Tensor angles = (arange(length).unsqueeze(1) * rates).repeat({1, 2});
        return {cos(angles), sin(angles)};
    }

    Rotation at(const Tensor& positions) const {
        return {index_select(cosines, 0, positions), index_select(sines, 0, positions)};
    }

    Tensor operator()(const Tensor& heads) const {
        const Tensors halves = heads.chunk(2, -1);
        return (heads * cosines + cat({-halves[1], halves[0]}, -1) * sines).to(heads.dtype());
    }
};

nn::Linear unbiased(Int inputs, Int outputs) {
    return {inputs, outputs, {.bias = false}};
}

struct Cache {
    Tensor keys;
    Tensor values;
};

struct LlamaBlock : nn::Module {
    nn::RMSNorm first_norm, second_norm;
    nn::Linear query, key, value, out, gate, up, down;
    nn::Buffer cached_keys, cached_values;
    TENON_MEMBERS(first_norm, second_norm, query, key, value, out, gate, up, down, cached_keys, cached_values)

    Int group;

    explicit LlamaBlock(const LlamaConfig& config)
        : first_norm(config.width, {.eps = 1e-5}),
          second_norm(config.width, {.eps = 1e-5}),
          query(unbiased(config.width, config.width)),
          key(unbiased(config.width, config.width / config.group)),
          value(unbiased(config.width, config.width / config.group)),
          out(unbiased(config.width, config.width)),
          gate(unbiased(config.width, config.hidden)),
          up(unbiased(config.width, config.hidden)),
          down(unbiased(config.hidden, config.width)),
          group(config.group) {}

    Tensor finish(const Tensor& x, const Tensor& attended) const {
        const Tensor mixed = x + out(attended), normed = second_norm(mixed);
        return mixed + down(silu(gate(normed)) * up(normed));
    }

    Tensor operator()(const Tensor& x, const Rotation& rotate) const {
        const auto repeated = [&](const Tensor& heads) {
            return heads.unsqueeze(2).expand({-1, -1, group, -1, -1}).flatten(1, 2);
        };
        const Tensor normed = first_norm(x);
        const Tensor queries = rotate(to_heads(query(normed))), keys = repeated(rotate(to_heads(key(normed))));
        const Tensor values = repeated(to_heads(value(normed)));
        return finish(x, from_heads(scaled_dot_product_attention(queries, keys, values, {.is_causal = true})));
    }

    /// The heads of a group stand in for a sequence of queries, so the cache is not repeated.
    Tensor decode(const Tensor& x, const Rotation& rotate, const Tensor& position, const Tensor& is_past,
                  const Cache& cache) const {
        const Tensor normed = first_norm(x);
        cache.keys[{Slice(), Slice(), position}] = rotate(to_heads(key(normed)));
        cache.values[{Slice(), Slice(), position}] = to_heads(value(normed));
        const Tensor queries = rotate(to_heads(query(normed))).reshape({x.size(0), -1, group, head_width});
        return finish(
            x,
            scaled_dot_product_attention(queries, cache.keys, cache.values, {.attn_mask = is_past}).reshape(x.shape()));
    }
};

struct LlamaBody : nn::Module {
    nn::Embedding words;
    std::vector<LlamaBlock> blocks;
    nn::RMSNorm norm;
    TENON_MEMBERS(words, blocks, norm)

    Rotation rotation;

    LlamaBody(const LlamaConfig& config, Int length)
        : words(config.vocabulary, config.width), norm(config.width, {.eps = 1e-5}), rotation(Rotation::up_to(length)) {
        while (std::ssize(blocks) < config.depth) blocks.emplace_back(config);
    }
};

struct Llama : LlamaBody {
    nn::Linear head;
    TENON_MEMBERS(head)

    Llama(const LlamaConfig& config, Int length)
        : LlamaBody(config, length), head(unbiased(config.width, config.vocabulary)) {}

    Tensor operator()(const Tensor& tokens) const {
        Tensor x = words(tokens);
        for (const LlamaBlock& block : blocks) x = block(x, rotation);
        return head(norm(x));
    }
};

/// It stands just short of the middle of a cache of random keys and values. Its output layer is its embedding.
struct Decoder : LlamaBody {
    Tensor position;

    Decoder(const LlamaConfig& config, Scale scale)
        : LlamaBody(config, scale.size), position(full(1, scale.size * 500 / 1024)) {
        nn::init::normal_(words.weight, 0, 0.02);
        const Shape cache{scale.batch, config.width / head_width / config.group, scale.size, head_width};
        for (LlamaBlock& block : blocks) {
            block.cached_keys = nn::Buffer(randn(cache));
            block.cached_values = nn::Buffer(randn(cache));
        }
        if (scale.on_gpu) to(DType::bf16);
    }

    /// It writes to the caches, of which there are two for each block.
    Tensor step(const Tensor& token, const Tensor& place, std::span<const Tensor> caches) const {
        const Rotation rotate = rotation.at(place);
        const Tensor is_past = arange(rotation.sines.size(0)) <= place;
        Tensor x = words(token);
        for (std::size_t at = 0; at < blocks.size(); ++at)
            x = blocks[at].decode(x, rotate, place, is_past, {caches[2 * at], caches[2 * at + 1]});
        return linear(norm(x), words.weight);
    }

    Tensors caches() const {
        Tensors all;
        for (const LlamaBlock& block : blocks) all.insert(all.end(), {block.cached_keys, block.cached_values});
        return all;
    }

    Tensor operator()(const Tensor& token) const { return step(token, position, caches()); }
};

/// Exported, it takes the token, its position and the caches, and gives the logits and the new caches.
Task decoder_task(const LlamaConfig& config, Scale scale) {
    Task task{Decoder(config, scale), Update::none, randint(0, config.vocabulary, {scale.batch, 1}), Tensor(),
              [](const Tensor& logits, const Tensor&) { return logits.argmax(-1); }};
    const auto decoder = std::static_pointer_cast<const Decoder>(task.module);
    task.state = decoder->caches();
    task.state.insert(task.state.begin(), decoder->position);
    task.exported = [decoder](const Tensors& in) {
        Tensors results(1);
        for (const Tensor& cache : std::span(in).subspan(2)) results.push_back(cache.clone());
        results[0] = decoder->step(in[0], in[1], std::span(results).subspan(1));
        return results;
    };
    return task;
}

}  // namespace

Task llama_task(Scale scale) {
    const LlamaConfig config =
        scale.pick<LlamaConfig>({100, 128, 64, 1, 2}, {2000, 256, 704, 4, 4}, {32000, 1024, 2816, 8, 4});
    const Shape shape{scale.batch, scale.size};
    return {Llama(config, scale.size), Update::adamw, randint(0, config.vocabulary, shape),
            randint(0, config.vocabulary, shape)};
}

Task decode_task(Scale scale) {
    constexpr LlamaConfig llama_1b{128256, 2048, 8192, 16, 4}, smollm_135m{49152, 576, 1536, 30, 3};
    return decoder_task(scale.pick({100, 256, 64, 2, 2}, smollm_135m, llama_1b), scale);
}

}  // namespace tenon::tools
