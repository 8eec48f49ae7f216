// Text to token ids and back, as a model's `tokenizer.json` specifies. docs/models/text.md has the components and the
// limits.
#pragma once

#include <tenon/tensor.hpp>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace tenon {

namespace text {
struct Pipeline;
class Decoding;
}  // namespace text

using TokenIds = std::vector<std::int64_t>;

/// Options of `Tokenizer::encode`.
struct EncodeOptions {
    /// Whether to put the model's own tokens around the text, such as `[CLS]` and `[SEP]`.
    bool add_special_tokens = true;
    /// Whether the name of a special token in the text, such as `<|im_end|>`, is ordinary text.
    bool split_special_tokens = false;
};

/// Options of `Tokenizer::encode_batch`.
struct EncodeBatchOptions {
    bool add_special_tokens = true;
    bool split_special_tokens = false;
    /// Longer texts lose their ends, so that this many tokens are left, the special ones included.
    std::optional<std::int64_t> max_length = {};
    bool pad_left = false;
    /// By default the one that the file pads with, or that of `[PAD]` or `<pad>`, or else 0.
    std::optional<std::int64_t> pad_id = {};
};

/// Tensors of i64 [texts, longest] on the current device, under the names that models give their inputs.
struct EncodedBatch {
    Tensor input_ids;
    /// 0 for padding, and otherwise 1.
    Tensor attention_mask;
    Tensor token_type_ids;
};

/// Options of decoding.
struct DecodeOptions {
    bool skip_special_tokens = true;
};

/// A handle, which is cheap to copy. Threads may use it at once.
class Tokenizer {
public:
    /// `text` must be UTF-8. The file's own padding and truncation are not applied.
    TokenIds encode(std::string_view text, const EncodeOptions& options = {}) const;

    EncodedBatch encode_batch(const std::vector<std::string>& texts, const EncodeBatchOptions& options = {}) const;

    /// Each row is two texts, such as a question and a passage.
    EncodedBatch encode_pairs(const std::vector<std::string>& firsts, const std::vector<std::string>& seconds,
                              const EncodeBatchOptions& options = {}) const;

    /// Always UTF-8: bytes that make no character become U+FFFD. An id without a token gives nothing, since a model may
    /// have more rows than its tokenizer has tokens.
    std::string decode(const TokenIds& ids, const DecodeOptions& options = {}) const;

    std::optional<std::int64_t> token_to_id(std::string_view token) const;
    std::optional<std::string> id_to_token(std::int64_t id) const;

    /// One more than the largest id, added tokens included.
    std::int64_t vocab_size() const;

    /// For the library's own use.
    const text::Pipeline& pipeline() const { return *pipeline_; }

private:
    friend Tokenizer load_tokenizer(const std::string& path);
    explicit Tokenizer(std::shared_ptr<const text::Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

    std::shared_ptr<const text::Pipeline> pipeline_;
};

/// Reads a `tokenizer.json`, or the one in a folder. An error names any component that Tenon lacks.
Tokenizer load_tokenizer(const std::string& path);

/// Decodes ids as they come. The pieces are whole characters, and together they are what `decode` gives.
class StreamDecoder {
public:
    /// The text continues that of `context`, such as a prompt, which decides whether it starts with a space.
    explicit StreamDecoder(Tokenizer tokenizer, const DecodeOptions& options = {}, const TokenIds& context = {});
    ~StreamDecoder();
    StreamDecoder(StreamDecoder&& other) noexcept;
    StreamDecoder& operator=(StreamDecoder&& other) noexcept;

    /// The text that is certain with this token, which may be none.
    std::string push(std::int64_t id);

    /// What was still held back. Call it once, after the last token.
    std::string finish();

private:
    Tokenizer tokenizer_;
    std::unique_ptr<text::Decoding> decoding_;
};

}  // namespace tenon
#pragma GCC visibility pop
