#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include <rapidcheck.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/units.h"
#include "snapshot/checksum.h"
#include "snapshot/memory.h"
#include "snapshot/merge.h"
#include "snapshot/state.h"
#include "snapshot/working_set.h"
#include "tests/support/errors.h"

namespace mayfly::snapshot {
namespace {

using base::ErrorKind;
using base::Fd;
using base::kMiB;
using base::kPageSize;
using base::Mapping;
using testing::ElementsAre;
using tests::fails_with;

Fd new_file() { return base::make_memory_file("layer-under-test"); }

void flip_bit(const Fd& file, std::uint64_t offset, int bit) {
  std::byte byte{};
  base::read_at(file, offset, {&byte, 1}, "a file");
  byte ^= std::byte{1} << bit;
  base::write_at(file, offset, {&byte, 1}, "a file");
}

/// Changes each bit from `first` on, and then cuts the file at each of those lengths.
void expect_all_damage_refused(const Fd& file, std::uint64_t first, auto read, const char* name) {
  const std::uint64_t size = base::file_size(file, "a file");
  for (std::uint64_t bit = first * 8; bit < size * 8; ++bit) {
    flip_bit(file, bit / 8, int(bit % 8));
    EXPECT_THAT(read, fails_with(ErrorKind::kCorrupt, name)) << "bit " << bit;
    flip_bit(file, bit / 8, int(bit % 8));
  }
  read();
  for (std::uint64_t length = size; length-- > first;) {
    ASSERT_EQ(::ftruncate(file.get(), off_t(length)), 0);
    EXPECT_THAT(read, fails_with(ErrorKind::kCorrupt, name)) << "length " << length;
  }
}

TEST(State, RefusesEveryChangedBitAndEveryTruncation) {
  const Fd file = new_file();
  write_state(file, "a document");
  EXPECT_EQ(read_state(file), "a document");
  expect_all_damage_refused(file, 0, [&] { read_state(file); }, "the snapshot's state");
}

TEST(State, NamesAVersionThatItCannotRead) {
  const Fd file = new_file();
  write_state(file, "a document");
  flip_bit(file, 8, 1);
  EXPECT_THAT([&] { read_state(file); }, fails_with(ErrorKind::kCorrupt, "format version 3"));
}

Fd sealed(std::vector<Extent> extents, LayerKind kind = LayerKind::kMemory) {
  Fd file = new_file();
  seal_layer(file, {.kind = kind, .id = LayerId{7}, .size = kMiB, .extents = std::move(extents)},
             "a layer");
  return file;
}

TEST(WorkingSet, ComesBackFromALayerThatIsOtherwiseUnchanged) {
  const Fd file = sealed({{.start = kPageSize, .size = kPageSize}});
  EXPECT_EQ(read_working_set(file, 0, kMiB), WorkingSet());
  const WorkingSets sets = {{{.read = {{0, kPageSize}}},
                             {.read = {{kPageSize, 2 * kPageSize}}, .written = {{0, kPageSize}}},
                             {.written = {{3 * kPageSize, kPageSize}}}}};
  add_working_sets(file, sets);
  EXPECT_EQ(read_working_set(file, 0, kMiB), sets[0]);
  EXPECT_EQ(read_working_set(file, 1, kMiB), sets[1]);
  EXPECT_EQ(read_working_set(file, kThawSet, kMiB), sets[kThawSet]);
  EXPECT_THAT(read_layer_index(file, "it").extents, ElementsAre(Extent{kPageSize, kPageSize, 0}));
}

TEST(WorkingSet, ComesBackWholeHoweverManyRunsLieBeforeAndAfterIt) {
  // Hints are read 2,048 at a time, and the first two are checksums.
  for (const std::uint64_t runs : {2045, 2046, 2047, 5000}) {
    WorkingSet scattered;
    for (std::uint64_t run = 0; run < runs; ++run) {
      scattered.read.push_back({2 * run * kPageSize, kPageSize});
    }
    const WorkingSets sets = {{scattered, {.written = {{0, kPageSize}}}, {}, scattered}};
    const Fd file = sealed({});
    add_working_sets(file, sets);
    for (std::size_t which = 0; which < sets.size(); ++which) {
      EXPECT_EQ(read_working_set(file, which, kMaxWorkingSet), sets.at(which));
    }
  }
}

TEST(WorkingSet, ComesBackFromAFileOfItsOwnUnlessItLiesOutsideTheMemory) {
  const WorkingSet set{.read = {{kPageSize, 2 * kPageSize}}, .written = {{kMiB, kPageSize}}};
  const Fd file = pack_working_set(set.read, set.written);
  EXPECT_EQ(unpack_working_set(file, 2 * kMiB), set);
  EXPECT_EQ(unpack_working_set(file, kMiB), WorkingSet());
}

TEST(WorkingSet, IsIgnoredIfItLiesOutsideTheMemoryOrIsTooLarge) {
  const Fd file = sealed({});
  add_working_sets(file, {{{.written = {{kMiB - kPageSize, 2 * kPageSize}}},
                           {.read = {{0, kMaxWorkingSet}, {0, kPageSize}}}}});
  EXPECT_EQ(read_working_set(file, 0, kMiB), WorkingSet());
  EXPECT_EQ(read_working_set(file, 1, 2 * kMaxWorkingSet), WorkingSet());
}

TEST(Layer, RefusesEveryChangedBitOfItsIndexAndEveryTruncation) {
  const Fd file = sealed({{.start = kPageSize, .size = kPageSize}});
  EXPECT_THAT(read_layer_index(file, "it").extents, ElementsAre(Extent{kPageSize, kPageSize, 0}));
  add_checksum(file, "it");
  expect_all_damage_refused(file, kPageSize, [&] { verify_layer(file, "layer 9"); }, "layer 9");
}

TEST(Layer, RefusesAChangedBitInAnyByteOfItsDataHolesOrHints) {
  const Fd file = new_file();
  base::write_at(file, kPageSize + 100, base::bytes_in("balance=1000"), "it");
  seal_layer(file, {.id = LayerId{7}, .size = kMiB, .extents = {{.size = 2 * kPageSize}}}, "it");
  add_working_sets(file, {{{.read = {{0, kPageSize}}}}});
  const std::uint64_t size = base::file_size(file, "it");
  EXPECT_TRUE(add_checksum(file, "it"));
  EXPECT_EQ(base::file_size(file, "it"), size);
  EXPECT_THAT(read_working_set(file, 0, kMiB).read, ElementsAre(snapshot::Run{0, kPageSize}));

  const auto verify = [&] { verify_layer(file, "layer 9"); };
  for (std::uint64_t at = 0; at < size; ++at) {
    flip_bit(file, at, int(at % 8));
    ASSERT_THAT(verify, fails_with(ErrorKind::kCorrupt, "layer 9")) << "byte " << at;
    flip_bit(file, at, int(at % 8));
  }
  verify();
  flip_bit(file, 0, 0);
  EXPECT_FALSE(add_checksum(file, "it"));
  EXPECT_THAT(verify, fails_with(ErrorKind::kCorrupt, "the checksum of its data is wrong"));
}

TEST(Checksum, DependsOnWhereDataLiesButNotOnHoles) {
  const auto checksum_of = [](std::uint64_t offset, std::size_t zeros) {
    const Fd file = new_file();
    base::write_at(file, 0, std::vector<std::byte>(zeros), "it");
    base::write_at(file, offset, base::bytes_in("data"), "it");
    EXPECT_EQ(::ftruncate(file.get(), 1024 * base::kGiB + 5), 0);
    return checksum_file(file, base::file_size(file, "it"), "it");
  };
  EXPECT_EQ(checksum_of(kMiB, 0), checksum_of(kMiB, 2 * kMiB + 1));
  EXPECT_NE(checksum_of(kMiB, 0), checksum_of(kMiB + kPageSize, 0));
  EXPECT_NE(checksum_of(1024 * base::kGiB, 0), checksum_of(1024 * base::kGiB + 1, 0));
}

TEST(Layer, AMergeHasAChecksumAndDoesNotHideDamageInWhatItMerges) {
  std::vector<Fd> files;
  std::vector<LayerIndex> stack;
  for (const std::uint64_t start : {std::uint64_t{0}, std::uint64_t{kPageSize}}) {
    files.push_back(sealed({{.start = start, .size = kPageSize}}));
    add_checksum(files.back(), "it");
    stack.push_back(read_layer_index(files.back(), "it"));
  }
  const Fd merged = new_file();
  merge_layers(files, stack, merged);
  verify_layer(merged, "it");
  flip_bit(merged, 9, 3);
  EXPECT_THAT([&] { verify_layer(merged, "it"); }, fails_with(ErrorKind::kCorrupt, "its data"));
  flip_bit(files[0], 9, 3);
  EXPECT_THAT([&] { merge_layers(files, stack, new_file()); },
              fails_with(ErrorKind::kCorrupt, "its data"));
}

TEST(Layer, RefusesExtentsThatAreOutOfPlaceThoughTheChecksumIsRight) {
  const std::vector<std::vector<Extent>> cases = {
      {{.size = 0}},
      {{.start = 512, .size = kPageSize}},
      {{.start = kMiB, .size = kPageSize}},
      {{.start = -kPageSize, .size = 2 * kPageSize}},
      {{.size = 2 * kPageSize, .file_offset = -kPageSize}},
      {{.size = 2 * kPageSize}, {.start = kPageSize, .size = kPageSize}},
  };
  for (const auto& extents : cases) {
    EXPECT_THAT([&] { read_layer_index(sealed(extents), "it"); },
                fails_with(ErrorKind::kCorrupt, "out of place"));
  }
}

TEST(Layer, AStackRefusesAnotherKindAnotherSizeAndTooManyLayers) {
  std::vector<Fd> files;
  files.push_back(sealed({}, LayerKind::kDisk));
  EXPECT_THAT([&] { read_layer_stack(files, LayerKind::kMemory, kMiB, "memory"); },
              fails_with(ErrorKind::kCorrupt, "memory layer 0 is not a layer of memory"));
  EXPECT_THAT([&] { read_layer_stack(files, LayerKind::kDisk, 2 * kMiB, "drive 0"); },
              fails_with(ErrorKind::kCorrupt, "was saved from 1048576 bytes"));
  files.resize(kMaxLayers + 1);
  EXPECT_THAT([&] { read_layer_stack(files, LayerKind::kDisk, kMiB, "drive 0"); },
              fails_with(ErrorKind::kTooLarge, "the limit is 64"));
}

/// RAM that is written and saved as a VM's is.
struct History {
  explicit History(std::uint64_t size) : ram(Mapping::anonymous(size)) {}

