// `tenon check`: differential tests of the selected backend on samples and on models, and the replay of case files.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace tenon::check {

struct CheckArguments {
    /// The ops to sample; all if empty.
    std::vector<std::string> ops;
    /// Case files, ONNX's test folders, or folders of either, to replay instead of sampling. Or else ONNX models.
    std::vector<std::string> files;
    /// The file of those models' inputs.
    std::string inputs;
    /// Leaves out those models' gradients.
    bool forward_only = false;
    /// Trains these workloads instead of sampling; all if the list is empty.
    std::optional<std::vector<std::string>> models;
    /// A backend to compare with, in place of the reference.
    std::string against;
    std::uint64_t seed = 0;
    /// Samples for each op. The ops that lead to a whole family of kernels get 3 or 10 times as many.
    int samples = 12;
    /// "I/N" runs the Ith of N equal parts, counting from 1.
    std::string shard = "1/1";
    /// Lets kernels use TF32, and widens the tolerances to match.
    bool tf32 = false;
    /// Leaves out the guard bytes, so that a sanitizer sees where each tensor ends.
    bool no_guards = false;
    /// Names each sample before it runs.
    bool verbose = false;
    /// Only prints the names of the ops.
    bool list = false;
    /// Files for the results.
    std::string json;
    std::string junit;
    std::string html;
    /// The command line of a process that calls `serve` with these arguments. If it is empty, all runs in this one.
    std::vector<std::string> worker;
    /// The seconds after which a worker's kernel counts as hung; 0 for never.
    double timeout = 60;
};

/// Prints a report that ends with "N passed, N failed", and returns the exit status. Throws if the arguments are wrong.
int run_command(const CheckArguments& arguments);
int run_command(const CheckArguments& arguments, std::ostream& report);

/// The life of a worker: it does the jobs that the process which started it sends.
void serve(const CheckArguments& arguments);

}  // namespace tenon::check
