// Tells a program whose problems recur from one whose sizes keep changing, which autotuning could not repay.
#pragma once

namespace tenon::internal {

/// A problem that could be timed has come for the first time.
void note_new_problem();

/// Counts the use of such a problem, and says whether new ones have stayed away for twice as long as they kept coming.
bool have_problems_settled();

}  // namespace tenon::internal
