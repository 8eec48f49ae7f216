#include "shared_reduction.hpp"

#include <cstring>

#include "job.hpp"

namespace tenon::mpi {

std::unique_ptr<SharedReduction> SharedReduction::create(MPI_Comm ranks) {
    void* own = nullptr;
    MPI_Win window = MPI_WIN_NULL;
    int works = MPI_Win_allocate_shared(piece_bytes, 1, MPI_INFO_NULL, ranks, &own, &window) == MPI_SUCCESS ? 1 : 0;
    check(MPI_Allreduce(MPI_IN_PLACE, &works, 1, MPI_INT, MPI_MIN, ranks), "MPI_Allreduce");
    return works != 0 ? std::make_unique<SharedReduction>(ranks, window) : nullptr;
}

SharedReduction::SharedReduction(MPI_Comm ranks, MPI_Win window) : ranks_(ranks), window_(window) {
    int size = 0;
    check(MPI_Comm_rank(ranks, &rank_), "MPI_Comm_rank");
    check(MPI_Comm_size(ranks, &size), "MPI_Comm_size");
    for (int rank = 0; rank < size; ++rank) {
        MPI_Aint bytes = 0;
        int unit = 0;
        check(MPI_Win_shared_query(window, rank, &bytes, &unit, &outboxes_.emplace_back()), "MPI_Win_shared_query");
    }
    check(MPI_Win_lock_all(MPI_MODE_NOCHECK, window), "MPI_Win_lock_all");
}

SharedReduction::~SharedReduction() {
    MPI_Win_unlock_all(window_);
    MPI_Win_free(&window_);
}

void SharedReduction::synchronize() const {
    check(MPI_Win_sync(window_), "MPI_Win_sync");
    check(MPI_Barrier(ranks_), "MPI_Barrier");
    check(MPI_Win_sync(window_), "MPI_Win_sync");
}

void SharedReduction::run(std::byte* data, int count, MPI_Datatype type, MPI_Op operation) const {
    int element_bytes = 0;
    check(MPI_Type_size(type, &element_bytes), "MPI_Type_size");
    const auto size = static_cast<int>(outboxes_.size());
    const auto start = [&](int rank) { return std::size_t{1} * count * rank / size * element_bytes; };
    const auto copy_slice = [&](int rank, const std::byte* source, std::byte* target) {
        std::memcpy(target + start(rank), source + start(rank), start(rank + 1) - start(rank));
    };

    for (int other = 0; other < size; ++other) {
        if (other != rank_) copy_slice(other, data, outboxes_[rank_]);
    }
    synchronize();
    const std::size_t own = start(rank_);
    const auto own_count = static_cast<int>((start(rank_ + 1) - own) / element_bytes);
    for (int other = 0; other < size; ++other) {
        if (other == rank_) continue;
        check(MPI_Reduce_local(outboxes_[other] + own, data + own, own_count, type, operation), "MPI_Reduce_local");
    }
    copy_slice(rank_, data, outboxes_[rank_]);
    synchronize();
    for (int other = 0; other < size; ++other) {
        if (other != rank_) copy_slice(other, outboxes_[other], data);
    }
    // The next piece may be cut elsewhere, and so overwrite a result that is still being read.
    synchronize();
}

}  // namespace tenon::mpi
