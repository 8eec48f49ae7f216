#include "model.hpp"

namespace tenon::text {
namespace {

/// Older files do not name it.
std::string type_of(const Json& model) {
    if (model.contains("type")) return model.at("type");
    if (model.contains("merges")) return "BPE";
    if (model.contains("max_input_chars_per_word")) return "WordPiece";
    return model.at("vocab").is_array() ? "Unigram" : "WordLevel";
}

}  // namespace

void Model::read_vocabulary(const Json& model) {
    for (const auto& [token, id] : model.at("vocab").get_ref<const Json::object_t&>()) vocabulary.add(token, id_of(id));
    if (const Json& token = member_or_null(model, "unk_token"); !token.is_null()) unknown = vocabulary.find(token);
}

Id Model::require_unknown() const {
    if (!unknown) fail("a part of the text has no token, and the vocabulary has none for what is unknown");
    return *unknown;
}

std::unique_ptr<Model> model_of(const Json& json) {
    const std::string type = type_of(json);
    if (type == "BPE") return bpe_model(json);
    if (type == "Unigram") return unigram_model(json);
    if (type == "WordPiece") return word_piece_model(json);
    fail("Tenon lacks the model ", type);
}

}  // namespace tenon::text
