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

/// An HTTP server on a free loopback port, with a fixed reply for each path.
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
            const auto found = replies_.find(request.substr(4, request.find(' ', 4) - 4));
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
