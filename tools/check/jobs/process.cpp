#include "process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <tenon/core/error.hpp>

#include <csignal>
#include <cstring>

namespace tenon::check {
namespace {

/// Where a worker finds its channel and its board.
constexpr int channel_number = 3;
constexpr int board_number = 4;

constexpr int tick_milliseconds = 50;

Board* map_board(int descriptor) {
    void* memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED) fail("cannot share memory with a worker: ", std::strerror(errno));
    return static_cast<Board*>(memory);
}

Board* make_board(int descriptor) {
    if (ftruncate(descriptor, sizeof(Board)) != 0) fail("cannot make memory for a worker: ", std::strerror(errno));
    return new (map_board(descriptor)) Board;
}

pid_t spawn(std::vector<std::string> command, int channel, int board) {
    // From above their places, so that moving one there cannot close the other.
    const Descriptor high_channel(fcntl(channel, F_DUPFD_CLOEXEC, board_number + 1), "fcntl");
    const Descriptor high_board(fcntl(board, F_DUPFD_CLOEXEC, board_number + 1), "fcntl");
    std::vector<char*> words;
    for (std::string& word : command) words.push_back(word.data());
    words.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, high_channel.number(), channel_number);
    posix_spawn_file_actions_adddup2(&actions, high_board.number(), board_number);
    pid_t id = 0;
    const int error = posix_spawn(&id, words[0], &actions, nullptr, words.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) fail("cannot start a worker: ", std::strerror(error), "; --in-process needs none");
    return id;
}

/// A limit that suits small kernels may be too short for a driver to start, recover or stop.
double limit_of(const Board& board) {
    constexpr double least_for_drivers = 60;
    const bool is_at_an_end =
        board.stage == Stage::loading || board.stage == Stage::waiting || board.stage == Stage::exiting;
    return std::max(board.limit.load(), is_at_an_end ? least_for_drivers : 0);
}

std::string sentence_for(Stage stage, const std::string& kernel, const char* verb) {
    switch (stage) {
        case Stage::running: return text_of("kernel ", kernel, " ", verb);
        case Stage::preparing: return text_of("kernel ", kernel, " ", verb, " in prepare");
        case Stage::waiting: return text_of("the backend ", verb, " while it waited for its device");
        case Stage::loading: return text_of("the process ", verb, " while it loaded the plugins");
        case Stage::exiting: return text_of("the process ", verb, " while it exited");
        case Stage::between_kernels:
            return text_of("the backend ", verb, " outside its kernels, as in a copy or an allocation");
        case Stage::unwatched: break;
    }
    return text_of("the process ", verb, " outside the backend, which may have overwritten its memory");
}

}  // namespace

Descriptor::Descriptor(int number, const char* what) : number_(number) {
    if (number < 0) fail(what, ": ", std::strerror(errno));
}

Descriptor::~Descriptor() {
    close(number_);
}

void Channel::send(const std::string& message) const {
    const auto size = static_cast<std::uint32_t>(message.size());
    const std::string whole = std::string(reinterpret_cast<const char*>(&size), sizeof size) + message;
    for (std::size_t sent = 0; sent < whole.size();) {
        const ssize_t count = ::send(descriptor_.number(), whole.data() + sent, whole.size() - sent, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR) return;
        sent += std::max<ssize_t>(count, 0);
    }
}

Channel::State Channel::wait(int milliseconds) {
    while (received_.size() < sizeof(std::uint32_t) + next_size()) {
        pollfd wanted{descriptor_.number(), POLLIN, 0};
        const int ready = poll(&wanted, 1, milliseconds);
        if (ready == 0) return State::silent;
        char bytes[1 << 16];
        const ssize_t count = ready < 0 ? -1 : read(descriptor_.number(), bytes, sizeof bytes);
        if (count == 0 || (count < 0 && errno != EINTR)) return State::closed;
        received_.append(bytes, std::max<ssize_t>(count, 0));
    }
    return State::ready;
}

std::string Channel::take() {
    std::string message = received_.substr(sizeof(std::uint32_t), next_size());
    received_.erase(0, sizeof(std::uint32_t) + message.size());
    return message;
}

std::uint32_t Channel::next_size() const {
    std::uint32_t size = UINT32_MAX;
    if (received_.size() >= sizeof size) std::memcpy(&size, received_.data(), sizeof size);
    return size;
}

WorkerProcess::WorkerProcess(const std::vector<std::string>& command)
    : memory_(memfd_create("tenon-check", MFD_CLOEXEC), "memfd_create"),
      board_(make_board(memory_.number()), [](Board* board) { munmap(board, sizeof(Board)); }) {
    int ends[2] = {-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
    channel_.emplace(ends[0]);
    const Descriptor far_end(ends[1], "socket");
    std::signal(SIGCHLD, SIG_DFL);  // if it were inherited as ignored, no status could be had
    id_ = spawn(command, far_end.number(), memory_.number());
}

WorkerProcess::~WorkerProcess() {
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    reap(0);
}

bool WorkerProcess::reap(int options) {
    if (id_ != 0 && waitpid(id_, &status_, options) != 0) id_ = 0;
    return id_ == 0;
}

std::optional<std::string> WorkerProcess::receive() {
    // Ticks are counted, and no clock is read, so that a pause of both processes is no hang.
    double still_seconds = 0;
    for (std::uint64_t seen = board_->changes;;) {
        const bool had_ended = id_ == 0;
        const Channel::State state = channel_->wait(had_ended ? 0 : tick_milliseconds);
        if (state == Channel::State::ready) return channel_->take();
        if (had_ended) return std::nullopt;
        if (reap(WNOHANG)) continue;
        const int waited = state == Channel::State::closed ? 1 : tick_milliseconds;
        if (state == Channel::State::closed) poll(nullptr, 0, waited);
        const bool has_moved = std::exchange(seen, board_->changes) != board_->changes;
        still_seconds = has_moved || board_->stage == Stage::unwatched ? 0 : still_seconds + waited * 1e-3;
        if (board_->limit == 0 || still_seconds < limit_of(*board_)) continue;
        has_hung_ = true;
        kill(id_, SIGKILL);
        reap(0);
    }
}

Ending WorkerProcess::ending() const {
    const std::string kernel(board_->kernel, strnlen(board_->kernel, sizeof board_->kernel));
    const std::string cause = has_hung_              ? text_of("no return within ", limit_of(*board_), " s")
                              : WIFSIGNALED(status_) ? strsignal(WTERMSIG(status_))
                                                     : text_of("exit status ", WEXITSTATUS(status_));
    return {has_hung_ ? Death::hang : Death::crash, board_->stage, kernel,
            text_of(sentence_for(board_->stage, kernel, has_hung_ ? "hung" : "crashed"), " (", cause, ")")};
}

std::unique_ptr<Channel> join_supervisor() {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // Shrinking a crash would leave dozens of core files.
    const rlimit none{0, 0};
    setrlimit(RLIMIT_CORE, &none);
    const Descriptor memory(board_number, "the board");
    watch().board = map_board(memory.number());
    fcntl(channel_number, F_SETFD, FD_CLOEXEC);
    return std::make_unique<Channel>(channel_number);
}

}  // namespace tenon::check
