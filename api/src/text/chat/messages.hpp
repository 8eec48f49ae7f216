#pragma once

#include <tenon/text/chat_format.hpp>

#include "../json_file.hpp"

namespace tenon::text {

/// `parse_messages` for JSON that has been parsed.
std::vector<Message> messages_of(const Json& json);

}  // namespace tenon::text
