// Averaging gradients during backward. First the hosts agree on which parameters any rank will reach. Those are cut
// into buckets, last parameter first, and on a GPU each bucket is sent when it and all before it are complete, so that
// all ranks send in one order.
#include <mutex>
#include <unordered_map>

#include "autograd/leaf_listener.hpp"
#include "bucket.hpp"
#include "collective_ops.hpp"
#include "dispatch/collectives.hpp"
#include "replica.hpp"
#include "world.hpp"

namespace tenon::internal {
namespace {

using Leaves = LeafListener::Leaves;

/// For each parameter of a replica and then each buffer, how many ranks need it sent.
using Votes = std::vector<std::int64_t>;

Votes own_votes(const Replica& replica, const Leaves& leaves) {
    const bool sends_all = replica.options.zero_unused_gradients;
    Votes votes;
    for (const auto& [name, parameter] : replica.parameters) {
        // A gradient from an earlier pass may never have been averaged.
        const bool is_used = leaves.contains(parameter.internal_state().get()) || parameter.grad().defined();
        votes.push_back(parameter.requires_grad() && (is_used || sends_all) ? 1 : 0);
    }
    for (std::size_t at = 0; at < replica.buffers.size(); ++at) {
        const bool has_changed = replica.buffers[at].second.array().storage()->version() != replica.buffer_versions[at];
        votes.push_back(replica.options.broadcast_buffers && (has_changed || sends_all) ? 1 : 0);
    }
    return votes;
}

Votes count_votes(const Votes& own) {
    return named("backward", [&] {
        return combine(own, "sum", text_of("backward() through a DataParallel of ", own.size(), " tensors"));
    });
}

class Averaging final : public LeafListener {
public:
    void add(const std::shared_ptr<Replica>& replica, const Leaves& leaves) {
        const Votes votes = count_votes(own_votes(*replica, leaves));
        const std::size_t parameter_count = replica->parameters.size();
        Tensors parameters;
        for (std::size_t at = parameter_count; at-- > 0;) {
            const Tensor& parameter = replica->parameters[at].second;
            // Two models may share a parameter.
            if (votes[at] > 0 && !transfer_of_.contains(parameter.internal_state().get()))
                parameters.push_back(parameter);
        }
        for (Bucket& bucket : Bucket::split(parameters, replica->options.bucket_bytes)) {
            Transfer& transfer = transfers_.emplace_back(Transfer{std::move(bucket)});
            for (const Tensor& parameter : transfer.bucket.members()) {
                transfer.earlier_gradients.push_back(parameter.grad());
                transfer.awaited += leaves.count(parameter.internal_state().get());
                transfer_of_[parameter.internal_state().get()] = transfers_.size() - 1;
            }
        }
        for (std::size_t at = 0; at < replica->buffers.size(); ++at) {
            if (votes[parameter_count + at] > 0) buffers_.push_back(replica->buffers[at].second);
        }
    }

    void on_complete(const TensorData* leaf) override {
        const auto found = transfer_of_.find(leaf);
        if (found == transfer_of_.end()) return;
        if (std::size_t& awaited = transfers_[found->second].awaited; awaited > 0) --awaited;
        while (sent_ < transfers_.size() && transfers_[sent_].awaited == 0) send(transfers_[sent_++]);
    }

    void finish() override {
        while (sent_ < transfers_.size()) send(transfers_[sent_++]);
        // On the CPU backward would have stood still meanwhile, each time for the slowest rank.
        for (const Transfer& transfer : transfers_) {
            if (transfer.bucket.array().device().is_cpu()) start_sum(transfer.bucket.array());
        }
        side_work_.join();
        for (const Transfer& transfer : transfers_) transfer.bucket.unpack(transfer.earlier_gradients);
        copy_from_first_rank(buffers_, distributed::DataParallelOptions().bucket_bytes);
    }

private:
    struct Transfer {
        Bucket bucket;
        /// Gradients that were there before this pass stay the same tensors. The others become parts of the bucket.
        Tensors earlier_gradients = {};
        std::size_t awaited = 0;
    };

    void send(Transfer& transfer) {
        Bucket& bucket = transfer.bucket;
        Tensors gradients;
        for (const Tensor& parameter : bucket.members()) gradients.push_back(parameter.grad());
        // Divided first, so that the sum cannot overflow where the mean would not.
        bucket.pack(gradients, 1.0 / world().size);
        for (std::size_t at = 0; at < gradients.size(); ++at) {
            Tensor& earlier = transfer.earlier_gradients[at];
            if (!earlier.is_same(gradients[at]) || (earlier.defined() && earlier.array().layout().may_overlap()))
                earlier = Tensor();
            if (!earlier.defined()) bucket.members()[at].grad() = Tensor(bucket.place(at));
        }
        if (!bucket.array().device().is_cpu()) start_sum(bucket.array());
    }

    void start_sum(const Array& array) {
        connect(array.device());
        const std::string call = text_of("averaging gradients, ", array.layout());
        side_work_.start(all_reduce_op, array, {{"reduction", "sum"}, {"call", call.c_str()}});
    }

    std::vector<Transfer> transfers_;
    std::unordered_map<const TensorData*, std::size_t> transfer_of_;
    std::size_t sent_ = 0;
    Tensors buffers_;
    SideWork side_work_;
};

struct Replicas {
    std::mutex mutex;
    /// The latest first, since models that feed each other tend to be made in that order.
    std::vector<std::weak_ptr<Replica>> all;
};

Replicas& replicas() {
    static auto* const instance = new Replicas;
    return *instance;
}

/// One that has been added or replaced was never made equal on all ranks, and would go on differently on each.
void require_no_new_parameters(const Replica& replica, const Leaves& leaves) {
    const auto model = replica.model.lock();
    if (!model) return;
    Leaves known;
    for (const auto& [name, parameter] : replica.parameters) known.insert(parameter.internal_state().get());
    for (const auto& [name, parameter] : (*model)->named_parameters()) {
        const TensorData* leaf = parameter.internal_state().get();
        if (leaves.contains(leaf) && !known.contains(leaf))
            fail("backward: ", name, " came into the model after its DataParallel was made; make that again");
    }
}

std::unique_ptr<LeafListener> listen(const Leaves& leaves, BackwardOptions options) {
    const auto is_reached = [&](const auto& named) { return leaves.contains(named.second.internal_state().get()); };
    const std::lock_guard lock(replicas().mutex);
    std::unique_ptr<Averaging> averaging;
    for (const std::weak_ptr<Replica>& each : replicas().all) {
        const std::shared_ptr<Replica> replica = each.lock();
        if (replica) require_no_new_parameters(*replica, leaves);
        if (!replica || std::ranges::none_of(replica->parameters, is_reached) || !*replica->averages) continue;
        if (options.create_graph) fail("backward: averaged gradients cannot have a history; use grad() or no_sync()");
        if (!averaging) averaging = std::make_unique<Averaging>();
        averaging->add(replica, leaves);
    }
    return averaging;
}

}  // namespace

void average_gradients_of(const std::shared_ptr<Replica>& replica) {
    const std::lock_guard lock(replicas().mutex);
    std::erase_if(replicas().all, [](const std::weak_ptr<Replica>& each) { return each.expired(); });
    replicas().all.insert(replicas().all.begin(), replica);
    LeafListener::factory = listen;
}

}  // namespace tenon::internal
