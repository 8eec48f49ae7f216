#include "fetch.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "shell.hpp"

namespace tenon::test {
namespace {

namespace fs = std::filesystem;

std::string content_of(const std::string& path) {
    std::string bytes(fs::file_size(path), '\0');
    std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
    return bytes;
}

std::string reply_with(const std::string& body) {
    return text_of("HTTP/1.0 200 OK\r\nContent-Length: ", body.size(), "\r\n\r\n", body);
}

/// An HTTP server on a free loopback port, with a fixed reply for each path, or for a path and a header.
class Server {
public:
    explicit Server(std::map<std::string, std::string> replies) : replies_(std::move(replies)) {
        setenv("no_proxy", "*", 1);
        sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        socklen_t size = sizeof address;
        auto* generic = reinterpret_cast<sockaddr*>(&address);
        if (bind(socket_, generic, size) != 0 || listen(socket_, 4) != 0 || getsockname(socket_, generic, &size) != 0)
            fail("cannot listen on loopback");
        url = text_of("http://127.0.0.1:", ntohs(address.sin_port));
        thread_ = std::thread([this] { serve(); });
    }

    ~Server() {
        shutdown(socket_, SHUT_RDWR);
        thread_.join();
        ::close(socket_);
    }

    std::string url;
    std::atomic<int> requests = 0;

private:
    void serve() {
        for (int client = 0; (client = accept(socket_, nullptr, nullptr)) >= 0; ::close(client)) {
            std::string request;
            for (char letter = 0; !request.ends_with("\r\n\r\n") && read(client, &letter, 1) == 1;) request += letter;
            ++requests;
            const std::string path = request.substr(4, request.find(' ', 4) - 4);
            auto found = replies_.find(path);
            for (const char* header : {"Range: bytes=3-", "Authorization: Bearer secret"}) {
                const auto special = replies_.find(path + " " + header);
                if (request.find(header) != std::string::npos && special != replies_.end()) found = special;
            }
            const std::string reply = found != replies_.end() ? found->second : "HTTP/1.0 404 Not Found\r\n\r\n";
            send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
        }
    }

    std::map<std::string, std::string> replies_;
    int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    std::thread thread_;
};

class Fetch : public testing::Test {
protected:
    /// What a shell command prints when it is run among the originals.
    std::string made_by(const std::string& command) const {
        return shell("cd " + originals.path() + " && " + command).output;
    }

    const TemporaryFolder originals;
    const TemporaryFolder target;
};

TEST_F(Fetch, LeavesNoFileUnlessItIsWholeAndRight) {
    const std::string packed = made_by("printf abc | gzip");
    const std::string whole = reply_with(packed);
    const Server server({{"/cut/a.gz", whole.substr(0, whole.size() - 3)},
                         {"/page/a.gz", reply_with("<html>")},
                         {"/other/a.gz", reply_with(made_by("printf abd | gzip"))},
                         {"/long/a.gz", reply_with(std::string(2 << 20, 'x'))},
                         {"/moved/a.gz", "HTTP/1.0 302 Found\r\nLocation: /good/a.gz\r\n\r\n"},
                         {"/good/a.gz", whole}});
    const auto fetch = [&](const std::string& route) {
        const char* abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        tools::fetch({"test", server.url + route, {{"a.gz", 3, abc}}}, target.path());
    };
    const char* failures[][2] = {
        {"/absent", "404"}, {"/cut", "cannot download"}, {"/page", "gzip"}, {"/other", "SHA-256"}, {"/long", "larger"}};
    for (const auto& [route, message] : failures) {
        EXPECT_ERROR(fetch(route), server.url + route + "/a.gz", message);
        EXPECT_TRUE(fs::is_empty(target.path()));
    }
    target.write("a", "abx");
    fetch("/moved/");
    EXPECT_EQ(content_of(target.path() + "/a"), "abc");
    const int requests = server.requests;
    fetch("/good");
    EXPECT_EQ(server.requests, requests);
}

TEST_F(Fetch, TakesTheWantedMembersOfAnArchive) {
    fs::create_directory(originals.path() + "/set");
    originals.write("set/one.bin", std::string(600, '1'));
    originals.write("set/readme", "unwanted");
    originals.write("set/two.bin", "22");
    const std::string sha256 = made_by("tar czf set.tar.gz set && sha256sum set.tar.gz").substr(0, 64);
    const std::string archive = content_of(originals.path() + "/set.tar.gz");
    const Server server({{"/set.tar.gz", reply_with(archive)}});
    tools::Source source{"test", server.url, {{"set.tar.gz", archive.size(), "0", {{"one.bin", 600}, {"two.bin", 2}}}}};
    EXPECT_ERROR(tools::fetch(source, target.path()), sha256);
    EXPECT_TRUE(fs::is_empty(target.path()));

    source.downloads[0].sha256 = sha256;
    tools::fetch(source, target.path());
    EXPECT_EQ(shell("cd " + target.path() + " && ls -A && cat *").output,
              "one.bin\ntwo.bin\n" + std::string(600, '1') + "22");
}

/// A hub whose model o/m has the weights "abcdef", the configuration "{}", and files that are not wanted.
class FetchModel : public Fetch {
protected:
    std::map<std::string, std::string> replies(const std::string& config_name = "a config.json") const {
        const std::string config = made_by(R"(printf 'blob 2\0{}' | sha1sum)").substr(0, 40);
        const auto small = [&](const std::string& path) {
            return text_of(R"({"type": "file", "size": 2, "oid": ")", config, R"(", "path": ")", path, "\"}");
        };
        const std::string large = R"({"type": "file", "size": 6, "path": "model.safetensors", "lfs": {"oid": ")" +
                                  made_by("printf abcdef | sha256sum").substr(0, 64) + "\"}}";
        return {
            {"/api/models/o/m/tree/main", reply_with(text_of("[", small(config_name), ",", small("model.bin"), ",",
                                                             large, R"(, {"type": "directory", "path": "onnx"}])"))},
            {"/api/models/o/m/tree/main/onnx", reply_with("[" + small("onnx/model.onnx") + "]")},
            {"/o/m/resolve/main/a%20config.json", reply_with("{}")},
            {"/o/m/resolve/main/onnx/model.onnx", reply_with("{}")},
            {weights_route, reply_with("abcdef")}};
    }

