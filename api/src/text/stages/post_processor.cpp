#include "post_processor.hpp"

#include "../models/vocabulary.hpp"
#include "components.hpp"

namespace tenon::text {
namespace {

constexpr std::size_t max_template_size = 64;

/// The longer of two texts loses tokens first.
void truncate(std::span<TokenIds> texts, std::size_t room) {
    if (texts.size() == 1) return texts[0].resize(std::min(texts[0].size(), room));
    TokenIds& shorter = texts[texts[0].size() > texts[1].size() ? 1 : 0];
    TokenIds& longer = texts[&shorter == texts.data() ? 1 : 0];
    if (shorter.size() + longer.size() <= room) return;
    shorter.resize(std::min(shorter.size(), room / 2));
    longer.resize(room - shorter.size());
}

}  // namespace

PostProcessor::PostProcessor(const Json& json) {
    bool has_template = false;
    for (const auto& [type, component] : components_of(json, "processors")) {
        if (type == "ByteLevel") continue;  // which changes only offsets
        if (std::exchange(has_template, true)) fail("more than one post-processor adds tokens");
        if (type == "TemplateProcessing") {
            single_ = template_of(component.at("single"), component.at("special_tokens"), 1);
            pair_ = template_of(member_or_null(component, "pair"), component.at("special_tokens"), 2);
            continue;
        }
        if (type != "BertProcessing" && type != "RobertaProcessing") fail("Tenon lacks the post-processor ", type);
        const Slot first{.ids = {id_of(component.at("cls").at(1))}};
        const Slot last{.ids = {id_of(component.at("sep").at(1))}};
        single_ = {first, {.text = 0}, last};
        pair_ = type == "BertProcessing"
                    ? Template{first, {.text = 0}, last, {.text = 1, .type_id = 1}, {.ids = last.ids, .type_id = 1}}
                    : Template{first, {.text = 0}, last, last, {.text = 1}, last};
    }
}

PostProcessor::Template PostProcessor::template_of(const Json& slots, const Json& special_tokens,
                                                   std::size_t text_count) {
    Template result;
    for (const Json& entry : slots) {
        const bool is_text = entry.contains("Sequence");
        const Json& fields = entry.at(is_text ? "Sequence" : "SpecialToken");
        const std::string name = fields.at("id");
        Slot& slot = result.emplace_back(Slot{.type_id = id_of(fields.at("type_id"))});
        if (is_text) {
            slot.text = name == "A" ? 0 : 1;
            if (*slot.text >= text_count) fail("the template for one text names the sequence ", name);
        } else {
            for (const Json& id : special_tokens.at(name).at("ids")) slot.ids.push_back(id_of(id));
        }
        if (std::max(result.size(), slot.ids.size()) > max_template_size)
            fail("a template has more than ", max_template_size, " parts");
    }
    return result;
}

Row PostProcessor::operator()(std::span<TokenIds> texts, bool adds_special_tokens,
                              std::optional<std::int64_t> max_length) const {
    const Template& slots = texts.size() == 1 ? single_ : pair_;
    if (slots.empty()) fail("the tokenizer has no template for ", texts.size() == 1 ? "one text" : "pairs");
    if (max_length) {
        std::int64_t special_count = 0;
        for (const Slot& slot : slots) special_count += adds_special_tokens ? std::ssize(slot.ids) : 0;
        if (*max_length < special_count)
            fail("max_length is ", *max_length, ", but the special tokens alone are ", special_count);
        truncate(texts, *max_length - special_count);
    }
    Row row;
    for (const Slot& slot : slots) {
        if (!slot.text && !adds_special_tokens) continue;
        const TokenIds& ids = slot.text ? texts[*slot.text] : slot.ids;
        row.ids.insert(row.ids.end(), ids.begin(), ids.end());
        row.type_ids.resize(row.ids.size(), slot.type_id);
    }
    return row;
}

}  // namespace tenon::text
