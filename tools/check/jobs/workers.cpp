// Both ends of the conversation. Messages are CBOR, which keeps paths and texts that are not UTF-8 as they are.
#include "workers.hpp"

#include <tenon/core/device.hpp>
#include <tenon/core/error.hpp>

#include <nlohmann/json.hpp>

#include <map>

#include "process.hpp"

namespace tenon::check {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Attempt, verdict, reason, kernels, death)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Job, kind, subject, number, keeps_file, barred, history)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Accuracy, op, dtype, share_of_tolerance, has_failed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Result, group, name, verdict, reason, call, kernels, suspects, case_file,
                                   case_file_error, accuracy, compared, undefined)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Subject, plugins, device, tested, kernels)

namespace {

using Json = nlohmann::json;

/// A kernel is barred after so many crashes, or one hang: each costs a new process, and a hang the whole timeout.
constexpr int most_crashes = 10;

std::string encode(const Json& json) {
    std::string bytes;
    Json::to_cbor(json, bytes);
    return bytes;
}

class Supervisor : public Runner {
public:
    explicit Supervisor(const CheckArguments& arguments) : arguments_(arguments) {}

    Subject describe() override { return start(); }

    Result run(const Job& given, const Listener& listener) override {
        Result result = blank_result(given, arguments_);
        if (barred_.contains("")) {
            result.verdict = Verdict::skipped;
            result.reason = "the backend has crashed or hung outside its kernels";
            return result;
        }
        Job job = given;
        job.barred = barred_;
        for (int unexplained = 0;;) {
            if (!worker_) start();
            worker_->send(encode(job));
            if (std::optional<Result> finished = follow(job, listener)) return std::move(*finished);
            if (!worker_) continue;
            const Ending ending = std::exchange(worker_, nullptr)->ending();
            if (job.history.empty()) count(ending);
            job.history.push_back({Verdict::failed, ending.reason, {}, ending.death});
            if (!ending.kernel.empty()) job.history.back().kernels = {ending.kernel};
            // The next worker would end at the same place, if that is in no attempt.
            const bool is_in_no_attempt = ending.stage == Stage::unwatched || ending.stage == Stage::waiting;
            if (is_in_no_attempt && ++unexplained == 2) break;
        }
        result.verdict = Verdict::failed;
        result.reason = job.history[0].reason;
        result.kernels = job.history[0].kernels;
        return result;
    }

    std::string finish() override {
        if (!worker_) return "";
        worker_->send(encode(nullptr));
        while (worker_->receive()) {
        }
        return worker_->has_succeeded() ? "" : worker_->ending().reason;
    }

private:
    Subject start() {
        worker_ = std::make_unique<WorkerProcess>(arguments_.worker);
        const std::optional<std::string> bytes = worker_->receive();
        if (!bytes) fail(worker_->ending().reason);
        const Json message = Json::from_cbor(*bytes);
        if (message.contains("error")) fail(message["error"].get<std::string>());
        return message["subject"];
    }

    /// Listens to the worker until it has a result, dies, or retires, in which case it is also let go.
    std::optional<Result> follow(Job& job, const Listener& listener) {
        while (worker_) {
            const std::optional<std::string> bytes = worker_->receive();
            if (!bytes) break;
            const Json message = Json::from_cbor(*bytes);
            if (message.value("retires", false)) worker_.reset();
            if (message.contains("result")) return message["result"].get<Result>();
            if (message.contains("attempt")) job.history.push_back(message["attempt"]);
            if (message.contains("line")) listener.say(message["line"]);
        }
        return std::nullopt;
    }

    void count(const Ending& ending) {
        if (ending.death == Death::hang || ++crashes_[ending.kernel] == most_crashes) barred_.insert(ending.kernel);
    }

    const CheckArguments& arguments_;
    std::unique_ptr<WorkerProcess> worker_;
    /// The empty name stands for all that is no kernel.
    std::map<std::string, int> crashes_;
    std::set<std::string> barred_;
};

/// After a wild access a GPU fails every call, and only a new process can use it again.
bool is_device_lost() {
    const Activity activity(Stage::waiting);
    for (int tries = 0; tries < 2; ++tries) {
        try {
            synchronize();
            return false;
        } catch (const Error&) {
            continue;  // a fault that was merely pending is reported once
        }
    }
    return true;
}

void do_jobs(Runner& runner, Channel& channel) {
    const auto tell = [&](const char* kind, const Json& content) {
        const bool retires = is_device_lost();
        std::fflush(nullptr);
        channel.send(encode({{kind, content}, {"retires", retires}}));
        if (retires) std::_Exit(0);
    };
    const Listener listener{[&](const std::string& line) { channel.send(encode({{"line", line}})); },
                            [&](const Attempt& attempt) { tell("attempt", attempt); }};
    while (channel.wait(-1) == Channel::State::ready) {
        const Json job = Json::from_cbor(channel.take());
        if (job.is_null()) return;
        tell("result", runner.run(job, listener));
    }
}

}  // namespace

std::unique_ptr<Runner> run_in_workers(const CheckArguments& arguments) {
    return std::make_unique<Supervisor>(arguments);
}

void serve(const CheckArguments& arguments) {
    const std::unique_ptr<Channel> channel = join_supervisor();
    std::unique_ptr<Runner> runner;
    try {
        runner = run_here(arguments);
        channel->send(encode({{"subject", runner->describe()}}));
    } catch (const Error& error) {
        return channel->send(encode({{"error", error.what()}}));
    }
    do_jobs(*runner, *channel);
    watch().board->limit = arguments.timeout;
    watch().board->stage = Stage::exiting;
}

}  // namespace tenon::check
