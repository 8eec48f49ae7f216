#include <tenon/data/image.hpp>

#include <zlib.h>

#include "sample_files.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

using namespace std::string_literals;
using data::ImageMode;

class Images : public testing::Test {
protected:
    static Tensor read_sample(const std::string& name, ImageMode mode = ImageMode::unchanged) {
        return data::read_image(sample(name), mode);
    }

    Tensor read_bytes(const std::string& content, ImageMode mode = ImageMode::unchanged) const {
        return data::read_image(folder.write("image", content), mode);
    }

    const TemporaryFolder folder;
    const std::string output = folder.path() + "/output";
    const Tensor rgba = tensor({{{255, 0, 10}}, {{0, 255, 20}}, {{0, 0, 30}}, {{9, 8, 7}}});
    const Tensor rgb = rgba.slice(0, 0, 3);
    const Tensor upright = tensor({{{0, 50, 100}, {150, 200, 250}}});
};

TEST_F(Images, PngKeepsChannelsDepthAndPaletteIndices) {
    const auto read = [](const char* name, ImageMode mode = ImageMode::unchanged) {
        return data::read_image(sample("image/"s + name + ".png"), mode);
    };
    const Tensor colours = tensor({{{255, 0, 10}}, {{0, 255, 20}}, {{0, 0, 30}}, {{9, 8, 7}}});
    EXPECT_CLOSE(read("rgba"), colours);
    EXPECT_CLOSE(read("rgba", ImageMode::rgb), colours.slice(0, 0, 3));
    EXPECT_CLOSE(read("rgba", ImageMode::gray), {{{76, 150, 18}}});
    EXPECT_CLOSE(read("palette"), {{{2, 0, 1}}});
    EXPECT_CLOSE(read("palette", ImageMode::rgb), colours.slice(0, 0, 3));
    EXPECT_CLOSE(read("deep"), {{{0, 258, 65535}}});
    EXPECT_CLOSE(read("deep", ImageMode::rgb), tensor({0, 1, 255}).expand({3, 1, 3}));
    EXPECT_CLOSE(read("one_bit"), {{{255, 0, 255}}});
    EXPECT_CLOSE(read("interlaced"), {{{1, 2}, {3, 4}}});
}

TEST_F(Images, PngIsWrittenWithoutLoss) {
    for (int channels = 1; channels <= 4; ++channels) {
        for (const auto& [dtype, limit] : {std::pair(DType::u8, 256), std::pair(DType::i32, 65536)}) {
            const Tensor image = randint(0, limit, {channels, 3, 5}).to(dtype);
            data::write_png(image, output);
            EXPECT_CLOSE(data::read_image(output), image, {0, 0});
        }
    }
    const std::string before = content_of(output);
    EXPECT_ERROR(data::write_png(ones({2, 2}), output), "f32", "u8");
    EXPECT_ERROR(data::write_png(ones({8, 8, 3}, {.dtype = DType::u8}), output), "[8, 8, 3]");
    EXPECT_ERROR(data::write_png(full({2, 2}, -1, {.dtype = DType::i32}), output), "-1");
    EXPECT_EQ(content_of(output), before);
}

TEST_F(Images, JpegGivesGreyOrRgb) {
    const Tensor halves = tensor({{200, 20}, {100, 40}, {50, 220}}).reshape({3, 1, 2, 1}).expand({3, 8, 2, 8});
    for (const char* name : {"rgb", "progressive", "cmyk"})
        EXPECT_CLOSE(data::read_image(sample("image/"s + name + ".jpg")), halves.flatten(2), {0, 2}) << name;
    const Tensor grey = tensor({{124}, {55}}).expand({1, 8, 2, 8}).flatten(2);
    EXPECT_CLOSE(data::read_image(sample("image/grey.jpg")), grey, {0, 1});
}

TEST_F(Images, CannotClaimMoreThanTheyHold) {
    const std::string jpeg = content_of(sample("image/grey.jpg"));
    const auto read = [&](const std::string& content) { data::read_image(folder.write("big", content)); };
    EXPECT_ERROR(read(replaced(jpeg, "\x08\0\x08\0\x10"s, "\x08\x20\0\x20\0"s)), "big", "cannot hold 8192 x 8192");
    EXPECT_ERROR(read(replaced(jpeg, "\x08\0\x08\0\x10"s, "\x08\x80\0\x80\0"s)), "big", "limit");

    std::string png = content_of(sample("image/deep.png"));
    png[18] = png[22] = 0x20;
    const uLong checksum = crc32(0, reinterpret_cast<const Bytef*>(&png[12]), 17);
    for (int at = 0; at < 4; ++at) png[29 + at] = static_cast<char>(checksum >> (24 - 8 * at));
    EXPECT_ERROR(read(png), "big", "cannot hold 8193 x 8195");

    EXPECT_ERROR(read(content_of(sample("bmp/rgb.bmp")).replace(18, 8, "\0\x20\0\0\0\x20\0\0"s)),
                 "cannot hold 8192 x 8192");
    const std::string tiff = content_of(sample("tiff/rgba.tiff"));
    const std::string width = "\0\1\4\0\1\0\0\0"s;
    EXPECT_ERROR(read(replaced(tiff, width + "\3\0\0\0"s, width + "\0\0\1\0"s)), "cannot hold 1 x 65536");
    EXPECT_ERROR(read(replaced(tiff, width + "\3\0\0\0"s, width + "\1\0\0\x10"s)), "limit");
}

