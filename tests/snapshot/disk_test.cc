#include "snapshot/disk.h"

#include <unistd.h>

#include <rapidcheck.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/units.h"
#include "tests/support/errors.h"

namespace mayfly::snapshot {
namespace {

using base::ErrorKind;
using tests::fails_with;

/// The files of a disk, which outlive any Disk that is opened on them.
struct Stack {
  explicit Stack(std::string_view content) {
    base::write_at(image, 0, base::bytes_in(content), "the image");
  }

  Disk open() {
    Disk::Files files{.image = image.duplicate(), .private_layer = new_private_layer()};
    for (const base::Fd& layer : layers) {
      files.layers.push_back(layer.duplicate());
    }
    return {std::move(files), "drive 0"};
  }

  void seal(Disk& disk) {
    const LayerId id = disk.seal();
    layers.push_back(std::move(private_layer));
    disk.continue_in(new_private_layer());
    EXPECT_EQ(disk.newest_layer(), id);
  }

  base::Fd new_private_layer() {
    private_layer = base::make_memory_file("layer");
    return private_layer.duplicate();
  }

  base::Fd image = base::make_memory_file("image");
  std::vector<base::Fd> layers;
  base::Fd private_layer;
};

void write(Disk& disk, std::uint64_t offset, std::string_view data) {
  ASSERT_EQ(::pwrite(disk.write_target(), data.data(), data.size(), offset), std::ssize(data));
  disk.mark_written(offset, data.size());
}

std::string read(const Disk& disk, std::uint64_t offset, std::uint64_t size) {
  std::string data(size, '?');
  for (std::uint64_t done = 0; done < size;) {
    const Disk::Piece piece = disk.locate(offset + done, size - done);
    EXPECT_EQ(::pread(piece.fd, &data[done], piece.size, piece.file_offset), ssize_t(piece.size));
    done += piece.size;
  }
  return data;
}

TEST(Disk, BehavesLikeAStringThroughSealsAndReopenings) {
  EXPECT_TRUE(rc::check([] {
    const auto below = [](std::uint64_t limit) {
      return *rc::gen::resize(100, rc::gen::inRange<std::uint64_t>(0, limit));
    };
    const std::uint64_t sectors = 1 + below(80);
    std::string model;
    for (std::uint64_t sector = 0; sector < sectors; ++sector) {
      model.append(kSectorSize, static_cast<char>(sector));
    }
    const std::string original = model;
    std::string sealed = model;
    Stack stack(model);
    Disk disk = stack.open();

    for (int step = 0; step < 30; ++step) {
      const std::uint64_t offset = below(sectors) * kSectorSize;
      const std::uint64_t size = std::min((1 + below(20)) * kSectorSize, model.size() - offset);
      const std::uint64_t choice = below(10);
      if (choice < 5) {
        write(disk, offset, std::string(size, static_cast<char>(100 + step)));
        model.replace(offset, size, size, static_cast<char>(100 + step));
      } else if (choice < 7) {
        stack.seal(disk);
        sealed = model;
      } else if (choice == 7) {
        disk.seal();
        disk.unseal();
      } else if (choice == 8) {
        disk = stack.open();
        model = sealed;
      }
      RC_ASSERT(read(disk, offset, size) == model.substr(offset, size));
      RC_ASSERT(read(disk, 0, model.size()) == model);
    }
    stack.layers.clear();
    RC_ASSERT(read(stack.open(), 0, model.size()) == original);
  }));
}

TEST(Disk, RefusesToSealMoreLayersThanCanBeOpened) {
  Stack stack(std::string(4096, 'x'));
  Disk disk = stack.open();
  for (std::size_t i = 0; i < kMaxLayers; ++i) {
    stack.seal(disk);
  }
  EXPECT_THAT([&] { disk.seal(); }, tests::fails_with(base::ErrorKind::kTooLarge, "64"));
  EXPECT_EQ(read(stack.open(), 0, 512), std::string(512, 'x'));
}

TEST(Disk, CostsWhatWasWrittenAndNotItsSize) {
  constexpr std::uint64_t kSize = 4096 * base::kGiB;
  Stack stack("");
  ASSERT_EQ(::ftruncate(stack.image.get(), kSize + 100), 0);
  Disk disk = stack.open();
  EXPECT_EQ(disk.size(), kSize);
  write(disk, kSize / 2 - 512, std::string(1024, 'x'));
  stack.seal(disk);

  EXPECT_EQ(read_layer_index(stack.layers[0], "it").extents,
            (std::vector<Extent>{{kSize / 2 - 4096, 8192, kSize / 2 - 4096}}));
  EXPECT_EQ(read(stack.open(), kSize / 2, 1024), std::string(512, 'x') + std::string(512, '\0'));
}

TEST(Disk, RefusesByNameALayerThatIsTruncatedAlteredOrOutOfPlace) {
  Stack stack(std::string(8192, 'i'));
  Disk disk = stack.open();
  for (const char fill : {'a', 'b'}) {
    write(disk, 0, std::string(512, fill));
    stack.seal(disk);
  }
  const auto open = [&] { stack.open(); };
  std::swap(stack.layers[0], stack.layers[1]);
  EXPECT_THAT(open, fails_with(ErrorKind::kCorrupt, "drive 0 layer 0"));
  std::swap(stack.layers[0], stack.layers[1]);

  base::write_at(stack.layers[1], 4096 + 1, base::bytes_in("\x10"), "it");
  EXPECT_THAT(open, fails_with(ErrorKind::kCorrupt, "drive 0 layer 1 is damaged"));
  ASSERT_EQ(::ftruncate(stack.layers[1].get(), 4100), 0);
  EXPECT_THAT(open, fails_with(ErrorKind::kCorrupt, "drive 0 layer 1 is truncated"));
}

TEST(Disk, RefusesFilesThatWouldLoseWrites) {
  Stack stack(std::string(4096, 'i'));
  Disk disk = stack.open();
  stack.seal(disk);
  EXPECT_THAT(
      [&] {
        Disk({.image = stack.image.duplicate(), .private_layer = stack.layers[0].duplicate()}, "d");
      },
      fails_with(ErrorKind::kInvalid, "must be an empty file"));
  EXPECT_THAT(
      [&] { Disk({.image = stack.image.duplicate(), .layers = std::move(stack.layers)}, "d"); },
      fails_with(ErrorKind::kInvalid, "needs a private layer"));
}

}  // namespace
}  // namespace mayfly::snapshot
