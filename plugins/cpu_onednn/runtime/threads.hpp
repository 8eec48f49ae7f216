// How work is shared among the threads of the one OpenMP pool that oneDNN uses too.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace tenon::onednn {

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) {
    return (count + size - 1) / size;
}

constexpr std::int64_t round_up(std::int64_t count, std::int64_t multiple) {
    return divide_up(count, multiple) * multiple;
}

/// Room for `floats` in an odd number of cache lines, so that arrays this far apart fall into different sets.
constexpr std::int64_t in_odd_lines(std::int64_t floats) {
    return round_up(floats, 32) + 16;
}

/// The half-open interval [begin, end).
struct Range {
    std::int64_t begin = 0;
    std::int64_t end = 0;

    std::int64_t size() const { return end - begin; }
    Range shifted(std::int64_t offset) const { return {begin + offset, end + offset}; }
};

/// Part `part` of [0, count) cut into `parts` nearly equal ones, at multiples of `multiple`. It may be empty.
constexpr Range share(std::int64_t count, std::int64_t part, std::int64_t parts, std::int64_t multiple = 1) {
    if (parts == 1) return {0, count};
    const std::int64_t units = divide_up(count, multiple);
    return {std::min(count, units * part / parts * multiple), std::min(count, units * (part + 1) / parts * multiple)};
}

/// The threads for a job that takes one thread about as long as moving `bytes` through its cache. The answer is one or
/// all, because libgomp ends the threads that a smaller team leaves out, and has to start them again.
constexpr int threads_for(double bytes, int available) {
    constexpr double bytes_per_barrier_level = 128 << 10;
    return bytes >= bytes_per_barrier_level * std::bit_width(static_cast<unsigned>(available)) ? available : 1;
}

void run_in_parallel(int parts, void (*call)(const void* body, int part), const void* body);

/// Calls `body(part)` for each part in [0, parts), on a thread each if OpenMP grants that many, so results depend on
/// `parts` alone. The exception of the lowest part that throws is rethrown. One part does not involve OpenMP.
template <class Body>
void parallel(int parts, const Body& body) {
    if (parts == 1) return body(0);
    run_in_parallel(parts, [](const void* erased, int part) { (*static_cast<const Body*>(erased))(part); }, &body);
}

/// Whether OpenMP would start a team of `count` here. It would not inside the program's own parallel region.
bool can_start_team(int count);

/// Sets the number of threads that oneDNN and OpenBLAS use when this thread calls them, and restores the program's own.
class LibraryThreads {
public:
    explicit LibraryThreads(int count);
    ~LibraryThreads();
    LibraryThreads(const LibraryThreads&) = delete;
    LibraryThreads& operator=(const LibraryThreads&) = delete;

private:
    int previous_count_;
    int was_dynamic_;
};

}  // namespace tenon::onednn
