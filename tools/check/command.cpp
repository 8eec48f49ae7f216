#include "command.hpp"

#include <chrono>
#include <iostream>

#include "../printable.hpp"
#include "jobs/agenda.hpp"
#include "jobs/workers.hpp"
#include "report/findings.hpp"
#include "table.hpp"

namespace tenon::check {
namespace {

/// A broken kernel fails hundreds of samples, and shrinking each would only take time.
constexpr int most_files_per_op = 2;

bool reaches(const Result& result, const Subject& subject) {
    if (subject.tested.empty()) return result.verdict != Verdict::skipped;
    return std::ranges::find(result.kernels, subject.tested, plugin_of) != result.kernels.end();
}

class Run {
public:
    Run(const CheckArguments& arguments, std::ostream& report)
        : arguments_(arguments), report_(report), findings_(arguments) {}

    int go() {
        try {
            agenda_.emplace(arguments_);
            runner_ = arguments_.worker.empty() ? run_here(arguments_) : run_in_workers(arguments_);
            findings_.subject = runner_->describe();
            do_jobs();
        } catch (const Error& error) {
            // A CI must not be left with the reports of an earlier run.
            findings_.add({"run", "the run", Verdict::failed, error.what()});
            findings_.write_files();
            throw;
        }
        if (arguments_.files.empty()) summarise();
        findings_.write_files();
        say(findings_.tally());
        return findings_.failed > 0 ? 1 : 0;
    }

private:
    void say(const std::string& line) { report_ << tools::printable(line) << std::endl; }

    void do_jobs() {
        if (arguments_.files.empty()) say(findings_.title());
        agenda_->for_each(true, [&](Job job) { return do_job(std::move(job)), true; });
        if (agenda_->must_reach_plugin() && !is_reached_ && findings_.failed == 0) require_reach();
        if (const std::string trouble = runner_->finish(); !trouble.empty())
            add({"run", "the run", Verdict::failed, trouble});
    }

    void do_job(Job job) {
        const auto start = std::chrono::steady_clock::now();
        job.keeps_file = failures_[job.subject] < most_files_per_op;
        Result result = runner_->run(job, {[&](const std::string& line) { say(line); }});
        result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
        is_reached_ |= reaches(result, findings_.subject);
        if (result.verdict == Verdict::failed) ++failures_[job.subject];
        if (result.verdict == Verdict::skipped && !result.reason.empty()) {
            if (job.kind == Job::Kind::sample) ++unrun_[result.reason];
            if (job.kind != Job::Kind::sample) say(text_of("skipped ", result.name, ": ", result.reason));
            is_reached_ = true;  // a refusal has said what it is
        }
        add(std::move(result));
    }

    /// A shard may miss the plugin by chance, so it fails only if all the others would miss it too.
    void require_reach() {
        agenda_->for_each(false, [&](const Job& job) {
            is_reached_ = reaches(runner_->run(job, {[](const std::string&) {}}), findings_.subject);
            return !is_reached_;
        });
        if (is_reached_) return;
        const Subject& subject = findings_.subject;
        add({"run", "the run", Verdict::failed,
             text_of("no sample reached ", subject.tested.empty() ? subject.plugins : subject.tested,
                     ", so nothing of it was tested; TENON_LOG=debug shows which kernel takes each op")});
    }

    void add(Result result) {
        if (result.verdict == Verdict::failed) {
            say(text_of("FAILED ", result.name, ": ", result.reason));
            for (const std::string& line : details_of(result)) say("  " + line);
        }
        findings_.add(std::move(result));
    }

    void summarise() {
        for (const auto& [reason, count] : unrun_) say(text_of("Skipped ", count, " samples: ", reason));
        say(text_of("Kernels, with the number of ", arguments_.models ? "models" : "samples", " that ran each:"));
        for (const auto& [kernel, count] : findings_.uses) say(text_of("  ", kernel, ": ", count));
        say(text_of("Kernels that no ", arguments_.models ? "model" : "sample",
                    " reached: ", joined(findings_.unreached())));
        say(text_of("Compared ", findings_.compared, " values; ", findings_.undefined, " more had no defined answer"));
    }

    const CheckArguments& arguments_;
    std::ostream& report_;
    Findings findings_;
    std::optional<Agenda> agenda_;
    std::unique_ptr<Runner> runner_;
    bool is_reached_ = false;
    std::map<std::string, int> failures_;
    std::map<std::string, int> unrun_;
};

}  // namespace

int run_command(const CheckArguments& arguments, std::ostream& report) {
    if (!arguments.list) return Run(arguments, report).go();
    for (const Row& row : table()) report << row.name << "\n";
    return 0;
}

int run_command(const CheckArguments& arguments) {
    return run_command(arguments, std::cout);
}

}  // namespace tenon::check