  void write(std::uint64_t page, std::uint64_t count, std::uint8_t value) {
    for (std::uint64_t at = page; at < page + count; ++at) {
      ram.bytes()[at * kPageSize + at % kPageSize] = std::byte{value};
    }
    written.add({.start = page * kPageSize, .size = count * kPageSize});
  }

  LayerIndex save() {
    LayerIndex index = write_memory_layer(files.emplace_back(new_file()), ram.bytes(),
                                          std::exchange(written, {}), newest);
    newest = index.id;
    return index;
  }

  Mapping restore() const {
    Mapping copy = Mapping::anonymous(ram.bytes().size());
    load_memory_layers(copy, files,
                       read_layer_stack(files, LayerKind::kMemory, ram.bytes().size(), "memory"));
    return copy;
  }

  bool matches(const Mapping& other) const {
    return base::as_text(ram.bytes()) == base::as_text(other.bytes());
  }

  Mapping ram;
  PageSet written;
  LayerId newest = LayerId::kNone;
  std::vector<Fd> files;
};

std::size_t mapped_extents() {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.contains("layer-under-test") ? 1 : 0;
  }
  return count;
}

TEST(Memory, AnyStackOfLayersRestoresTheLastBytesWritten) {
  EXPECT_TRUE(rc::check([] {
    constexpr int kPages = 1500;
    History history(kPages * kPageSize);
    for (int layers = *rc::gen::inRange(1, 6); layers > 0; --layers) {
      // Enough short runs, at times, to pass the limit on mappings.
      for (int runs = *rc::gen::inRange(0, 300); runs > 0; --runs) {
        const int page = *rc::gen::resize(100, rc::gen::inRange(0, kPages - 70));
        history.write(page, *rc::gen::element(1, 1, 1, 1, 1, 2, 3, runs % 50 == 0 ? 70 : 1),
                      *rc::gen::inRange(0, 3));
      }
      history.save();
    }
    RC_ASSERT(history.matches(history.restore()));
  }));
}

TEST(Memory, AFullLayerLeavesOutLongRunsOfZerosAndReadsOnlyWhatWasWritten) {
  History history(64 * kMiB);
  history.write(0, 1, 1);
  history.write(3, 1, 1);
  history.write(1000, 500, 0);
  history.write(2000, 2, 1);
  ASSERT_EQ(::mprotect(&history.ram.bytes()[16 * kMiB], 48 * kMiB, PROT_NONE), 0);
  EXPECT_THAT(history.save().extents,
              ElementsAre(Extent{0, 4 * kPageSize, 0},
                          Extent{2000 * kPageSize, 2 * kPageSize, 4 * kPageSize}));
}

TEST(Memory, ScatteredPagesTakeFewMappings) {
  History history(128 * kMiB);
  for (std::uint64_t page = 0, gap = 70; page < 128 * kMiB / kPageSize; page += ++gap) {
    history.write(page, 1, 1);
  }
  EXPECT_EQ(history.save().extents.size(), kMaxMappings / 4);
  for (std::uint64_t run = 0; run < 2000; ++run) {
    history.write(run * 16, 1 + run % 10, 2);
  }
  EXPECT_EQ(history.save().extents.size(), 2000);

  const Mapping restored = history.restore();
  EXPECT_TRUE(history.matches(restored));
  // A mapping that lands inside an older one splits it in two.
  EXPECT_THAT(mapped_extents(), testing::AllOf(testing::Gt(0), testing::Le(2 * kMaxMappings)));
}

TEST(Memory, LongExtentsAreMappedHoweverManyThereAre) {
  constexpr std::uint64_t kPages = 2 * kMiB / kPageSize;
  History history((kMaxMappings + 1) * 4 * kMiB);
  history.save();
  for (std::uint64_t run = 0; run <= kMaxMappings; ++run) {
    history.written.add({.start = run * 2 * kPages * kPageSize, .size = kPages * kPageSize});
  }
  history.save();
  const Mapping restored = history.restore();
  EXPECT_EQ(mapped_extents(), kMaxMappings + 1);
}

TEST(Memory, ARestoreCopiesNothingAndItsWritesStayPrivate) {
  History history(kMiB);
  history.write(0, 2, 1);
  history.save();
  const Mapping first = history.restore();
  const Mapping second = history.restore();
  first.bytes()[0] = std::byte{9};
  EXPECT_TRUE(history.matches(second));

  // Only a mapping can show a change that is made to the file afterwards.
  flip_bit(history.files[0], kPageSize, 2);
  EXPECT_EQ(first.bytes()[kPageSize], std::byte{4});
}

}  // namespace
}  // namespace mayfly::snapshot
