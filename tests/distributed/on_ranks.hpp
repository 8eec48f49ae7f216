#pragma once

#include "testing.hpp"

namespace tenon::test {

/// A test that all ranks run together. It uses EXPECT alone, since a rank that left early would fail the later ones.
class OnRanks : public testing::Test {
protected:
    /// The folder that the launching test has made for this job.
    static std::string shared_folder() {
        const char* folder = std::getenv("SHARED_FOLDER");
        if (folder == nullptr) fail("SHARED_FOLDER is not set");
        return folder;
    }

    const int rank = distributed::rank();
    const int size = distributed::world_size();
};

}  // namespace tenon::test
