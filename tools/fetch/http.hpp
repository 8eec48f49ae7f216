// Downloads over HTTP or HTTPS.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace tenon::tools {

struct Request {
    std::string url;
    /// The most bytes that the whole of it can have.
    std::size_t limit;
    /// Of the progress bar, if there is to be one.
    std::string label = {};
    /// Goes to the URL's host, and not to one that it redirects to.
    std::string token = {};
};

std::string http_get(const Request& request);

/// Hands the bytes from `offset` on to `write`. Returns false if the server can only send the whole.
bool http_get(const Request& request, std::size_t offset, const std::function<void(std::string_view)>& write);

/// `text` as one segment of a URL's path.
std::string url_segment(std::string_view text);

}  // namespace tenon::tools
