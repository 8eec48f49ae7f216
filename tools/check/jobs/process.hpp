// A worker process and the channel to it. It is started afresh, and not forked, since a forked child cannot use CUDA.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "activity.hpp"
#include "job.hpp"

namespace tenon::check {

/// Owns a file descriptor.
class Descriptor {
public:
    /// Throws the system's error, as that of `what`, if `number` is negative.
    Descriptor(int number, const char* what);
    ~Descriptor();
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;

    int number() const { return number_; }

private:
    int number_;
};

/// One end of a connection that carries messages.
class Channel {
public:
    explicit Channel(int descriptor) : descriptor_(descriptor, "socket") {}

    /// Does nothing if the other end has gone.
    void send(const std::string& message) const;

    enum class State { ready, silent, closed };

    /// Waits until there is a message to take. It gives up after a silence of `milliseconds`, unless they are -1.
    State wait(int milliseconds);
    std::string take();

private:
    /// Of the first message, which follows it; the most there is until it has come.
    std::uint32_t next_size() const;

    Descriptor descriptor_;
    std::string received_;
};

/// How a worker has ended before its time.
struct Ending {
    Death death;
    Stage stage;
    /// Empty unless it was inside one.
    std::string kernel;
    /// All of that in a sentence.
    std::string reason;
};

/// The supervisor's side.
class WorkerProcess {
public:
    explicit WorkerProcess(const std::vector<std::string>& command);
    /// Kills a worker that is still there.
    ~WorkerProcess();

    void send(const std::string& message) const { channel_->send(message); }

    /// The next message, or nothing if the worker has ended or was killed for hanging.
    std::optional<std::string> receive();

    /// After `receive` has given nothing.
    Ending ending() const;
    bool has_succeeded() const { return !has_hung_ && status_ == 0; }

private:
    bool reap(int options);

    Descriptor memory_;
    std::unique_ptr<Board, void (*)(Board*)> board_;
    std::optional<Channel> channel_;
    pid_t id_ = 0;
    int status_ = 0;
    bool has_hung_ = false;
};

/// The worker's side: shares this process's board with the supervisor, and gives the channel to it.
std::unique_ptr<Channel> join_supervisor();

}  // namespace tenon::check
