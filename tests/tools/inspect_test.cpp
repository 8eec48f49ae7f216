#include "shell.hpp"

namespace tenon::test {
namespace {

TEST(Inspect, PrintsALineForEachTensorOfAnyFormatWhateverTheFileIsCalled) {
    const char* expected[][2] = {{"safetensors/three.safetensors",
                                  "count   i64   []      7\nnone    u8    [0, 3]  0\nweight  f32   [2, 3]  5\n"},
                                 {"npy/fortran_big_endian.npy", "file  f64   [2, 3]  5\n"},
                                 {"torch/linear.pth", "bias    f32   [2]     15\nweight  f32   [2, 3]  5\n"},
                                 {"audio/16.flac", "file  f32   [2, 3]  0.25\n"},
                                 {"idx/shorts.idx.gz", "file  i16   [2, 3]  5\n"},
                                 {"image/deep.png", "file  i32   [1, 1, 3]  65793\n"},
                                 {"bmp/grey.bmp", "file  u8    [1, 2, 3]  21\n"},
                                 {"webp/rgb.webp", "file  u8    [3, 1, 3]  570\n"},
                                 {"tiff/deep.tiff", "file  i32   [1, 1, 3]  65793\n"},
                                 {"json/view.json", "n  i64   []      7\nx  f32   [2, 2]  -inf\n"},
                                 {"csv/spreadsheet.csv", "file  f64   [2, 2]  1239.2\n"}};
    const TemporaryFolder folder;
    for (const auto& [name, lines] : expected) {
        const std::string copy = folder.path() + "/file";
        EXPECT_EQ(shell(text_of("cp '" TENON_SAMPLES "/", name, "' ", copy, " && ./tenon inspect ", copy)).output,
                  lines);
    }
    EXPECT_HOLDS(shell("./tenon inspect '" TENON_SAMPLES "/cifar/one.bin'").output, "[1, 3, 32, 32]  6144\nlabels");
    EXPECT_HOLDS(shell("./tenon inspect '" TENON_SAMPLES "/../../test_data_json/layers/dot/dot-1.json'").output,
                 "outputs/0");
    EXPECT_EQ(shell("./tenon inspect --metadata '" TENON_SAMPLES "/safetensors/three.safetensors'").output,
              "format: np\n");
}

TEST(Inspect, TellsArchivesAndIndexesByTheirContent) {
    const TemporaryFolder folder;
    save({{"bias", ones(2)}}, folder.path() + "/1.safetensors");
    save({{"weight", ones(3)}}, folder.path() + "/2.safetensors");
    const char* expected[][3] = {{"npz/compressed.npz", "", "x       f32   [2, 3]  5\n"},
                                 {"shards/model.safetensors.index.json", "", "[2]  2\nweight  f32   [3]  3\n"},
                                 {"torch/legacy.bin", "--metadata ", "name: run\n"},
                                 {"audio/16.wav", "--metadata ", "sample_rate: 8000\n"}};
    for (const auto& [name, option, lines] : expected) {
        const std::string copy = folder.path() + "/file.bin";
        EXPECT_HOLDS(
            shell(text_of("cp '" TENON_SAMPLES "/", name, "' ", copy, " && ./tenon inspect ", option, copy)).output,
            lines);
    }
}

TEST(Inspect, NamesAFileThatItCannotRead) {
    const TemporaryFolder folder;
    expect_failure("./tenon inspect " + folder.path() + "/absent", "absent: cannot open it");
    expect_failure("./tenon inspect " + folder.write("cut.safetensors", "\x40"), "cut.safetensors: ");
    expect_failure("./tenon inspect " + folder.write("model.pt", "PK\3\4"), "damaged zip archive");
    expect_failure("./tenon inspect " + folder.write("table", "1,2\n3,x"), "table: line 2, column 2");
}

}  // namespace
}  // namespace tenon::test
