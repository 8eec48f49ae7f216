// State as named tensors, and the rules for loading it.
#pragma once

#include <tenon/tensor.hpp>

#include <functional>
#include <map>

#pragma GCC visibility push(default)
namespace tenon {

/// Tensors by their dotted names, such as "hidden.weight".
using StateDict = std::map<std::string, Tensor>;

/// What loading tolerates. By default the names, shapes and dtypes must all agree.
struct LoadOptions {
    /// If false, names that only one side has are skipped.
    bool strict = true;
    /// Skips tensors of another shape, such as the head of a classifier for other classes.
    bool skip_misshapen = false;
    /// Converts tensors of another dtype to the model's.
    bool convert_dtypes = false;
    /// Gives the model's name for each stored one. An empty name drops the tensor.
    std::function<std::string(const std::string&)> rename = {};
};

/// The names that loading skipped.
struct LoadReport {
    /// Those that the model alone has, and those that only the stored state has.
    std::vector<std::string> missing;
    std::vector<std::string> unexpected;
    std::vector<std::string> misshapen;
};

/// Copies each of `sources`, from any device, into the target of its name. Of tied targets, which are one view of the
/// same memory, one name is enough. An error lists everything that is wrong, and then nothing has changed.
LoadReport copy_state(const StateDict& sources, const StateDict& targets, const LoadOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
