#include "pre_tokenizer.hpp"

#include "../pattern.hpp"
#include "components.hpp"

namespace tenon::text {
namespace {

using Step = std::function<void(const Piece&, const Emit&)>;

/// What becomes of the matches at which a text is cut.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior behavior_of(const std::string& name) {
    constexpr std::string_view names[] = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"};
    const auto* found = std::ranges::find(names, name);
    if (found == std::end(names)) fail("Tenon lacks the behavior ", name);
    return static_cast<Behavior>(found - names);
}

/// Is given a piece's matches in order, and emits its parts.
class Cutter {
public:
    Cutter(const Piece& piece, Behavior behavior, const Emit& emit, bool inverts = false)
        : piece_(piece), behavior_(behavior), emit_(emit), inverts_(inverts) {}

    void operator()(Match match) {
        if (match.begin > end_) extend(match.begin, inverts_);
        extend(match.end, !inverts_);
    }

    void finish() {
        if (piece_.text.size() > end_) extend(piece_.text.size(), inverts_);
        flush();
    }

private:
    void extend(std::size_t end, bool is_match) {
        const bool joins = (behavior_ == Behavior::merged_with_previous && is_match && !was_match_) ||
                           (behavior_ == Behavior::merged_with_next && !is_match && was_match_) ||
                           (behavior_ == Behavior::contiguous && is_match == was_match_);
        if (!joins) flush();
        end_ = end;
        was_match_ = is_match;
    }

    void flush() {
        if (end_ > begin_ && !(was_match_ && behavior_ == Behavior::removed)) emit_(piece_.part(begin_, end_));
        begin_ = end_;
    }

    const Piece& piece_;
    Behavior behavior_;
    const Emit& emit_;
    bool inverts_;
    std::size_t begin_ = 0;
    std::size_t end_ = 0;
    bool was_match_ = false;
};

Step cut_at(Pattern pattern, Behavior behavior, bool inverts = false) {
    return [=, pattern = std::move(pattern)](const Piece& piece, const Emit& emit) {
        Cutter cutter(piece, behavior, emit, inverts);
        pattern.for_each_match(piece.text, std::ref(cutter));
        cutter.finish();
    };
}

template <bool (*IsMatch)(char32_t)>
Step cut_at(Behavior behavior) {
    return [behavior](const Piece& piece, const Emit& emit) {
        Cutter cutter(piece, behavior, emit);
        for (std::size_t at = 0; at < piece.text.size();) {
            const std::size_t begin = at;
            if (IsMatch(next_character(piece.text, at))) cutter({begin, at});
        }
        cutter.finish();
    };
}

void add_prefix_space(const Piece& piece, const Emit& emit) {
    if (piece.text.starts_with(' ')) return emit(piece);
    emit({text_of(" ", piece.text), piece.is_first});
}

void emit_spelled_bytes(const Piece& piece, const Emit& emit) {
    std::string spelled;
    spell_bytes(piece.text, spelled);
    emit({spelled, piece.is_first});
}

Step mark_spaces(const std::string& mark, Prepend scheme) {
    return [=, space = Pattern::from_json({{"String", " "}})](const Piece& piece, const Emit& emit) {
        std::string marked = space.replace(piece.text, mark);
        const bool prepends = scheme == Prepend::always || (scheme == Prepend::first && piece.is_first);
        if (prepends && !marked.starts_with(mark)) marked.insert(0, mark);
        emit({marked, piece.is_first});
    };
}

void add_steps(const std::string& type, const Json& json, std::vector<Step>& steps) {
    if (type == "ByteLevel") {
        constexpr const char* words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
        if (json.at("add_prefix_space")) steps.emplace_back(add_prefix_space);
        if (json.value("use_regex", true)) steps.push_back(cut_at(Pattern::regex(words), Behavior::isolated));
    } else if (type == "Split") {
        steps.push_back(
            cut_at(Pattern::from_json(json.at("pattern")), behavior_of(json.at("behavior")), json.at("invert")));
    } else if (type == "Metaspace") {
        const std::string mark = character_of(json, "replacement");
        steps.push_back(mark_spaces(mark, prepend_scheme_of(json)));
        if (json.value("split", true))
            steps.push_back(cut_at(Pattern::from_json({{"String", mark}}), Behavior::merged_with_next));
    } else if (type == "BertPreTokenizer") {
        steps.push_back(cut_at<is_space>(Behavior::removed));
        steps.push_back(cut_at<is_punctuation>(Behavior::isolated));
    } else if (type == "WhitespaceSplit") {
        steps.push_back(cut_at<is_space>(Behavior::removed));
    } else if (type == "Whitespace") {
        constexpr const char* words = R"([\w\x{200C}\x{200D}]+|[^\w\x{200C}\x{200D}\s]+)";
        steps.push_back(cut_at(Pattern::regex(words), Behavior::removed, true));
    } else if (type == "Punctuation") {
        steps.push_back(cut_at<is_punctuation>(behavior_of(json.value("behavior", "Isolated"))));
    } else if (type == "Digits") {
        steps.push_back(cut_at<is_number>(json.at("individual_digits") ? Behavior::isolated : Behavior::contiguous));
    } else {
        fail("Tenon lacks the pre-tokenizer ", type);
    }
}

}  // namespace

PreTokenizer::PreTokenizer(const Json& json) {
    const std::vector<Component> components = components_of(json, "pretokenizers");
    for (const char* type : {"ByteLevel", "Metaspace"}) {  // each of which lengthens the text
        if (std::ranges::count(components, type, &Component::type) > 1)
            fail("there is more than one pre-tokenizer ", type);
    }
    for (const auto& [type, component] : components) {
        if (leaves_bytes_) steps_.emplace_back(emit_spelled_bytes);
        add_steps(type, component, steps_);
        leaves_bytes_ = type == "ByteLevel";
    }
}

void PreTokenizer::cut_before(std::string mark) {
    steps_.emplace_back([mark = std::move(mark)](const Piece& piece, const Emit& emit) {
        for (std::size_t begin = 0, end = 0; begin < piece.text.size(); begin = end) {
            while (piece.text.substr(end).starts_with(mark)) end += mark.size();
            end = std::min(piece.text.find(mark, end), piece.text.size());
            emit(piece.part(begin, end));
        }
    });
}

void PreTokenizer::run(std::size_t step, const Piece& piece, const Emit& emit) const {
    if (step == steps_.size()) return emit(piece);
    if (step + 1 == steps_.size()) return steps_[step](piece, emit);
    const auto next = [&](const Piece& part) { run(step + 1, part, emit); };
    steps_[step](piece, std::cref(next));
}

}  // namespace tenon::text
