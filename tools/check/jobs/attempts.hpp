// A job's uses of the backend, which are counted off against its history.
#pragma once

#include "../trial.hpp"

namespace tenon::check {

class Attempts {
public:
    Attempts(const Job& job, const CheckArguments& arguments, const Listener& listener);

    const Job& job() const { return job_; }
    const CheckArguments& arguments() const { return arguments_; }

    /// Starts the next attempt. Gives what an earlier worker has seen of it, if one has.
    const Attempt* begin();
    /// Ends an attempt that no earlier worker has seen.
    void end(const Attempt& attempt);

    /// One attempt at `call`.
    Trial try_call(Case call, const Sampler& sampler);

    /// Puts a failure into `result`. If the job keeps a file, the call is shrunk and written under `file_name`.
    void record_failure(Trial failure, const Sampler& sampler, const std::string& file_name, Result& result);

private:
    const Job& job_;
    const CheckArguments& arguments_;
    const Listener& listener_;
    std::size_t begun_ = 0;
    int hangs_ = 0;
    /// A job whose first attempt does not fail is over, and needs none.
    bool has_history_ = !job_.history.empty();
};

/// "relu(input=f32[2, 3])".
std::string describe(const Case& call);

/// The dtype of a call's first floating tensor, or else of its first tensor or result.
std::string main_dtype(const Case& call);

/// Adds the values that `call` expects to those that `result` has compared.
void count_values(const Case& call, Result& result);

}  // namespace tenon::check