TEST_F(Images, BmpWebpAndTiffKeepTheirChannels) {
    for (const std::string format : {"bmp", "webp", "tiff"}) {
        EXPECT_CLOSE(read_sample(format + "/rgb." + format), rgb) << format;
        EXPECT_CLOSE(read_sample(format + "/rgba." + format), rgba) << format;
    }
    for (const std::string format : {"bmp", "tiff"}) {
        EXPECT_CLOSE(read_sample(format + "/palette." + format), {{{2, 0, 1}}}) << format;
        EXPECT_CLOSE(read_sample(format + "/palette." + format, ImageMode::rgb), rgb) << format;
        EXPECT_CLOSE(read_sample(format + "/one_bit." + format), {{{255, 0, 255}}}) << format;
    }
    EXPECT_CLOSE(read_sample("bmp/grey.bmp"), {{{1, 2, 3}, {4, 5, 6}}});
    for (const char* name : {"webp/lossy.webp", "tiff/lossy.tiff"})
        EXPECT_CLOSE(read_sample(name), tensor({{{200}}, {{100}}, {{50}}}).expand({3, 8, 16}), {0, 2}) << name;
}

TEST_F(Images, BmpIsReadFromEitherEndAndMakesNothingUp) {
    const std::string grey = content_of(sample("bmp/grey.bmp"));
    EXPECT_CLOSE(read_bytes(std::string(grey).replace(22, 4, "\xFE\xFF\xFF\xFF")), {{{4, 5, 6}, {1, 2, 3}}});
    EXPECT_ERROR(read_bytes(std::string(grey).replace(30, 1, "\1")), "compressed");
    const std::string palette = content_of(sample("bmp/palette.bmp"));
    EXPECT_ERROR(read_bytes(replaced(palette, "\2\0\1\0"s, "\2\0\7\0"s), ImageMode::rgb), "colour 7", "palette has 3");
}

TEST_F(Images, TiffKeepsItsSamplesHoweverTheyAreStored) {
    EXPECT_CLOSE(read_sample("tiff/deep.tiff"), {{{0, 258, 65535}}}, {0, 0});
    EXPECT_CLOSE(read_sample("tiff/inverted.tiff"), {{{0, 258, 65535}}}, {0, 0});
    EXPECT_CLOSE(read_sample("tiff/premultiplied.tiff"), {{{255}}, {{100}}, {{0}}, {{51}}});
    EXPECT_CLOSE(read_sample("tiff/cmyk.tiff"), rgb);
    EXPECT_CLOSE(read_sample("tiff/preview.tiff"), rgb);
    for (const char* name : {"tiff/tiles.tiff", "tiff/strips.tiff"})
        EXPECT_CLOSE(read_sample(name), arange(3 * 17 * 18).reshape({3, 17, 18})) << name;
}

TEST_F(Images, AreRefusedByNameIfTheyCannotBeReadWhole) {
    EXPECT_ERROR(read_sample("tiff/two.tiff"), "two.tiff", "2 pages");
    EXPECT_ERROR(read_sample("webp/two.webp"), "2 frames");
    EXPECT_ERROR(read_sample("image/two.png"), "2 frames");
    EXPECT_ERROR(read_sample("tiff/float.tiff"), "floating-point");
    EXPECT_ERROR(read_sample("tiff/bands.tiff"), "5 channels");
    EXPECT_ERROR(read_bytes("GIF89a"), "its format is GIF");
    EXPECT_ERROR(read_bytes("\0\0\0\x18"s + "ftypheic"), "its format is HEIC");
    EXPECT_ERROR(read_bytes("BMI,age\n21.5,40\n19.0,33\n"), "is not a PNG");
}

TEST_F(Images, AreUprightInEveryFormatThatHasAnOrientation) {
    const Tensor stored = tensor({{{100, 250}, {50, 200}, {0, 150}}});
    for (const std::string name : {"image/turned.jpg", "image/turned.png", "webp/turned.webp", "tiff/turned.tiff"}) {
        const Tolerance tolerance{0, name.ends_with("jpg") ? 1.0 : 0.0};
        EXPECT_CLOSE(read_sample(name, ImageMode::gray), upright, tolerance) << name;
        EXPECT_CLOSE(data::read_image(sample(name), ImageMode::gray, data::ImageOrientation::stored), stored, tolerance)
            << name;
    }
}

TEST_F(Images, FollowAllEightOrientations) {
    const Tensor expected[] = {tensor({{100, 250}, {50, 200}, {0, 150}}), tensor({{250, 100}, {200, 50}, {150, 0}}),
                               tensor({{150, 0}, {200, 50}, {250, 100}}), tensor({{0, 150}, {50, 200}, {100, 250}}),
                               tensor({{100, 50, 0}, {250, 200, 150}}),   tensor({{0, 50, 100}, {150, 200, 250}}),
                               tensor({{150, 200, 250}, {0, 50, 100}}),   tensor({{250, 200, 150}, {100, 50, 0}})};
    const std::string file = content_of(sample("webp/turned.webp"));
    const std::string entry = "\1\x12\0\3\0\0\0\1\0"s;
    for (char orientation = 1; orientation <= 8; ++orientation) {
        EXPECT_CLOSE(read_bytes(replaced(file, entry + '\6', entry + orientation))[2], expected[orientation - 1])
            << int{orientation};
    }
}

}  // namespace
}  // namespace tenon::test
