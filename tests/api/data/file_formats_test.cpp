#include <tenon/data/audio.hpp>
#include <tenon/data/image.hpp>
#include <tenon/data/json.hpp>
#include <tenon/data/npy.hpp>
#include <tenon/data/standard_sets.hpp>

#include <filesystem>

#include "sample_files.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

using namespace std::string_literals;

class Files : public testing::Test {
protected:
    const TemporaryFolder folder;
    const std::string output = folder.path() + "/output";
};

TEST_F(Files, NpyReadsWhatNumpyWrites) {
    const std::pair<const char*, DType> files[] = {
        {"f4", DType::f32}, {"f2", DType::f16}, {"i1", DType::i8}, {"fortran_big_endian", DType::f64}};
    for (const auto& [name, dtype] : files) {
        const Tensor values = data::read_npy(sample("npy/"s + name + ".npy"));
        EXPECT_EQ(values.dtype(), dtype);
        EXPECT_CLOSE(values, {{1, -2, 3}, {4, 5, -6}}) << name;
    }
    EXPECT_EQ(data::read_npy(sample("npy/u4.npy")).item<std::int64_t>(), 4'000'000'000);
    EXPECT_CLOSE(data::read_npy(sample("npy/version_2.npy")), {{1, 0, 1}, {1, 1, 0}});
}

TEST_F(Files, NpyWritesTheBytesThatNumpyDoes) {
    data::write_npy(floats({{1, 4}, {-2, 5}, {3, -6}}).t(), output);
    EXPECT_EQ(content_of(output), content_of(sample("npy/f4.npy")));
}

TEST_F(Files, NpyAndJsonKeepEveryDtypeAndShape) {
    for (int number = 0; number < TENON_DTYPE_COUNT; ++number) {
        const auto dtype = static_cast<DType>(number);
        const Tensor values = is_floating(dtype) ? tensor({0.1, NAN, -INFINITY}) : tensor({0, 1, 200});
        for (const Tensor& original : {values.to(dtype), ones({}, {.dtype = dtype}), ones({0, 2}, {.dtype = dtype})}) {
            data::write_npy(original, output);
            const Tensor from_npy = data::read_npy(output);
            EXPECT_EQ(from_npy.dtype(), dtype == DType::bf16 ? DType::f32 : dtype);
            EXPECT_CLOSE(from_npy, original, {0, 0});
            data::write_json({{"a \"name\"", original}}, output);
            const Tensor from_json = data::read_json(output).at("a \"name\"");
            EXPECT_EQ(from_json.dtype(), dtype);
            EXPECT_CLOSE(from_json, original, {0, 0});
        }
    }
}

TEST_F(Files, NpyRefusesWhatItCannotReadFaithfully) {
    const std::string edits[][3] = {
        {"(2, 3), }            ", "(2000000, 3000000), }", "needs 24000000000000 bytes, but only 24"},
        {"(2, 3)", "(2, 2)", "goes on"},
        {"(2, 3)", "(2,-3)", "negative"},
        {"(2, 3)", "(2; 3)", "header is damaged"},
        {"<f4", "<c8", "'<c8'"},
        {"'<f4'", "'|O' ", "pickled"},
        {"'<f4'", "[()] ", "named fields"},
        {"'shape'", "'descr'", "repeated key"},
        {"Y\1", "Y\2", "the limit is 65535"},
        {"\x93N", "PK", ".npz"},
    };
    const std::string good = content_of(sample("npy/f4.npy"));
    for (const auto& [from, to, message] : edits)
        EXPECT_ERROR(data::read_npy(folder.write("bad.npy", replaced(good, from, to))), "bad.npy", message);
}

TEST_F(Files, NpzReadsStoredAndCompressedArrays) {
    for (const char* name : {"npz/stored.npz", "npz/compressed.npz"}) {
        const auto arrays = data::read_npz(sample(name));
        EXPECT_EQ(arrays.size(), 3);
        EXPECT_CLOSE(arrays.at("x"), {{1, -2, 3}, {4, 5, -6}});
        EXPECT_CLOSE(arrays.at("turned"), {{1, -2, 3}, {4, 5, -6}});
        EXPECT_EQ(arrays.at("none").shape(), (Shape{0, 3}));
    }
    const std::string mixed = sample("npz/with_text.npz");
    EXPECT_ERROR(data::read_npz(mixed), "with_text.npz: classes: ", "'<U3'");
    EXPECT_CLOSE(data::read_npz(mixed, {"arr_0"}).at("arr_0"), {{1, -2, 3}, {4, 5, -6}});
    EXPECT_ERROR(data::read_npz(mixed, {"y"}), "no member named y.npy");
    EXPECT_ERROR(data::read_npz(sample("npy/f4.npy")), "read_npy");
    EXPECT_ERROR(data::read_npz(sample("torch/linear.pth")), "without .npy files");
}

TEST_F(Files, NpzRefusesMembersThatAreNotWhatTheyClaim) {
    const std::string good = content_of(sample("npz/compressed.npz"));
    // Fields of the first member's entry in the archive's directory.
    const std::tuple<int, std::string, const char*> edits[] = {{8, "\1", "encrypted"},
                                                               {10, "\14", "only deflate"},
                                                               {16, "\1\2", "CRC"},
                                                               {22, "\1", "claim more than its"},
                                                               {24, "\1", "x.npy is damaged"},
                                                               {27, "\x7F", "cannot hold"}};
    for (const auto& edit : edits) {
        std::string bad = good;
        bad.replace(good.find("PK\1\2") + std::get<0>(edit), std::get<1>(edit).size(), std::get<1>(edit));
        EXPECT_ERROR(data::read_npz(folder.write("bad.npz", bad)), "bad.npz: ", std::get<2>(edit));
    }
}

const NestedList sound = {{0, 0.5, -0.25}, {-1, 1 / 128.0, 127 / 128.0}};

TEST_F(Files, AudioIsScaledAndHasItsChannelsFirst) {
    for (const char* name : {"8.wav", "16.wav", "24.wav", "float.wav", "16.flac", "24.flac"}) {
        SCOPED_TRACE(name);
        const std::string path = sample("audio/"s + name);
        const auto [waveform, sample_rate] = data::read_audio(path);
        EXPECT_EQ(sample_rate, 8000);
        EXPECT_EQ(waveform.dtype(), DType::f32);
        EXPECT_CLOSE(waveform, sound, {0, 0});
        EXPECT_CLOSE(data::read_audio(path, {.frame_offset = 1, .num_frames = 1}).waveform, waveform.slice(1, 1, 2));
        EXPECT_CLOSE(data::read_audio(path, {.num_frames = 9, .channels_first = false}).waveform, waveform.t());
        EXPECT_EQ(data::read_audio(path, {.frame_offset = 4}).waveform.shape(), (Shape{2, 0}));
    }
    const auto stored = [](const char* name) { return data::read_audio(sample(name), {.normalize = false}).waveform; };
    EXPECT_CLOSE(stored("audio/8.wav"), {{128, 192, 96}, {0, 129, 255}});
    EXPECT_CLOSE(stored("audio/16.wav"), {{0, 16384, -8192}, {-32768, 256, 32512}});
    EXPECT_EQ(stored("audio/24.wav").get<std::int64_t>({1, 1}), 1 << 24);
    EXPECT_CLOSE(stored("audio/16.flac"), sound);
}

TEST_F(Files, AudioRefusesWhatIsCutButNotWhatWasStreamed) {
    const std::string wav = content_of(sample("audio/16.wav"));
    const std::string streamed = replaced(wav, "data\14\0\0\0"s, "data\xFF\xFF\xFF\xFF");
    EXPECT_CLOSE(data::read_audio(folder.write("streamed", streamed)).waveform, sound);
    // The number of frames is in bytes 21 to 25, and 0 if it is not known.
    const std::string flac = content_of(sample("audio/16.flac"));
    const auto claiming = [&](const std::string& frames) { return std::string(flac).replace(22, 4, frames); };
    EXPECT_CLOSE(data::read_audio(folder.write("streamed", claiming("\0\0\0\0"s))).waveform, sound);

    const std::string cases[][2] = {{wav.substr(0, wav.size() - 1), "truncated"},
                                    {content_of(sample("audio/float.wav")).substr(0, 127), "truncated"},
                                    {std::string(wav).replace(4, 1, "\44").replace(40, 1, 1, '\0'), "never finished"},
                                    {flac.substr(0, flac.size() - 3), "truncated"},
                                    {claiming("\x10\0\0\0"s), "ends after 3 of 268435456 frames"},
                                    {claiming("\x7F\0\0\0"s), "the limit"},
                                    {wav.substr(0, 20), "cannot open it"},
                                    {"OggS and more", "not a WAV or FLAC file"}};
    for (const auto& each : cases) EXPECT_ERROR(data::read_audio(folder.write("bad", each[0])), "bad: ", each[1]);
    EXPECT_ERROR(data::read_audio(sample("audio/16.wav"), {.frame_offset = -1}), "frame_offset is -1");
}

TEST_F(Files, AudioIsWrittenAsItIsReadAndClipped) {
    data::write_audio(floats(sound), 8000, output + ".wav", {.bits_per_sample = 16});
    EXPECT_EQ(content_of(output + ".wav"), content_of(sample("audio/16.wav")));
    const Tensor loud = floats({{2, -2, 0.25}});
    data::write_audio(loud, 16000, output + ".wav");
    EXPECT_CLOSE(data::read_audio(output + ".wav").waveform, loud);
    data::write_audio(loud.t(), 16000, output + ".flac", {.channels_first = false});
    EXPECT_CLOSE(data::read_audio(output + ".flac").waveform, {{32767 / 32768.0, -1, 0.25}}, {0, 0});

    EXPECT_ERROR(data::write_audio(loud, 8000, output + ".mp3"), ".wav or .flac");
    EXPECT_ERROR(data::write_audio(ones(3), 8000, output + ".wav"), "two axes", "[3]");
    EXPECT_ERROR(data::write_audio(ones({9, 1}), 8000, output + ".flac"), "9 channels");
    EXPECT_ERROR(data::write_audio(loud * NAN, 8000, output + ".flac"), "NaN");
}

TEST_F(Files, JsonFollowsStridesAndNamesTheFieldAtFault) {
    const auto tensors = data::read_json(sample("json/view.json"));
    EXPECT_CLOSE(tensors.at("x"), {{1, 3}, {2, -INFINITY}});
    EXPECT_CLOSE(tensors.at("n"), 7);
    const std::string bare = R"({"shape": [2], "stride": [0], "data": [5], "data_type": "u8"})";
    EXPECT_CLOSE(data::read_json(folder.write("bare", "\xEF\xBB\xBF" + bare)).at(""), {5, 5});

    const std::string good = content_of(sample("json/view.json"));
    const std::string cases[][2] = {{replaced(good, "[2, 2]", "[2, 3]"), "x: shape [2, 3]"},
                                    {replaced(good, "[7]", "[7.5]"), "n/data/0"},
                                    {replaced(good, "stride", "strides"), "unknown field x/strides"},
                                    {replaced(good, "\"n\"", "\"x\""), "given twice"},
                                    {replaced(bare, "[2]", "[99999999999]"), "limit"},
                                    {replaced(good, "[7]", "[9007199254740993.0]"), "n/data/0"},
                                    {replaced(good, "[9,", "[16777217,"), "x/data/0 must be a number that f32 holds"},
                                    {replaced(good, "[9,", "[1e39,"), "x/data/0 must be a number that f32 holds"},
                                    {R"({"shape": [1], "data": [5, 6], "data_type": "u8"})", "there are 2 elements"},
                                    {"[1]", "must be an object"}};
    for (const auto& [text, message] : cases)
        EXPECT_ERROR(data::read_json(folder.write("bad", text)), "bad: ", message);
}

TEST_F(Files, AreNamedWhenCutAnywhere) {
    const std::pair<const char*, std::function<void(const std::string&)>> readers[] = {
        {"npy/f4.npy", data::read_npy},
        {"image/palette.png", [](const std::string& path) { data::read_image(path); }},
        {"bmp/palette.bmp", [](const std::string& path) { data::read_image(path); }},
        {"webp/rgb.webp", [](const std::string& path) { data::read_image(path); }},
        {"tiff/rgba.tiff", [](const std::string& path) { data::read_image(path); }},
        {"image/progressive.jpg", [](const std::string& path) { data::read_image(path); }}};
    for (const auto& [name, read] : readers) {
        const std::string whole = content_of(sample(name));
        for (std::size_t length = 4; length < whole.size(); ++length)
            EXPECT_ERROR(read(folder.write("cut", whole.substr(0, length))), "cut: ", "truncated") << name << length;
    }
}

TEST_F(Files, MnistComesFromCsvToo) {
    folder.write("fashion-mnist_test.csv", "label,1x1,1x2,2x1,2x2\r\n9,0,1,2,255\r\n3,4,5,6,7\r\n");
    const auto [images, labels] = data::read_mnist(folder.path(), data::Split::test);
    EXPECT_EQ(images.dtype(), DType::u8);
    EXPECT_CLOSE(images, {{{{0, 1}, {2, 255}}}, {{{4, 5}, {6, 7}}}});
    EXPECT_CLOSE(labels, {9, 3});
    const auto read = [&](const char* text) { return data::read_mnist_csv(folder.write("digits.csv", text)); };
    EXPECT_CLOSE(read("9,0,1,2,255").labels, tensor({9}).reshape(1));
    EXPECT_ERROR(read("0,1,2,255"), "digits.csv", "4 columns");
    EXPECT_ERROR(read("9,0,1,2,256"), "line 1, column 5");
    EXPECT_ERROR(read("a,b,c,d,Label\n0,1,2,3,9"), "must come first");
    EXPECT_ERROR(read("p1,p2,p3,p4,digit\n0,1,2,3,9"), "'digit' is column 5");
    EXPECT_ERROR(read("0,8,2,3,9\n0,5,1,7,4"), "must come first", "set header");
    const std::string last = folder.write("last.csv", "p1,p2,p3,p4,y\n0,1,2,3,9");
    EXPECT_CLOSE(data::read_mnist_csv(last, {.columns = {"y", "p1", "p2", "p3", "p4"}}).images, {{{{0, 1}, {2, 3}}}});
    const std::string numbered = folder.write("numbered.csv", "0,1,2,3,4\n9,0,1,2,255\n3,4,5,6,7");
    EXPECT_ERROR(data::read_mnist_csv(numbered), "set header");
    EXPECT_CLOSE(data::read_mnist_csv(numbered, {.header = true}).labels, {9, 3});
}

TEST_F(Files, CifarJoinsItsBatches) {
    const std::string one = content_of(sample("cifar/one.bin"));
    std::filesystem::create_directory(folder.path() + "/cifar-10-batches-bin");
    for (char number = 1; number <= 5; ++number) {
        EXPECT_ERROR(data::read_cifar10(folder.path(), data::Split::train), text_of("data_batch_", number));
        folder.write(text_of("cifar-10-batches-bin/data_batch_", number, ".bin"), number + one.substr(1));
    }
    const auto [images, labels] = data::read_cifar10(folder.path(), data::Split::train);
    EXPECT_CLOSE(images, tensor({{{1}}, {{2}}, {{3}}}).expand({5, 3, 32, 32}));
    EXPECT_CLOSE(labels, {1, 2, 3, 4, 5});
    EXPECT_ERROR(data::read_cifar10_batch(folder.write("short", one + "\1")), "short", "3074 bytes");
    EXPECT_ERROR(data::read_cifar10_batch(folder.write("wild", one + "\x0A" + one.substr(1))), "image 1 has label 10");
}

}  // namespace
}  // namespace tenon::test
