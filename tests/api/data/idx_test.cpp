#include <zlib.h>

#include <fstream>

#include "testing.hpp"

namespace tenon::test {
namespace {

using namespace std::string_literals;

const std::string two_bytes = "\0\0\x08\x02\0\0\0\x01\0\0\0\x02\x80\xFF"s;

std::string gzipped(const TemporaryFolder& folder, const std::string& content) {
    const std::string path = folder.path() + "/packed.gz";
    gzFile file = gzopen(path.c_str(), "wb");
    gzwrite(file, content.data(), static_cast<unsigned>(content.size()));
    gzclose(file);
    std::ifstream stream(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(stream), {}};
}

TEST(Idx, ReadsEveryElementType) {
    const TemporaryFolder folder;
    const auto read = [&](const std::string& content) { return data::read_idx(folder.write("file", content)); };
    EXPECT_CLOSE(read(two_bytes), {{128, 255}});
    EXPECT_CLOSE(read(gzipped(folder, two_bytes)), {{128, 255}});
    EXPECT_CLOSE(read("\0\0\x09\x01\0\0\0\x02\x7F\x80"s), {127, -128});
    EXPECT_CLOSE(read("\0\0\x0B\x01\0\0\0\x02\x01\x02\xFF\xFE"s), {258, -2});
    EXPECT_CLOSE(read("\0\0\x0C\x01\0\0\0\x01\xFF\xFE\0\0"s), {-131072});
    EXPECT_CLOSE(read("\0\0\x0D\x01\0\0\0\x01\xBF\xC0\0\0"s), {-1.5});
    EXPECT_CLOSE(read("\0\0\x0E\0\x40\x04\0\0\0\0\0\0"s), 2.5);
}

TEST(Idx, NamesAFileThatIsCutAnywhere) {
    const TemporaryFolder folder;
    for (const std::string& whole : {two_bytes, gzipped(folder, two_bytes)}) {
        for (std::size_t length = 0; length < whole.size(); ++length) {
            EXPECT_ERROR(data::read_idx(folder.write("short.idx", whole.substr(0, length))), "short.idx", "truncated")
                << length;
        }
    }
}

TEST(Idx, RefusesWhatIsNoWholeIdxFile) {
    const TemporaryFolder folder;
    EXPECT_ERROR(data::read_idx(folder.path() + "/absent"), "absent", "No such file");
    EXPECT_ERROR(data::read_idx(folder.path()), "directory");
    EXPECT_ERROR(data::read_idx(folder.write("page", "<html>")), "page", "not an IDX file");
    EXPECT_ERROR(data::read_idx(folder.write("long", two_bytes + "x")), "long", "goes on");
    EXPECT_ERROR(data::read_idx(folder.write("huge", "\0\0\x08\x02\0\xFF\xFF\xFF\0\xFF\xFF\xFFxyz"s)), "huge",
                 "only 3");
    std::string damaged = gzipped(folder, two_bytes);
    damaged[damaged.size() - 6] ^= 1;
    EXPECT_ERROR(data::read_idx(folder.write("damaged", damaged)), "damaged", "gzip");
}

TEST(Gzip, JoinsMembersAndDropsNothingAfterThem) {
    const TemporaryFolder folder;
    const std::string packed = gzipped(folder, "a,b\n1,2\n") + gzipped(folder, "3,4\n");
    EXPECT_CLOSE(data::read_csv(folder.write("padded", packed + "\0\0"s)).values, {{1, 2}, {3, 4}});
    EXPECT_ERROR(data::read_csv(folder.write("longer", packed + "5,6\n")), "goes on for 4 bytes");
}

/// A gzip file of `start` and then so many MiB of rows.
std::string padded(const TemporaryFolder& folder, const std::string& start, int mebibytes) {
    std::string rows;
    while (rows.size() < 1 << 20) rows += "1,20,300,4000,5\n";
    const std::string member = gzipped(folder, rows);
    std::string packed = gzipped(folder, start);
    for (int count = 0; count < mebibytes; ++count) packed += member;
    return folder.write("large.gz", packed);
}

TEST(Gzip, ReadsALargeFileToItsEnd) {
    const TemporaryFolder folder;
    const Tensor values = data::read_idx(padded(folder, "\0\0\x08\x01\x04\x10\0\x01\x07"s, 65));
    EXPECT_EQ(values.numel(), (65 << 20) + 1);
    EXPECT_CLOSE(values.slice(0, 0, 2), {7, int{'1'}});
    EXPECT_ERROR(data::read_idx(padded(folder, "\0\0\x08\x01\x04\x10\0\x01"s, 65)), "only 68157440 are left");
}

/// The most memory that the process has held since the last call.
std::int64_t take_peak_mebibytes() {
    std::ifstream status("/proc/self/status");
    std::int64_t kibibytes = 0;
    for (std::string word; status >> word && word != "VmHWM:";) {
    }
    status >> kibibytes;
    std::ofstream("/proc/self/clear_refs") << "5";
    return kibibytes >> 10;
}

TEST(Gzip, RefusesWhatUnpacksBeyondALimitWithoutKeepingIt) {
    const TemporaryFolder folder;
    const std::string npy = "\x93NUMPY\1\0\x42\0{'descr': '|u1', 'fortran_order': False, 'shape': (9000000000,), }"s;
    EXPECT_ERROR(data::read_npy(padded(folder, npy, 1)), "large.gz", "limit for a gzipped file is 4096 MiB");
    EXPECT_ERROR(data::read_idx(padded(folder, "\0\0\x08\x02\0\2\0\0\0\1\0\0"s, 1)), "limit for a gzipped file");

    const std::string path = padded(folder, "", 4097);
    take_peak_mebibytes();
    const std::int64_t before = take_peak_mebibytes();
    EXPECT_ERROR(data::read_csv(path), "large.gz", "limit of 4096 MiB");
    EXPECT_ERROR(data::read_image(path), "limit of 1024 MiB");
    EXPECT_ERROR(data::read_cifar10_batch(path), "limit of 1024 MiB");
    EXPECT_ERROR(data::read_json(path), "limit of 256 MiB");
    EXPECT_LT(take_peak_mebibytes() - before, 1024);  // with room for what a sanitizer holds back
}

TEST(Mnist, PairsImagesWithLabels) {
    const TemporaryFolder folder;
    EXPECT_ERROR(data::read_mnist(folder.path(), data::Split::test), "t10k-images-idx3-ubyte", folder.path());
    folder.write("t10k-images-idx3-ubyte.gz", gzipped(folder, "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x01\x05\x06"s));
    folder.write("t10k-labels-idx1-ubyte", "\0\0\x08\x01\0\0\0\x01\x09"s);
    EXPECT_ERROR(data::read_mnist(folder.path(), data::Split::test), "t10k-labels", "2 images");
    folder.write("t10k-labels-idx1-ubyte", "\0\0\x08\x01\0\0\0\x02\x09\x03"s);
    const auto [images, labels] = data::read_mnist(folder.path(), data::Split::test);
    EXPECT_CLOSE(images, {{{{5}}}, {{{6}}}});
    EXPECT_CLOSE(labels, {9, 3});
}

}  // namespace
}  // namespace tenon::test
