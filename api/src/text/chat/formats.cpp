// The table of chat formats. A model's template is recognised by a hash of its text, and never interpreted, since one
// that only looks like a known one may spell a conversation otherwise.
#include <tenon/text/chat_format.hpp>

#include <ctime>
#include <filesystem>

#include "../fingerprint.hpp"
#include "../json_file.hpp"
#include "../pattern.hpp"
#include "data/files/input_file.hpp"
#include "messages.hpp"

namespace tenon {
namespace {

namespace fs = std::filesystem;
using text::Json;

struct KnownFormat {
    std::string name;
    ChatFormat format;
    /// Of the published templates that spell it.
    std::vector<std::uint64_t> fingerprints;
};

ChatFormat chatml(bool thinks) {
    const auto turn = [](const char* role) { return ChatTurn{text_of("<|im_start|>", role, "\n"), "<|im_end|>\n"}; };
    return {"", turn("system"), turn("user"), turn("assistant"), "<|im_end|>", {}, SystemPlace::own_turn, thinks};
}

/// With a date, there is always a system's turn, which opens with it.
ChatFormat llama3(const std::string& date) {
    const auto turn = [](const char* role) {
        return ChatTurn{text_of("<|start_header_id|>", role, "<|end_header_id|>\n\n"), "<|eot_id|>", true};
    };
    ChatFormat format{"<|begin_of_text|>", turn("system"), turn("user"), turn("assistant"), "<|eot_id|>"};
    if (date.empty()) return format;
    format.system.before += "Cutting Knowledge Date: December 2023\nToday Date: " + date + "\n\n";
    format.default_system = "";
    return format;
}

/// "02 Jan 2027", in any locale.
std::string today() {
    const std::time_t now = std::time(nullptr);
    std::tm date{};
    localtime_r(&now, &date);
    const std::string_view months = "JanFebMarAprMayJunJulAugSepOctNovDec";
    return text_of(date.tm_mday / 10, date.tm_mday % 10, " ", months.substr(3UL * date.tm_mon, 3), " ",
                   1900 + date.tm_year);
}

ChatFormat mistral(const ChatTurn& user, const ChatTurn& assistant, SystemPlace place) {
    return {"<s>", {"", "\n\n"}, user, assistant, "</s>", {}, place};
}

std::vector<KnownFormat> known_formats() {
    using enum SystemPlace;
    return {
        {"chatml",
         chatml(false),
         {0x88bf4138d5c826f0, 0x773d13e188afc917, 0x0fbfb5c24e90177f, 0xffed24008ffbdec5, 0x39d76b2a9f427a9f,
          0xe62b0eb869d628c3}},
        {"qwen3", chatml(true), {0x521e84e1430005c3, 0xabb815b933a4981a}},
        {"llama2",
         {"",
          {"<<SYS>>\n", "\n<</SYS>>\n\n"},
          {"<s>[INST] ", " [/INST]", true},
          {" ", " </s>", true},
          "</s>",
          {},
          first_user_turn},
         {0x4d1512049817743d}},
        {"llama3", llama3(""), {0x0e60067a5537498e}},
        {"llama3.1", llama3("26 Jul 2024"), {0x4fd30286bc0da17c}},
        {"llama3.2", llama3(today()), {0x1a6da26e3aef1b34}},
        {"mistral",
         mistral({" [INST] ", " [/INST]"}, {" ", "</s>"}, first_user_turn),
         {0xd99e5b4469be13b3, 0x65d706f6e4c5b38b}},
        {"mistral-v3", mistral({"[INST] ", "[/INST]"}, {" ", "</s>", true}, last_user_turn), {0x09eb1999b1fcf65f}},
        {"mistral-nemo", mistral({"[INST]", "[/INST]"}, {"", "</s>"}, last_user_turn), {0xf1784176fabceb43}},
        {"zephyr",
         {"", {"<|system|>\n", "</s>\n"}, {"<|user|>\n", "</s>\n"}, {"<|assistant|>\n", "</s>\n"}, "</s>"},
         {0xcd8b49000db02c2c}},
    };
}

std::string how_to_give_one() {
    std::string names;
    for (const KnownFormat& known : known_formats()) names += known.name + ", ";
    return "Give --chat-format, or chat_format() in C++, one of " + names +
           "or a JSON file as docs/models/text.md describes";
}

std::string replaced(std::string_view source, const std::string& from, std::string_view to) {
    return text::Pattern::from_json({{"String", from}}).replace(source, to);
}

/// Templates count as the same if they differ only in how line ends are written, or in ChatML's default system message.
std::optional<ChatFormat> recognise(std::string source) {
    text::require_utf8(source);
    if (source.starts_with("\uFEFF")) source.erase(0, 3);
    source = replaced(replaced(source, "\r", ""), "\\n", "\n");
    source.resize(text::skip_spaces_back(source, source.size()));

    std::optional<std::string> system;
    const auto pattern = text::Pattern::regex(R"((?<=<\|im_start\|>system\n)[^'"\\{}<]+(?=<\|im_end\|>))");
    if (const std::optional<text::Match> match = pattern.find(source, 0)) {
        system = source.substr(match->begin, match->end - match->begin);
        source = replaced(source, *system, "");
    }
    text::Fingerprint fingerprint;
    fingerprint.add_bytes(source);
    for (KnownFormat& known : known_formats()) {
        if (std::ranges::count(known.fingerprints, fingerprint.value) == 0) continue;
        if (system) known.format.default_system = system;
        return known.format;
    }
    return {};
}

std::string template_in(const Json& config) {
    const Json& entry = text::member_or_null(config, "chat_template");
    if (entry.is_string()) return entry;
    for (const Json& variant : entry) {
        if (variant.at("name") == "default") return variant.at("template");
    }
    return {};
}

/// Whether the tokens that a template takes from the configuration are those that the format has.
bool has_tokens_of(const ChatFormat& format, const std::string& source, const Json& config) {
    const std::string spelled = format.begin + format.user.before + format.assistant.after;
    return std::ranges::all_of(std::array{"bos_token", "eos_token"}, [&](const char* key) {
        const Json& token = text::member_or_null(config, key);
        if (source.find(key) == std::string::npos || token.is_null()) return true;
        return spelled.find((token.is_object() ? token.at("content") : token).get<std::string>()) != std::string::npos;
    });
}

void require_fields(const Json& object, std::initializer_list<std::string_view> names) {
    for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
        if (std::ranges::count(names, key) == 0) fail("a chat format has no field \"", key, "\"");
    }
}

