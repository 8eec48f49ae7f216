// Running one case, on the selected backend or on the oracle.
#pragma once

#include <set>

#include "table.hpp"

namespace tenon::check {

/// Sets a process-wide switch while it lives.
template <bool (*Get)(), void (*Set)(bool)>
class SwitchScope {
public:
    explicit SwitchScope(bool enabled) { Set(enabled); }
    ~SwitchScope() { Set(previous_); }
    SwitchScope(const SwitchScope&) = delete;
    SwitchScope& operator=(const SwitchScope&) = delete;

private:
    bool previous_ = Get();
};

/// What a case gave.
struct Outcome {
    /// Its outputs, gradients and updated arguments, by their labels in a case file. Only the oracle gives bounds.
    std::vector<differential::Expectation> results;
    /// What the op threw, if it did.
    std::optional<std::string> error;
    /// A kernel's stray write, which no case can expect.
    std::optional<std::string> fault;
    /// The kernels that ran, as `differential::describe` names them.
    std::set<std::string> kernels;
    /// Whether one of them was not cpu_reference's.
    bool left_the_reference = false;
};

/// The kernel of the op "graph" stands for a plugin's compiler of whole graphs, which sees nothing of eager code.
inline constexpr std::string_view graph_op = "graph";
bool has_graph_compiler();

enum class Way { eager, compiled };

/// How ops reach the current backend's plugins: eagerly, under compile(), or both in that order.
std::vector<Way> ways_to_backend();

/// Runs `call` on the current backend, in guarded memory. If it differentiates but has no output gradients, they are
/// drawn from `sampler` and added to it, or are ones if that is null. Throws BadCase.
Outcome run_on_backend(Case& call, Sampler* sampler = nullptr, Way way = Way::eager);

/// The same on the oracle.
Outcome run_on_oracle(Case& call, Sampler* sampler = nullptr);

/// Says how `outcome` fails what `call` expects, if it does.
std::optional<std::string> find_failure(const Case& call, const Outcome& outcome);

/// What an error counts as where none is allowed.
inline constexpr double largest_share = 1e9;

/// The largest error of `outcome`, divided by what `call` allows in that element.
double share_of_tolerance(const Case& call, const Outcome& outcome);

}  // namespace tenon::check
