#include "world.hpp"

#include <tenon/core/backend.hpp>
#include <tenon/core/settings.hpp>
#include <tenon/distributed.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <set>

#include "array/recorder.hpp"
#include "backends/backend.hpp"
#include "backends/registry.hpp"
#include "collective_ops.hpp"
#include "dispatch/collectives.hpp"
#include "process/cpu_share.hpp"
#include "process/environment.hpp"

namespace tenon::internal {
namespace {

std::atomic<int> joined_rank = 0;

/// Open MPI's mpirun and `srun --mpi=pmix` set one of the first two, and MPICH's and `--mpi=pmi2` the last.
bool has_launcher() {
    return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
                               [](const char* name) { return !environment(name).empty(); });
}

/// Under a launcher that MPI cannot talk to, each process would train alone and write the same checkpoint.
void require_all_tasks(const World& joined) {
    for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
        const int started = leading_number(name);
        if (started == 0) continue;
        if (started == 1 || joined.size > 1) return;
        fail(name, " is ", started, ", but this process cannot reach the others. Start it with `srun --mpi=pmix`, or ",
             "with the mpirun of the MPI that Tenon was built with");
    }
}

template <class Elements>
Array borrow(Elements& elements) {
    using Element = typename Elements::value_type;
    const std::size_t bytes = elements.size() * sizeof(Element);
    return {std::make_shared<Storage>(Device::cpu(), elements.data(), bytes, nullptr),
            Layout::contiguous(sizeof(Element) == 1 ? DType::u8 : DType::i64, elements.size())};
}

template <class Elements>
Elements run_in_place(const Op& op, Elements elements, const Attributes& attributes) {
    start_recorded_collectives();
    const Recorder::Pause for_real;
    if (elements.empty()) return elements;
    const Array array = borrow(elements);
    apply(op, {array}, attributes, {array});
    return elements;
}

World join_launched_world() {
    const Recorder::Pause for_real;
    const BackendScope host("cpu");  // or every rank would open the first GPU, before it knows its own
    if (!has_kernel(join_world_op, Device::cpu())) {
        fail("this program was started by a launcher, but no plugin provides MPI. ",
             Registry::instance().explain_absence("cpu_mpi"));
    }
    std::vector<std::int64_t> place(4);
    apply(join_world_op, {}, {}, {borrow(place)});
    const auto at = [&](std::size_t index) { return static_cast<int>(place[index]); };
    return {.is_launched = true, .rank = at(0), .size = at(1), .local_rank = at(2), .local_size = at(3)};
}

/// For a launcher whose variables do not tell.
void share_cores(int ranks_on_host) {
    if (!environment("TENON_NUM_THREADS").empty() || leading_number("OMP_NUM_THREADS") > 0) return;
    if (ranks_on_host > 1) set_num_threads(std::min(share_of_cpus(ranks_on_host), num_threads()));
}

World join() {
    const World joined = has_launcher() ? join_launched_world() : World();
    require_all_tasks(joined);
    set_default_device_index(joined.local_rank);
    share_cores(joined.local_size);
    joined_rank = joined.rank;
    return joined;
}

void connect_ranks(Device device) {
    const bool is_direct = has_kernel(connect_op, device);
    meet(text_of("the first collective on ", device.kind(), is_direct ? "" : ", without a plugin for it"));
    if (!is_direct) return;  // its collectives will run on the host

    const Array anywhere = Array::empty(Layout::contiguous(DType::u8, {}), device);
    const Array own = transfer(apply(communicator_id_op, {anywhere})[0], Device::cpu());
    const auto* words = static_cast<const std::int64_t*>(own.own_address());
    const Shape id = from_first_rank({words, words + own.numel()}, "sharing a communicator's id");
    apply(connect_op, {anywhere}, {{"id", id}, {"rank", world().rank}, {"world_size", world().size}});
}

}  // namespace

const World& world() {
    static const World joined = named("distributed::init", join);
    return joined;
}

int rank_if_joined() {
    return joined_rank;
}

void meet(const std::string& call) {
    start_recorded_collectives();
    const Recorder::Pause for_real;
    apply(barrier_op, {order_token(Device::cpu())}, {{"call", call.c_str()}});
}

std::vector<std::int64_t> combine(std::vector<std::int64_t> numbers, const char* reduction, const std::string& call) {
    return run_in_place(all_reduce_op, std::move(numbers), {{"reduction", reduction}, {"call", call.c_str()}});
}

std::vector<std::int64_t> from_first_rank(std::vector<std::int64_t> numbers, const std::string& call) {
    return run_in_place(broadcast_op, std::move(numbers), {{"root", 0}, {"call", call.c_str()}});
}

std::string text_from(int root, std::string text, const std::string& call) {
    text.resize(combine({world().rank == root ? std::ssize(text) : 0}, "max", call)[0]);
    return run_in_place(broadcast_op, std::move(text), {{"root", root}, {"call", call.c_str()}});
}

void connect(Device device) {
    static auto* const mutex = new std::mutex;
    static auto* const connected = new std::set<const DeviceState*>;
    const std::lock_guard lock(*mutex);
    if (device.is_cpu() || connected->contains(&device.state())) return;
    start_recorded_collectives();
    const Recorder::Pause for_real;
    connect_ranks(device);
    connected->insert(&device.state());
}

}  // namespace tenon::internal

namespace tenon::distributed {

void init() {
    internal::world();
}

int rank() {
    return internal::world().rank;
}

int world_size() {
    return internal::world().size;
}

int local_rank() {
    return internal::world().local_rank;
}

}  // namespace tenon::distributed