ChatFormat format_of(const Json& json) {
    require_fields(json,
                   {"begin", "system", "user", "assistant", "end_of_turn", "default_system", "system_place", "thinks"});
    const auto turn = [&](const char* role) {
        const Json& fields = json.at(role);
        require_fields(fields, {"before", "after", "trim"});
        return ChatTurn{fields.value("before", ""), fields.value("after", ""), fields.value("trim", false)};
    };
    ChatFormat format{json.value("begin", ""), turn("system"), turn("user"), turn("assistant"), json.at("end_of_turn")};
    if (json.contains("default_system")) format.default_system = json.at("default_system").get<std::string>();
    constexpr std::string_view places[] = {"own_turn", "first_user_turn", "last_user_turn"};
    const auto* place = std::ranges::find(places, json.value("system_place", "own_turn"));
    if (place == std::end(places)) fail("system_place must be own_turn, first_user_turn or last_user_turn");
    format.system_place = static_cast<SystemPlace>(place - places);
    format.thinks = json.value("thinks", false);
    return format;
}

bool is_file(const fs::path& path) {
    std::error_code absent;
    return fs::exists(path, absent);
}

}  // namespace

ChatFormat chat_format(const std::string& name_or_file) {
    for (const KnownFormat& known : known_formats()) {
        if (known.name == name_or_file) return known.format;
    }
    if (!is_file(name_or_file)) fail("there is no chat format or file ", name_or_file, ". ", how_to_give_one());
    return text::with_json_file(name_or_file, format_of);
}

ChatFormat load_chat_format(const std::string& folder) {
    constexpr std::size_t max_template_bytes = 1 << 20;
    const std::string config_path = fs::path(folder) / "tokenizer_config.json";
    const std::string template_path = fs::path(folder) / "chat_template.jinja";
    const Json config =
        is_file(config_path) ? text::with_json_file(config_path, [](Json json) { return json; }) : Json();
    const bool has_file = is_file(template_path);
    return text::reading_json(has_file ? template_path : config_path, [&] {
        const std::string source =
            has_file ? internal::InputFile(template_path).read_rest(max_template_bytes) : template_in(config);
        if (source.empty()) fail("the model has no chat template. ", how_to_give_one());
        const std::optional<ChatFormat> format = recognise(source);
        if (!format || !has_tokens_of(*format, source, config))
            fail("Tenon does not know this chat template. ", how_to_give_one());
        return *format;
    });
}

std::vector<Message> text::messages_of(const Json& json) {
    if (!json.is_array()) fail("messages must be an array, such as [{\"role\": \"user\", \"content\": \"Hello\"}]");
    std::vector<Message> messages;
    for (const Json& message : json) {
        if (!member_or_null(message, "tool_calls").empty()) fail("Tenon's chat formats have no tool_calls");
        messages.push_back({message.at("role"), message.at("content")});
    }
    return messages;
}

std::vector<Message> parse_messages(std::string_view json) {
    return text::reading_json("parse_messages", [&] { return text::messages_of(text::parse_json(json)); });
}

}  // namespace tenon
