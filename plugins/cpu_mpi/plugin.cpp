// cpu_mpi: collectives on host memory, and the ranks' places in their job.
#include <tenon/plugin/on_demand.h>
#include <tenon/plugin/element.hpp>
#include <tenon/plugin/plugin.hpp>

#include <algorithm>

#include "job.hpp"

TENON_ON_DEMAND("join_world,all_reduce,broadcast,all_gather,barrier");

namespace tenon::mpi {
namespace {

using namespace plugin;

template <class Visit>
void for_each_piece(std::int64_t count, std::size_t element_bytes, Visit&& visit) {
    const auto most = static_cast<std::int64_t>(piece_bytes / element_bytes);
    for (std::int64_t first = 0; first < count; first += most)
        visit(first, static_cast<int>(std::min(most, count - first)));
}

class JoinWorld : public Plan {
public:
    explicit JoinWorld(const Problem& /*problem*/) {}

    void run(const Launch& launch) const override {
        const Job& job = Job::instance();
        std::ranges::copy(std::initializer_list<int>{job.rank, job.size, job.local_rank, job.local_size},
                          launch.output<std::int64_t>(0));
    }
};

/// By itself it is the barrier.
class Collective : public Plan {
public:
    explicit Collective(const Problem& problem)
        : dtype_(problem.input(0).dtype), count_(problem.input(0).numel()), call_(problem.text("call")) {}

    void run(const Launch& launch) const final {
        Job& job = Job::instance();
        const auto turn = job.begin(call_);
        exchange(job, launch);
    }

protected:
    virtual void exchange(const Job& /*job*/, const Launch& /*launch*/) const {}

    std::int64_t bytes() const { return count_ * static_cast<std::int64_t>(size_of(dtype_)); }

    DType dtype_;
    std::int64_t count_;

private:
    std::string call_;
};

class AllReduce : public Collective {
public:
    explicit AllReduce(const Problem& problem) : Collective(problem) {
        const std::string_view reduction = problem.text("reduction");
        operation_ = reduction == "sum" ? MPI_SUM : reduction == "min" ? MPI_MIN : MPI_MAX;
    }

    std::size_t workspace_size() const override { return is_16_bit() ? piece_bytes : 0; }

private:
    /// MPI has no such types, so these travel as f32.
    bool is_16_bit() const { return dtype_ == DType::bf16 || dtype_ == DType::f16; }

    MPI_Datatype element_type() const {
        switch (dtype_) {
            case DType::f64: return MPI_DOUBLE;
            case DType::i64: return MPI_INT64_T;
            case DType::i32: return MPI_INT32_T;
            case DType::u8:
            case DType::boolean: return MPI_UINT8_T;
            default: return MPI_FLOAT;
        }
    }

    void reduce(const Job& job, std::byte* data, int count) const {
        constexpr int fewest_shared = 4096;  // below that, its three barriers cost more than it saves
        if (job.shared_reduction && count >= fewest_shared)
            return job.shared_reduction->run(data, count, element_type(), operation_);
        check(MPI_Allreduce(MPI_IN_PLACE, data, count, element_type(), operation_, job.ranks), "MPI_Allreduce");
    }

    template <class Half>
    void exchange_widened(const Job& job, const Launch& launch) const {
        auto* wide = launch.workspace<float>();
        for_each_piece(count_, sizeof(float), [&](std::int64_t first, int count) {
            const Half* source = launch.input<Half>(0) + first;
            std::transform(source, source + count, wide, convert<float, Half>);
            reduce(job, launch.workspace(), count);
            std::transform(wide, wide + count, launch.output<Half>(0) + first, convert<Half, float>);
        });
    }

    void exchange(const Job& job, const Launch& launch) const override {
        if (dtype_ == DType::bf16) return exchange_widened<BFloat16>(job, launch);
        if (dtype_ == DType::f16) return exchange_widened<Float16>(job, launch);
        const std::size_t size = size_of(dtype_);
        for_each_piece(count_, size, [&](std::int64_t first, int count) {
            std::byte* piece = launch.output(0) + first * size;
            if (launch.input(0) != launch.output(0)) std::copy_n(launch.input(0) + first * size, count * size, piece);
            reduce(job, piece, count);
        });
    }

    MPI_Op operation_;
};

/// Gives `target` on all ranks the bytes that `source` has on `root`.
void spread(const Job& job, int root, const std::byte* source, std::byte* target, std::int64_t bytes) {
    if (job.rank == root && source != target) std::copy_n(source, bytes, target);
    for_each_piece(bytes, 1, [&](std::int64_t first, int count) {
        check(MPI_Bcast(target + first, count, MPI_BYTE, root, job.ranks), "MPI_Bcast");
    });
}

class Broadcast : public Collective {
public:
    explicit Broadcast(const Problem& problem)
        : Collective(problem), root_(static_cast<int>(problem.integer("root"))) {}

private:
    void exchange(const Job& job, const Launch& launch) const override {
        spread(job, root_, launch.input(0), launch.output(0), bytes());
    }

    int root_;
};

class AllGather : public Collective {
public:
    using Collective::Collective;

private:
    void exchange(const Job& job, const Launch& launch) const override {
        if (bytes() > piece_bytes) {
            for (int root = 0; root < job.size; ++root)
                spread(job, root, launch.input(0), launch.output(0) + root * bytes(), bytes());
            return;
        }
        const auto count = static_cast<int>(bytes());
        check(MPI_Allgather(launch.input(0), count, MPI_BYTE, launch.output(0), count, MPI_BYTE, job.ranks),
              "MPI_Allgather");
    }
};

template <class ConcretePlan>
Kernel kernel(const char* op) {
    return {.op = op, .priority = 100, .blocking = true, .prepare = prepare_as<ConcretePlan>};
}

}  // namespace
}  // namespace tenon::mpi

TENON_PLUGIN("cpu_mpi", TENON_VERSION, plugin) {
    using namespace tenon::mpi;
    plugin.add(kernel<JoinWorld>("join_world"));
    plugin.add(kernel<AllReduce>("all_reduce"));
    plugin.add(kernel<Broadcast>("broadcast"));
    plugin.add(kernel<AllGather>("all_gather"));
    plugin.add(kernel<Collective>("barrier"));
}
