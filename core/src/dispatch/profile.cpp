// The file is in the Trace Event format's array form, which viewers open even if a crash has left it unfinished.
#include "profile.hpp"

#include <tenon/core/error.hpp>
#include <tenon/core/settings.hpp>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "backends/device_state.hpp"
#include "execute.hpp"
#include "process/environment.hpp"
#include "process/log.hpp"

namespace tenon {
namespace internal {
namespace {

/// A device's times are read when this many have gathered, which makes the host wait for it.
constexpr std::size_t most_pending = 4096;

double microseconds_now() {
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::string json_string(std::string_view text) {
    std::string json = "\"";
    for (const char letter : text) {
        if (letter == '"' || letter == '\\') json += '\\';
        json += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
    return json + "\"";
}

/// A point in a device's stream, noted when it is made.
class Event {
public:
    explicit Event(const DeviceState& device) : device_(device) {
        check_status(device.table().create_event(device.handle(), &handle_), device.name());
        check_status(device.table().record_event(device.handle(), device.stream(), handle_), device.name());
    }

    ~Event() { device_.table().destroy_event(device_.handle(), handle_); }
    Event(const Event&) = delete;
    Event& operator=(const Event&) = delete;

    /// Waits for this event.
    double microseconds_since(const Event& earlier) const {
        double seconds = 0;
        check_status(device_.table().elapsed_seconds(device_.handle(), earlier.handle_, handle_, &seconds),
                     device_.name());
        return seconds * 1e6;
    }

private:
    const DeviceState& device_;
    void* handle_ = nullptr;
};

/// The kernels of one device that has a clock, until their times are read.
struct Timeline {
    struct Span {
        std::string fields;
        std::unique_ptr<Event> start;
        std::unique_ptr<Event> stop;
    };

    int track = 0;
    std::vector<Span> spans;
    /// An event that the device reached at the host's time `origin_time`.
    std::unique_ptr<Event> origin;
    double origin_time = 0;
};

class Trace {
public:
    explicit Trace(const std::string& path) : file_(std::fopen(path.c_str(), "w"), std::fclose), path_(path) {
        if (!file_) fail("cannot write the profile ", path, ": ", std::strerror(errno));
        std::fputs(R"([{"name": "process_name", "ph": "M", "pid": 1, "args": {"name": "tenon"}})", file_.get());
    }

    /// Host times go on the calling thread's track.
    void add_host_span(const std::string& fields, double start, double stop) {
        static std::atomic<int> thread_count = 0;
        thread_local const int thread = thread_count++;
        write_span(track(text_of("host thread ", thread)), fields, start, stop - start);
    }

    /// Notes the start of a kernel in the device's stream.
    Timeline::Span& open_device_span(const DeviceState& device, std::string fields) {
        Timeline& timeline = timelines_[&device];
        if (timeline.spans.size() >= most_pending) drain(timeline);
        if (timeline.spans.empty()) {
            timeline.track = track(device.name());
            timeline.origin = std::make_unique<Event>(device);
            timeline.origin->microseconds_since(*timeline.origin);
            timeline.origin_time = microseconds_now();
        }
        return timeline.spans.emplace_back(Timeline::Span{std::move(fields), std::make_unique<Event>(device), nullptr});
    }

    void finish() {
        for (auto& [device, timeline] : timelines_) {
            device->activate();
            drain(timeline);
        }
        std::fputs("\n]\n", file_.get());
        if (std::fflush(file_.get()) != 0 || std::ferror(file_.get()) != 0)
            fail("cannot write all of the profile ", path_);
    }

private:
    int track(const std::string& name) {
        const auto [entry, is_new] = tracks_.emplace(name, tracks_.size() + 1);
        if (is_new) {
            std::fprintf(file_.get(),
                         ",\n"
                         R"({"name": "thread_name", "ph": "M", "pid": 1, "tid": %d, "args": {"name": %s}})",
                         entry->second, json_string(name).c_str());
        }
        return entry->second;
    }

    /// Times are written as integers and thousandths, which no locale changes.
    void write_span(int track, const std::string& fields, double start, double duration) {
        const long long from = std::max(0LL, std::llround((start - start_time_) * 1e3));
        const long long length = std::max(0LL, std::llround(duration * 1e3));
        std::fprintf(file_.get(),
                     ",\n"
                     R"({"ph": "X", "pid": 1, "tid": %d, "ts": %lld.%03lld, "dur": %lld.%03lld, %s})",
                     track, from / 1000, from % 1000, length / 1000, length % 1000, fields.c_str());
    }

    void drain(Timeline& timeline) {
        for (const auto& [fields, start, stop] : std::exchange(timeline.spans, {})) {
            if (!stop) continue;
            write_span(timeline.track, fields, timeline.origin_time + start->microseconds_since(*timeline.origin),
                       stop->microseconds_since(*start));
        }
    }

    std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
    std::string path_;
    double start_time_ = microseconds_now();
    std::map<std::string, int> tracks_;
    std::map<const DeviceState*, Timeline> timelines_;
};

struct Profiler {
    std::mutex mutex;
    /// The file to open at the next kernel, where a failure can be reported.
    std::string requested{environment("TENON_PROFILE")};
    std::atomic<bool> is_on = !requested.empty();
    std::unique_ptr<Trace> trace;
    std::vector<const DeviceState*> devices;
};

Profiler& profiler() {
    static auto* const instance = new Profiler;
    return *instance;
}

void finish_at_exit() {
    try {
        set_profile_file("");
    } catch (const Error& error) {
        log(TENON_LOG_ERROR, error.what());
    }
}

bool has_clock(const DeviceState& device) {
    const tenon_device_kind& table = device.table();
    return !device.is_cpu() && table.create_event && table.destroy_event && table.record_event && table.elapsed_seconds;
}

}  // namespace

bool is_profiling() {
    return profiler().is_on.load(std::memory_order_relaxed);
}

void profile_kernel(const Op& op, const Call& call, const Prepared& kernel, Device device,
                    const std::function<void()>& launch) {
    const std::string fields =
        text_of(R"("name": )", json_string(title_of(op, call.attributes)), R"(, "args": {"kernel": )",
                json_string(kernel.kernel().name()), R"(, "inputs": )", json_string(describe(call.inputs)),
                R"(, "outputs": )", json_string(describe(call.outputs)), "}");
    kernel.load();
    const DeviceState& state = device.state();
    Profiler& self = profiler();
    std::unique_lock lock(self.mutex);
    if (!self.requested.empty()) {
        self.is_on = false;
        self.trace = named("TENON_PROFILE", [&] { return std::make_unique<Trace>(std::exchange(self.requested, {})); });
        self.is_on = true;
    }
    if (std::ranges::find(self.devices, &state) == self.devices.end()) {
        // Once for each device, so that this runs before its driver's own handler.
        self.devices.push_back(&state);
        std::atexit(finish_at_exit);
    }

    // On a device the lock stays, so that no other thread's kernel comes between the two events.
    Timeline::Span* span = self.trace && has_clock(state) ? &self.trace->open_device_span(state, fields) : nullptr;
    if (span == nullptr) lock.unlock();
    const double start = microseconds_now();
    launch();
    const double stop = microseconds_now();
    if (span != nullptr) span->stop = std::make_unique<Event>(state);
    if (span == nullptr) lock.lock();
    if (self.trace) self.trace->add_host_span(fields, start, stop);
}

}  // namespace internal

void set_profile_file(const std::string& path) {
    internal::Profiler& self = internal::profiler();
    const std::lock_guard lock(self.mutex);
    self.is_on = false;
    self.requested.clear();
    if (const auto earlier = std::move(self.trace)) earlier->finish();
    if (!path.empty()) self.trace = std::make_unique<internal::Trace>(path);
    self.is_on = !path.empty();
}

}  // namespace tenon
