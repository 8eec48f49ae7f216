#include <tenon/text/tokenizer.hpp>

#include <tenon/ops/create.hpp>

#include <filesystem>

#include "pipeline.hpp"

namespace tenon {
namespace {

text::Row row_of(const text::Pipeline& pipeline, std::initializer_list<std::string_view> texts,
                 const EncodeBatchOptions& options) {
    std::vector<TokenIds> parts;
    for (const std::string_view part : texts) {
        text::require_encodable(part);
        pipeline.encode({part, true}, options.split_special_tokens, parts.emplace_back());
    }
    return pipeline.post_processor(parts, options.add_special_tokens, options.max_length);
}

EncodedBatch padded(const std::vector<text::Row>& rows, std::int64_t pad_id, bool pads_left) {
    std::int64_t length = 0;
    for (const text::Row& row : rows) length = std::max(length, std::ssize(row.ids));
    const Shape shape{std::ssize(rows), length};
    TokenIds ids(rows.size() * length, pad_id), mask(ids.size()), type_ids(ids.size());
    for (std::int64_t index = 0; index < std::ssize(rows); ++index) {
        const text::Row& row = rows[index];
        const std::int64_t start = index * length + (pads_left ? length - std::ssize(row.ids) : 0);
        std::ranges::copy(row.ids, ids.begin() + start);
        std::ranges::copy(row.type_ids, type_ids.begin() + start);
        std::fill_n(mask.begin() + start, row.ids.size(), 1);
    }
    return {tensor(ids).reshape(shape), tensor(mask).reshape(shape), tensor(type_ids).reshape(shape)};
}

}  // namespace

TokenIds Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
    return named("encode", [&] {
        return row_of(*pipeline_, {text}, {options.add_special_tokens, options.split_special_tokens}).ids;
    });
}

EncodedBatch Tokenizer::encode_batch(const std::vector<std::string>& texts, const EncodeBatchOptions& options) const {
    std::vector<text::Row> rows(texts.size());
    for (std::size_t index = 0; index < rows.size(); ++index)
        rows[index] =
            named(text_of("encode_batch: text ", index), [&] { return row_of(*pipeline_, {texts[index]}, options); });
    return padded(rows, options.pad_id.value_or(pipeline_->pad_id), options.pad_left);
}

EncodedBatch Tokenizer::encode_pairs(const std::vector<std::string>& firsts, const std::vector<std::string>& seconds,
                                     const EncodeBatchOptions& options) const {
    if (firsts.size() != seconds.size())
        fail("encode_pairs: there are ", firsts.size(), " first texts, but ", seconds.size(), " second ones");
    std::vector<text::Row> rows(firsts.size());
    for (std::size_t index = 0; index < rows.size(); ++index) {
        rows[index] = named(text_of("encode_pairs: pair ", index),
                            [&] { return row_of(*pipeline_, {firsts[index], seconds[index]}, options); });
    }
    return padded(rows, options.pad_id.value_or(pipeline_->pad_id), options.pad_left);
}

std::string Tokenizer::decode(const TokenIds& ids, const DecodeOptions& options) const {
    StreamDecoder decoder(*this, options);
    std::string text;
    for (const std::int64_t id : ids) text += decoder.push(id);
    return text + decoder.finish();
}

std::optional<std::int64_t> Tokenizer::token_to_id(std::string_view token) const {
    return pipeline_->id_of_token(std::string(token));
}

std::optional<std::string> Tokenizer::id_to_token(std::int64_t id) const {
    const std::string* token = pipeline_->token_of_id(id);
    return token != nullptr ? std::optional(*token) : std::nullopt;
}

std::int64_t Tokenizer::vocab_size() const {
    return std::max(pipeline_->added.end(), pipeline_->model->vocabulary.end());
}

Tokenizer load_tokenizer(const std::string& path) {
    std::error_code absent;
    const bool is_folder = std::filesystem::is_directory(path, absent);
    return text::with_json_file(
        is_folder ? (std::filesystem::path(path) / "tokenizer.json").string() : path,
        [](const text::Json& json) { return Tokenizer(std::make_shared<const text::Pipeline>(json)); });
}

StreamDecoder::StreamDecoder(Tokenizer tokenizer, const DecodeOptions& options, const TokenIds& context)
    : tokenizer_(std::move(tokenizer)),
      decoding_(std::make_unique<text::Decoding>(tokenizer_.pipeline().decoding_steps, options.skip_special_tokens)) {
    for (const std::int64_t id : context) push(id);
}

StreamDecoder::~StreamDecoder() = default;
StreamDecoder::StreamDecoder(StreamDecoder&& other) noexcept = default;
StreamDecoder& StreamDecoder::operator=(StreamDecoder&& other) noexcept = default;

std::string StreamDecoder::push(std::int64_t id) {
    const text::Pipeline& pipeline = tokenizer_.pipeline();
    const std::string* token = pipeline.token_of_id(id);
    if (token == nullptr || (decoding_->skips_special_tokens && pipeline.special_ids.contains(id))) return {};
    return decoding_->push(*token);
}

std::string StreamDecoder::finish() {
    return decoding_->finish();
}

}  // namespace tenon
