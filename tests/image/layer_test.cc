#include <algorithm>

#include <gmock/gmock.h>

#include "tests/image/disk_reader.h"
#include "tests/image/samples.h"
#include "tests/support/errors.h"

namespace mayfly::image {
namespace {

using base::ErrorKind;
using testing::ElementsAre;
using testing::IsEmpty;
using tests::fails_with;

class Layers : public testing::Test {
 protected:
  DiskReader disk(const std::vector<Layer>& layers, const Budget& budget = {}) {
    std::vector<std::string> tars(layers.size());
    std::ranges::transform(layers, tars.begin(), tar_of);
    return disk_from_bytes(tars, budget);
  }

  DiskReader disk_from_bytes(const std::vector<std::string>& layers, const Budget& budget = {}) {
    return DiskReader(disk_of(folder_, layers, 16 * base::kMiB, budget));
  }

  auto reading(const Layer& layer, const Budget& budget = {}) {
    return [=, this] { disk({layer}, budget); };
  }

  auto reading_bytes(const std::string& layer, const Budget& budget = {}) {
    return [=, this] { disk_from_bytes({layer}, budget); };
  }

 private:
  TempFolder folder_;
};

TEST_F(Layers, MayBePlainGzipZstdOrEmpty) {
  const auto read = disk_from_bytes({tar_of({{"a", "1"}}), compressed(tar_of({{"b", "2"}}), "gzip"),
                                     compressed(tar_of({{"c", "3"}}), "zstd"), tar_of({}), "",
                                     compressed("", "gzip")});
  EXPECT_EQ(read.contents("a") + read.contents("b") + read.contents("c"), "123");
}

TEST_F(Layers, AreRefusedIfDamaged) {
  const std::string tar = tar_of({{"a", std::string(5000, 'x')}, {"b", "2"}});
  const std::string gzip = compressed(tar, "gzip");
  std::string bad_header = tar;
  bad_header[512 + 5120] = 'c';
  for (const std::string& bytes :
       {std::string(2000, 'x'), tar.substr(0, 3000), bad_header, gzip.substr(0, gzip.size() / 2)}) {
    EXPECT_THAT(reading_bytes(bytes), fails_with(ErrorKind::kCorrupt, "cannot read it as a tar"));
  }
}

TEST_F(Layers, KeepModesOwnersTimesAndCapabilities) {
  const std::string capability = std::string("\1\0\0\2\0\x20", 6) + std::string(14, '\0');
  const auto read = disk({{a_folder("./", 0750),
                           a_folder("tmp/", 01777),
                           {.path = "ping",
                            .contents = "program",
                            .mode = 06755,
                            .pax = {{"uid", "4000000000"},
                                    {"gid", "70000"},
                                    {"mtime", "5000000000.25"},
                                    {"SCHILY.xattr.security.capability", capability}}}}});
  EXPECT_EQ(read.inode("/").i_mode, S_IFDIR | 0750);
  EXPECT_EQ(read.inode("tmp").i_mode, S_IFDIR | 01777);
  const auto ping = read.inode("ping");
  EXPECT_EQ(ping.i_mode, S_IFREG | 06755);
  EXPECT_EQ(static_cast<std::uint32_t>(inode_uid(ping)), 4'000'000'000);
  EXPECT_EQ(inode_gid(ping), 70'000);
  EXPECT_EQ(ping.i_mtime, 5'000'000'000 - (1LL << 32));
  EXPECT_EQ(ping.i_mtime_extra, 250'000'000 << 2 | 1);
  EXPECT_EQ(read.attribute("ping", "security.capability"), capability);
  EXPECT_EQ(read.contents("ping"), "program");
}

TEST_F(Layers, GetTheNearestTimeThatExt4Has) {
  const auto read = disk({{{.path = "early", .pax = {{"mtime", "-99999999999"}}},
                           {.path = "late", .pax = {{"mtime", "99999999999"}}}}});
  EXPECT_EQ(read.inode("early").i_mtime, 0x8000'0000);
  EXPECT_EQ(read.inode("early").i_mtime_extra, 0);
  EXPECT_EQ(read.inode("late").i_mtime_extra, 2);
}

TEST_F(Layers, MayNotHaveAnOwnerBeyond32Bits) {
  EXPECT_THAT(reading({{.path = "a", .pax = {{"uid", "4294967296"}}}}),
              fails_with(ErrorKind::kInvalid, "not 32 bits"));
}

TEST_F(Layers, KeepTheBytesOfNames) {
  // "é" as NFD and as NFC, Latin-1, and the Kelvin sign, which normalises to ASCII.
  for (const std::string name : {"cafe\xcc\x81", "caf\xc3\xa9", "caf\xe9\xff", "\xe2\x84\xaa"}) {
    const auto read = disk(
        {{{"ustar/" + name, "1"},
          {.path = "x", .contents = "2", .pax = {{"path", "pax/" + name}}},
          {.path = "soft", .type = '2', .target = "x", .pax = {{"linkpath", name}}},
          {.path = "hard", .type = '1', .target = "x", .pax = {{"linkpath", "pax/" + name}}}}});
    EXPECT_THAT(read.names("ustar"), ElementsAre(name));
    EXPECT_THAT(read.names("pax"), ElementsAre(name));
    EXPECT_EQ(read.contents("soft"), name);
    EXPECT_EQ(read.contents("hard"), "2");
  }
}

TEST_F(Layers, KeepSymlinksOfEveryLength) {
  Layer layer;
  for (const std::size_t size : {1, 59, 60, 4095}) {
    layer.push_back(a_symlink(std::to_string(size), std::string(size, 't')));
  }
  const auto read = disk({layer});
  for (const TarEntry& link : layer) {
    EXPECT_EQ(read.inode(link.path).i_mode, S_IFLNK | 0777);
    EXPECT_EQ(read.contents(link.path), link.target);
  }
  EXPECT_THAT(reading({a_symlink("a", std::string(4096, 't'))}),
              fails_with(ErrorKind::kInvalid, "1 to 4095 bytes"));
}

TEST_F(Layers, KeepFifosAndLeaveOutDevices) {
  const auto read = disk({{{"dev/null", "a file"}},
                          {{.path = "dev/null", .type = '3'},
                           {.path = "dev/sda", .type = '4'},
                           a_hard_link("dev/root", "dev/sda"),
                           {.path = "dev/pipe", .type = '6'}}});
  EXPECT_THAT(read.names("dev"), ElementsAre("pipe"));
  EXPECT_EQ(read.inode("dev/pipe").i_mode, S_IFIFO | 0644);
}

TEST_F(Layers, ShareAnInodeAmongHardLinksUntilOneIsReplaced) {
  const auto read = disk({{{"a", "old"}, a_hard_link("b", "a"), a_hard_link("c", "./a")},
                          {a_hard_link("d/e", "/b"), {"a", "new"}, {".wh.c"}}});
  EXPECT_EQ(read.contents("a"), "new");
  EXPECT_EQ(read.contents("b"), "old");
  EXPECT_EQ(read.number("b"), read.number("d/e"));
  EXPECT_EQ(read.inode("b").i_links_count, 2);
}

TEST_F(Layers, MayHardLinkOnlyToAFileThatIsThere) {
  for (const char* target : {"missing", "d", "/", "missing/a"}) {
    EXPECT_THAT(reading({a_folder("d"), a_hard_link("a", target)}),
                fails_with(ErrorKind::kInvalid, "no file in the image"));
  }
}

TEST_F(Layers, ReplaceAnEntryOfAnotherTypeAndMergeFolders) {
  const auto read =
      disk({{{"a/x"}, {"b"}, a_symlink("c", "d"), {"d/x"}, {"e"}},
            {{"a", "file"}, a_folder("b"), a_folder("c"), a_folder("d", 0700), {"d/y"}, {"e/x"}}});
  EXPECT_EQ(read.contents("a"), "file");
  EXPECT_THAT(read.names("b"), IsEmpty());
  EXPECT_THAT(read.names("c"), IsEmpty());
  EXPECT_THAT(read.names("d"), ElementsAre("x", "y"));
  EXPECT_EQ(read.inode("d").i_mode, S_IFDIR | 0700);
  EXPECT_THAT(read.names("e"), ElementsAre("x"));
  EXPECT_EQ(read.inode("e").i_mode, S_IFDIR | 0755);
}

TEST_F(Layers, HideOnlyLowerLayersWhateverTheOrderOfTheirWhiteouts) {
  const Layer lower = {{"gone"},           {"tree/deep/x"},         {"both", "old"}, {"opaque/old"},
                       {"opaque/sub/old"}, a_folder("again", 0700), {"again/old"},   {"kept"}};
  Layer upper = {{".wh.gone"},       {".wh.tree"},  {".wh.both"},  {"both", "new"},
                 {".wh.again"},      {"again/new"}, {".wh.never"}, {"opaque/.wh..wh..opq"},
                 {"opaque/sub/new"}, {".wh..."},    {".wh."},      {".wh..wh.plnk/1"}};
  for (int order = 0; order < 2; ++order) {
    const auto read = disk({lower, upper});
    EXPECT_THAT(read.names("/"), ElementsAre("again", "both", "kept", "opaque"));
    EXPECT_EQ(read.contents("both"), "new");
    EXPECT_THAT(read.names("again"), ElementsAre("new"));
    EXPECT_EQ(read.inode("again").i_mode, S_IFDIR | 0755);
    EXPECT_THAT(read.names("opaque"), ElementsAre("sub"));
    EXPECT_THAT(read.names("opaque/sub"), ElementsAre("new"));
    std::ranges::reverse(upper);
  }
}

TEST_F(Layers, HideThroughASymlinkOnlyIfItIsALowerOneThatStays) {
  const auto read =
      disk({{{"real/x"}, {"real/y"}, a_symlink("a", "real"), a_symlink("b", "real"), {"c/x"}},
            {{"a/.wh.y"}, {"b/.wh..wh..opq"}, a_folder("b"), a_symlink("c", "real"), {"c/.wh.x"}}});
  EXPECT_THAT(read.names("real"), ElementsAre("x"));
}

TEST_F(Layers, ResolveSymlinksInParentsWithinTheRoot) {
  const auto read = disk({{a_folder("usr/lib"), a_symlink("lib", "usr/lib"),
                           a_symlink("var/run", "/run"), a_symlink("var/up", "../../../../usr")},
                          {{"lib/a"}, {"var/run/b"}, {"var/up/lib/c"}, {"/usr/x/../lib/d"}}});
  EXPECT_THAT(read.names("usr/lib"), ElementsAre("a", "c", "d"));
  EXPECT_THAT(read.names("run"), ElementsAre("b"));
  EXPECT_EQ(read.contents("lib"), "usr/lib");
}

TEST_F(Layers, MayNotLeadThroughALoopOfSymlinks) {
  EXPECT_THAT(reading({a_symlink("a", "b"), a_symlink("b", "/a"), {"a/x"}}),
              fails_with(ErrorKind::kInvalid, "\"a/x\" leads through too many symlinks"));
}

TEST_F(Layers, MayNotLeaveOrReplaceTheRoot) {
  for (const TarEntry& entry :
       Layer{{"a/../../x"}, {"/../x"}, {"../.wh.x"}, a_hard_link("a", "../x")}) {
    const std::string named = entry.target.empty() ? entry.path : entry.target;
    EXPECT_THAT(reading({entry}), fails_with(ErrorKind::kInvalid, named + "\" leads outside"));
  }
  EXPECT_THAT(reading({{"../\x1b[2J\n"}}), fails_with(ErrorKind::kInvalid, R"("../\x1b[2J\x0a")"));
  EXPECT_THAT(reading({a_symlink(".", "a")}), fails_with(ErrorKind::kInvalid, "the image's root"));
  EXPECT_THAT(reading({{"a"}, a_hard_link(".", "a")}),
              fails_with(ErrorKind::kInvalid, "the image's root"));
}

TEST_F(Layers, KeepTheHolesOfSparseFiles) {
  const auto read =
      disk({{a_sparse_file("a", 3'000'000, {{5000, "one"}, {1'000'000, "two"}}), {"b", "after"}}});
  std::string expected(3'000'000, '\0');
  expected.replace(5000, 3, "one").replace(1'000'000, 3, "two");
  EXPECT_TRUE(read.contents("a") == expected);
  EXPECT_EQ(read.inode("a").i_blocks * 512, 2 * kBlockBytes);
  EXPECT_EQ(read.contents("b"), "after");
}

TEST_F(Layers, AreRefusedPastTheLimitsOnPaths) {
  std::string deep;
  for (std::size_t i = 1; i < kMaxDepth; ++i) {
    deep += "d/";
  }
  EXPECT_EQ(disk({{{deep + std::string(255, 'n'), "1"}}}).contents(deep + std::string(255, 'n')),
            "1");
  EXPECT_THAT(reading({{deep + "d/x"}}), fails_with(ErrorKind::kTooLarge, "128 folders"));
  EXPECT_THAT(reading({a_symlink("a", deep), {"a/d/x"}}),
              fails_with(ErrorKind::kTooLarge, "128 folders"));
  EXPECT_THAT(reading({{std::string(256, 'n')}}), fails_with(ErrorKind::kTooLarge, "255 bytes"));
  EXPECT_THAT(reading({{std::string(4096, 'n')}}), fails_with(ErrorKind::kTooLarge, "4095 bytes"));
}

TEST_F(Layers, AreRefusedOnceTheBudgetIsSpent) {
  const Budget few = {.entries = {3, "entries"}};
  EXPECT_THAT(reading({{"a"}, {"a"}, {"a"}, {".wh.a"}}, few),
              fails_with(ErrorKind::kTooLarge, "3 entries"));
  EXPECT_THAT(reading({{"a/b/c/d"}}, few), fails_with(ErrorKind::kTooLarge, "3 entries"));
  EXPECT_THAT(reading({a_symlink("a", "0123456789")}, {.path_bytes = {10, "bytes of paths"}}),
              fails_with(ErrorKind::kTooLarge, "10 bytes of paths"));

  const Budget small = {.unpacked_bytes = {100'000, "bytes"}};
  const std::string filler(60'000, 'x');
  for (const TarEntry& entry : Layer{{"a", filler},
                                     {".wh.a", filler},
                                     {.path = "a", .pax = {{"comment", filler}}},
                                     a_sparse_file("a", 1, {{0, filler}})}) {
    EXPECT_THAT(reading_bytes(compressed(tar_of({entry, entry, {"b"}}), "zstd"), small),
                fails_with(ErrorKind::kTooLarge, "100000 bytes"));
  }
}

TEST_F(Layers, AreRefusedForTheSizeThatASparseFileClaims) {
  EXPECT_THAT(reading({a_sparse_file("a", 1ULL << 50, {{0, "x"}})}),
              fails_with(ErrorKind::kTooLarge, "68719476736 bytes when unpacked"));
}

TEST_F(Layers, AreRefusedForASparseMapWithoutEnd) {
  TarEntry entry = a_sparse_file("a", 1, {});
  entry.contents = "999999999\n";
  while (entry.contents.size() < 5 * base::kMiB) {
    entry.contents += std::string(80, '0') + "\n";
  }
  EXPECT_THAT(reading({entry}), fails_with(ErrorKind::kTooLarge, "header is larger"));
}

}  // namespace
}  // namespace mayfly::image
