// Training in several processes, started with mpirun or srun. docs/distributed.md is the guide.
//
//     distributed::init();
//     Mlp model;
//     distributed::DataParallel parallel(model);  // backward() now averages the gradients
//     data::Loader loader(dataset, {.batch_size = 64, .shuffle = true, .shard = true});
#pragma once

#include <tenon/nn/module.hpp>

namespace tenon::internal {
struct Replica;
}  // namespace tenon::internal

#pragma GCC visibility push(default)
namespace tenon::distributed {

/// Joins the launcher's other processes, and takes this one's GPU or its share of the host's cores. Call it before any
/// tensor is made. Without a launcher the world is this process alone, and MPI is never loaded.
void init();

/// This process's number, from 0, and how many there are. Like all that follows, these call `init` if need be.
int rank();
int world_size();

/// Its number among those on this host.
int local_rank();

/// How `all_reduce` combines. The dtypes of a sum and a mean are those of `sum` and of a division.
enum class ReduceOp { sum, mean, min, max };

// Collectives. All ranks must make the same calls in the same order, with tensors of one shape and dtype, or they all
// get an error. The results are new tensors without a history. They may be called inside a compiled function.

/// Combines the ranks' tensors element by element. Every rank gets the same bits.
Tensor all_reduce(const Tensor& input, ReduceOp reduction = ReduceOp::sum);

/// The tensor of rank `root`.
Tensor broadcast(const Tensor& input, int root = 0);

/// The ranks' tensors, stacked along a new first axis.
Tensor all_gather(const Tensor& input);

/// Waits for all ranks, and for the work that they have queued on their current devices.
void barrier();

/// Options of DataParallel.
struct DataParallelOptions {
    /// Gradients are sent in groups of up to this size, each as soon as backward has finished it.
    std::size_t bucket_bytes = std::size_t{25} << 20;
    /// Whether buffers that change, such as batch norm's statistics, take rank 0's values after each backward pass.
    bool broadcast_buffers = true;
    /// Gives a gradient of zeros even to a parameter that no rank has used.
    bool zero_unused_gradients = false;
};

/// While it lives, `backward()` leaves the mean of all ranks' gradients in a model's parameters. The model is called,
/// clipped, stepped and saved as it is in one process.
class [[nodiscard]] DataParallel {
public:
    /// Copies rank 0's parameters and buffers to all ranks. If their models differ, all throw and name the parameter.
    explicit DataParallel(nn::Module& model, const DataParallelOptions& options = {});

    /// The result of `no_sync`.
    class [[nodiscard]] NoSync {
    public:
        ~NoSync() { *averages_ = previous_; }
        NoSync(const NoSync&) = delete;
        NoSync& operator=(const NoSync&) = delete;

    private:
        friend class DataParallel;
        NoSync(std::shared_ptr<bool> averages, bool enabled);

        std::shared_ptr<bool> averages_;
        bool previous_;
    };

    /// While the result lives, gradients add up on each rank alone. The next backward pass after that averages their
    /// sums. With `enabled` false it changes nothing, which suits the last pass of a loop.
    NoSync no_sync(bool enabled = true) const;

private:
    std::shared_ptr<internal::Replica> replica_;
};

}  // namespace tenon::distributed
#pragma GCC visibility pop
