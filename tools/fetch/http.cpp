#include "http.hpp"

#include <tenon/core/error.hpp>
#include <tenon/progress.hpp>

#include <curl/curl.h>

#include <memory>
#include <optional>

#include "../printable.hpp"

namespace tenon::tools {
namespace {

constexpr long patience_seconds = 60;

struct Transfer {
    const Request& request;
    const std::function<void(std::string_view)>& write;
    std::size_t offset;
    std::size_t received = 0;
    std::exception_ptr failure = {};
    std::optional<ProgressBar> progress = {};
    int percent = 0;

    void reach(std::size_t target) {
        for (; progress && percent < target; ++percent) progress->advance();
    }
};

std::size_t receive(char* bytes, std::size_t, std::size_t count, void* context) {
    auto& transfer = *static_cast<Transfer*>(context);
    try {
        transfer.received += count;
        if (transfer.offset + transfer.received > transfer.request.limit)
            fail("it is larger than the ", transfer.request.limit, " bytes that it can be");
        transfer.write({bytes, count});
        return count;
    } catch (...) {
        transfer.failure = std::current_exception();
        return 0;
    }
}

int report(void* context, curl_off_t total, curl_off_t done, curl_off_t, curl_off_t) {
    auto& transfer = *static_cast<Transfer*>(context);
    // The page that comes with a redirect has a length too, but is never received.
    if (total > 0 && transfer.received > 0) transfer.reach(100 * (transfer.offset + done) / (transfer.offset + total));
    return 0;
}

}  // namespace

std::string http_get(const Request& request) {
    std::string body;
    body.reserve(request.limit);
    http_get(request, 0, [&](std::string_view bytes) { body += bytes; });
    return body;
}

bool http_get(const Request& request, std::size_t offset, const std::function<void(std::string_view)>& write) {
    const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
    if (!curl) fail("libcurl cannot start");
    const auto set = [&](CURLoption option, auto value) {
        const CURLcode status = curl_easy_setopt(curl.get(), option, value);
        if (status != CURLE_OK) fail("libcurl refuses an option: ", curl_easy_strerror(status));
    };
    Transfer transfer{request, write, offset};
    if (!request.label.empty()) transfer.progress.emplace(request.label, 100);
    char reason[CURL_ERROR_SIZE] = "";
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(offset));
    if (!request.token.empty()) {
        if (request.token != printable(request.token)) fail("the token holds a control character");
        set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
    }
    set(CURLOPT_ERRORBUFFER, reason);
    set(CURLOPT_FAILONERROR, 1L);
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_CONNECTTIMEOUT, patience_seconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, patience_seconds);
    set(CURLOPT_WRITEFUNCTION, receive);
    set(CURLOPT_WRITEDATA, &transfer);
    set(CURLOPT_XFERINFOFUNCTION, report);
    set(CURLOPT_XFERINFODATA, &transfer);
    set(CURLOPT_NOPROGRESS, 0L);

    const CURLcode status = curl_easy_perform(curl.get());
    if (transfer.failure) std::rethrow_exception(transfer.failure);
    if (status == CURLE_RANGE_ERROR) return false;
    if (status != CURLE_OK) fail("cannot download it: ", reason[0] != 0 ? reason : curl_easy_strerror(status));
    transfer.reach(100);
    return true;
}

std::string url_segment(std::string_view text) {
    const std::unique_ptr<char, void (*)(void*)> escaped(curl_easy_escape(nullptr, std::string(text).c_str(), 0),
                                                         curl_free);
    if (!escaped) fail("libcurl cannot escape a name");
    return escaped.get();
}

}  // namespace tenon::tools