    void fetch_from(const std::map<std::string, std::string>& given, const std::string& token = "") const {
        const Server server(given);
        tools::fetch_model({server.url, "o/m", {}, token}, target.path());
    }

    std::string listing() const { return shell("cd " + target.path() + " && grep -r '' | LC_ALL=C sort").output; }

    const std::string weights_route = "/o/m/resolve/main/model.safetensors";
    const std::string whole = "a config.json:{}\nmodel.safetensors:abcdef\n";
};

TEST_F(FetchModel, TakesTheWantedFilesOnceAndKeepsOneThatDiffers) {
    const Server server(replies());
    const std::string command = text_of("./tenon fetch o/m ", target.path(), " --mirror ", server.url);
    target.write("a config.json", "[]");
    ASSERT_EQ(shell(command + " --include onnx/model.onnx").status, 0);
    EXPECT_EQ(listing(), "a config.json.old:[]\n" + whole + "onnx/model.onnx:{}\n");
    const int requests = server.requests;
    EXPECT_EQ(shell(command).output, target.path() + "\n");
    EXPECT_EQ(server.requests, requests + 1);
    expect_failure(command + " --include onnx/other.onnx", "has no file");
}

TEST_F(FetchModel, GoesOnWhereItStoppedOrElseStartsAgain) {
    const std::string rest = "HTTP/1.0 206 Partial\r\nContent-Range: bytes 3-5/6\r\nContent-Length: 3\r\n\r\ndef";
    // What came before the cut, and then the replies to a request for the rest and for the whole.
    const std::string cases[][3] = {{"abc", rest, "HTTP/1.0 500 No\r\n\r\n"},
                                    {"abc", reply_with("abcdef"), reply_with("abcdef")},
                                    {"abX", rest, reply_with("abcdef")}};
    auto given = replies();
    for (const auto& [start, ranged, plain] : cases) {
        given[weights_route] = "HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\n" + start;
        EXPECT_ERROR(fetch_from(given), "cannot download");
        EXPECT_FALSE(fs::exists(target.path() + "/model.safetensors"));
        given[weights_route + " Range: bytes=3-"] = ranged;
        given[weights_route] = plain;
        fetch_from(given);
        EXPECT_EQ(listing(), whole);
        fs::remove(target.path() + "/model.safetensors");
    }
}

TEST_F(FetchModel, RefusesWrongContentAndNamesThatLeaveTheFolder) {
    for (const std::string& name : {std::string("../a.json"), originals.path() + "/a.json", std::string("b/a.json")})
        EXPECT_ERROR(fetch_from(replies(name)), "outside the folder");
    EXPECT_ERROR(tools::fetch_model({"", "../m"}, target.path()), "OWNER/NAME");
    EXPECT_TRUE(fs::is_empty(target.path()));
    auto given = replies();
    given[weights_route] = reply_with("abcdeX");
    EXPECT_ERROR(fetch_from(given), "checksum");
    EXPECT_EQ(listing(), "a config.json:{}\n");
}

TEST_F(FetchModel, ShowsItsTokenToTheHubAlone) {
    const std::string refusal = "HTTP/1.0 401 No\r\n\r\n", with_token = " Authorization: Bearer secret";
    const Server other({{"/file", reply_with("abcdef")}, {"/file" + with_token, refusal}});
    auto given = replies();
    given[weights_route] = refusal;
    given[weights_route + with_token] = "HTTP/1.0 302 Found\r\nLocation: " + other.url + "/file\r\n\r\n";
    const Server mirror(given);
    expect_failure(text_of("HF_TOKEN=secret ./tenon fetch o/m ", target.path(), " --mirror ", mirror.url), "401");
    fetch_from(given, "secret");
    EXPECT_EQ(listing(), whole);
}

TEST_F(Fetch, GetsFashionMnistFromAMirrorOfDebiansFiles) {
    const fs::path installed = "/usr/share/datasets/fashion-mnist";
    if (!fs::exists(installed)) GTEST_SKIP() << "dataset-fashion-mnist is not installed";
    std::map<std::string, std::string> replies;
    for (const fs::path& file : fs::directory_iterator(installed))
        replies["/" + file.filename().string()] = reply_with(content_of(file));
    const Server server(std::move(replies));

    const std::string arguments = text_of(" ", target.path(), "/new --mirror ", server.url);
    expect_failure("./tenon fetch mnist" + arguments, "SHA-256");
    const Outcome outcome = shell("./tenon fetch fashion-mnist" + arguments);
    ASSERT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_HOLDS(outcome.output, "100/100");
    EXPECT_EQ(data::read_mnist(target.path() + "/new", data::Split::test).labels.size(0), 10000);
}

}  // namespace
}  // namespace tenon::test
