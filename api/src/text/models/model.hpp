// The third stage, which turns a word into ids.
#pragma once

#include <memory>

#include "vocabulary.hpp"

namespace tenon::text {

class Model {
public:
    virtual ~Model() = default;

    /// Appends the ids of a word, which is not empty.
    virtual void encode(std::string_view word, TokenIds& ids) const = 0;

    /// Whether cutting a word before each run of the character `mark` would leave its ids as they are.
    virtual bool allows_cuts_before(const std::string& /*mark*/) const { return false; }

    Vocabulary vocabulary;
    /// What stands for text that has no token.
    std::optional<Id> unknown;

protected:
    /// Reads an object of tokens and ids, with the `unk_token`.
    void read_vocabulary(const Json& model);

    Id require_unknown() const;
};

std::unique_ptr<Model> model_of(const Json& json);

std::unique_ptr<Model> bpe_model(const Json& json);
std::unique_ptr<Model> unigram_model(const Json& json);
std::unique_ptr<Model> word_piece_model(const Json& json);

}  // namespace tenon::text
