#include <tenon/data/image.hpp>

#include <filesystem>

#include "sample_files.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Names = std::vector<std::string>;

class ImageFolder : public testing::Test {
protected:
    std::string add(const std::string& name, const std::string& content = content_of(sample("image/one_bit.png"))) {
        fs::create_directories(fs::path(root + "/" + name).parent_path());
        return folder.write(name, content);
    }

    Names found(const data::ImageFolderOptions& options = {}) const {
        Names names = data::ImageFolder(root, options).paths();
        for (std::string& name : names) name.erase(0, root.size() + 1);
        return names;
    }

    const TemporaryFolder folder;
    const std::string root = folder.path();
};

TEST_F(ImageFolder, NumbersClassesByName) {
    EXPECT_ERROR(data::ImageFolder{root + "/absent"}, "absent", "No such file");
    EXPECT_ERROR(found(), "no subfolders");
    for (const char* name : {"cat/b.PNG", "cat/old/a.jpeg", ".cache/b.png"}) add(name);
    add("dog/notes.txt", "none yet");
    EXPECT_ERROR(found(), "dog holds no");
    add("dog/broken.jpg", "<html>");

    const data::ImageFolder images(root);
    EXPECT_EQ(images.classes(), (Names{"cat", "dog"}));
    EXPECT_EQ(images.labels(), (std::vector<std::int64_t>{0, 0, 1}));
    data::Loader loader(images, {.batch_size = 2, .num_workers = 2});
    auto batch = loader.begin();
    EXPECT_EQ(std::get<0>(*batch).shape(), Shape(2, 3, 1, 3));
    EXPECT_ERROR(++batch, "dog/broken.jpg");
}

TEST_F(ImageFolder, TakesEveryImageWhateverItIsCalled) {
    const Names names = {"a/.1.png", "a/2.BMP", "a/3.WebP", "a/4.tif", "a/5", "a/6.jpg?size=large"};
    const char* contents[] = {"image/rgba.png", "bmp/rgb.bmp", "webp/rgb.webp",
                              "tiff/rgb.tiff",  "bmp/rgb.bmp", "webp/rgb.webp"};
    for (std::size_t at = 0; at < names.size(); ++at) add(names[at], content_of(sample(contents[at])));
    add("a/._2.BMP", "\0\5\x16\7"s);
    add("a/.DS_Store", "\0\0\0\1Bud1"s);
    add("a/Thumbs.db", "\xD0\xCF\x11\xE0");
    add("a/cars.txt", "BMW, and other makes of car");
    add("README", "");
    ASSERT_EQ(found(), names);
    const data::ImageFolder images(root);
    for (std::int64_t at = 0; at < images.size(); ++at)
        EXPECT_CLOSE(images[at].first, {{{255, 0, 10}}, {{0, 255, 20}}, {{0, 0, 30}}}) << names[at];
}

TEST_F(ImageFolder, NamesAnImageThatItWouldLose) {
    add("a/1.png");
    const std::string cases[][3] = {{"a/2.GIF", "GIF89a", "its format is GIF"},
                                    {"a/deep/2.heic", "", "its format is HEIC"},
                                    {"a/2", "\0\0\0\x1C"s + "ftypavif", "its format is AVIF"},
                                    {"a/2.ppm", "P3 1 1 255 1 2 3", "its format is Netpbm"},
                                    {"a/2.nef", "MM\0*"s, "its format is camera raw"},
                                    {"loose.png", "", "in no class's folder"}};
    for (const auto& [name, content, message] : cases) {
        const std::string path = add(name, content);
        EXPECT_ERROR(found(), path, message, "skip");
        EXPECT_EQ(found({.skip = [&](const std::string& each) { return each == path; }}), Names{"a/1.png"});
        fs::remove(path);
    }
}

TEST_F(ImageFolder, FollowsLinksAndNamesABrokenOne) {
    fs::create_symlink(add("a/1.png"), root + "/a/2.png");
    fs::create_directory_symlink(root + "/a", root + "/b");
    EXPECT_EQ(found(), (Names{"a/1.png", "a/2.png", "b/1.png", "b/2.png"}));
    fs::create_directory_symlink(root + "/unmounted", root + "/c");
    EXPECT_ERROR(found(), "/c is a link to nothing");
    fs::remove(root + "/c");
    fs::create_directory_symlink(root + "/a", root + "/a/loop");
    EXPECT_ERROR(found(), "symbolic links");
}

TEST_F(ImageFolder, Rounds16BitsOnlyWhenAsked) {
    add("a/1.png", content_of(sample("image/deep.png")));
    EXPECT_ERROR(data::ImageFolder{root}[0], "1.png", "16 bits", "ImageMode::unchanged");
    EXPECT_CLOSE(data::ImageFolder(root, data::ImageMode::unchanged)[0].first, {{{0, 258, 65535}}}, {0, 0});
    EXPECT_CLOSE(data::ImageFolder(root, data::ImageMode::rgb)[0].first[1], {{0, 1, 255}});
}

TEST_F(ImageFolder, TurnsPhotosUpright) {
    add("a/1.jpg", content_of(sample("image/turned.jpg")));
    EXPECT_EQ(data::ImageFolder(root)[0].first.shape(), Shape(3, 2, 3));
    EXPECT_EQ(data::ImageFolder(root, {.orientation = data::ImageOrientation::stored})[0].first.shape(),
              Shape(3, 3, 2));
}

}  // namespace
}  // namespace tenon::test
