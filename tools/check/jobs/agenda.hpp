// Which jobs the arguments of `tenon check` ask for.
#pragma once

#include "job.hpp"

namespace tenon::check {

class Agenda {
public:
    /// Throws if the arguments are wrong.
    explicit Agenda(const CheckArguments& arguments);

    /// Shows `visit` the jobs of this shard, or those of all the others, for as long as it returns true.
    void for_each(bool of_this_shard, const std::function<bool(Job)>& visit) const;

    /// Whether the jobs are there to exercise the plugin under test, which stored cases need not be.
    bool must_reach_plugin() const;

private:
    /// Jobs that differ only in their numbers.
    struct Series {
        Job::Kind kind;
        std::string subject;
        int count = 1;
    };

    void add_samples(const CheckArguments& arguments);
    void add_workloads(const std::vector<std::string>& names);
    void add_files(const CheckArguments& arguments);

    std::vector<Series> series_;
    std::uint64_t shard_ = 0;
    std::uint64_t shard_count_ = 0;
};

}  // namespace tenon::check
