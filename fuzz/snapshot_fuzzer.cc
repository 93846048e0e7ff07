// State files and stacks of layers. They are made by the real writers from arbitrary contents, so
// their checksums hold, and only then sometimes damaged.
#include <unistd.h>

#include <tuple>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "fuzz/input.h"
#include "snapshot/disk.h"
#include "snapshot/memory.h"
#include "snapshot/state.h"
#include "snapshot/working_set.h"
#include "vmm/saved_state.h"

namespace mayfly::fuzz {
namespace {

using base::kPageSize;
using namespace snapshot;

constexpr std::uint64_t kPages = 640;
constexpr std::uint64_t kSize = kPages * kPageSize;

/// Changes or cuts the end of a file, where a layer has its index.
void damage(Input& input, const base::Fd& file) {
  const std::uint64_t size = base::file_size(file, "the file");
  if (input.one_in(8)) {
    const std::uint64_t offset = size - input.below(std::min<std::uint64_t>(size, 200));
    base::write_at(file, offset, base::bytes_in(input.bytes(8)), "the file");
  } else if (input.one_in(16)) {
    std::ignore = ::ftruncate(file.get(), static_cast<off_t>(input.below(size)));
  }
}

std::vector<base::Fd> make_layers(Input& input, LayerKind kind) {
  std::vector<base::Fd> files(input.below(4));
  for (std::uint64_t number = 0; number < files.size(); ++number) {
    LayerIndex index{.kind = static_cast<LayerKind>(input.mostly(std::to_underlying(kind))),
                     .id = LayerId{number + 1},
                     .parent = LayerId{input.mostly(number)},
                     .size = input.mostly(kSize)};
    // Enough extents that not all of them are mapped.
    for (std::uint64_t page = 0, count = input.one_in(8) ? kMaxMappings : 0; page < count; ++page) {
      index.extents.push_back({page * kPageSize, kPageSize, 0});
    }
    while (input.flag()) {
      const std::uint64_t floor = index.extents.empty() ? 0 : index.extents.back().end();
      index.extents.push_back({.start = input.mostly(floor + input.below(64) * kPageSize),
                               .size = input.mostly((1 + input.below(8)) * kPageSize),
                               .file_offset = input.mostly(input.below(8) * kPageSize)});
    }
    files[number] = base::make_memory_file("layer");
    seal_layer(files[number], index, "the layer");
    add_hints(files[number], base::bytes_in(input.bytes(64)), "the layer");
    damage(input, files[number]);
  }
  return files;
}

void fuzz_memory(Input& input) {
  const std::vector<base::Fd> files = make_layers(input, LayerKind::kMemory);
  const auto stack = read_layer_stack(files, LayerKind::kMemory, kSize, "memory");
  base::Mapping ram = base::Mapping::anonymous(kSize);
  load_memory_layers(ram, files, stack);
  for (const base::Fd& file : files) {
    for (const Run& run : read_working_set(file, 0, kSize).read) {
      require(run.start < kSize && run.size <= kSize - run.start, "a hint lies in memory");
    }
  }
  for (const LayerIndex& layer : stack) {
    for (const Extent& extent : layer.extents) {
      // A mapping that reached past the end of its file would raise SIGBUS here.
      std::ignore = std::byte{static_cast<volatile std::byte&>(ram.bytes()[extent.end() - 1])};
    }
  }
}

void fuzz_disk(Input& input) {
  base::Fd image = base::make_memory_file("image");
  std::ignore = ::ftruncate(image.get(), kSize);
  const Disk disk({.image = std::move(image),
                   .layers = make_layers(input, LayerKind::kDisk),
                   .read_only = true},
                  "drive 0");
  for (std::uint64_t offset = 0; offset < kSize;) {
    const Disk::Piece piece = disk.locate(offset, kSize - offset);
    char last = 0;
    require(piece.size > 0 && piece.size <= kSize - offset &&
                ::pread(piece.fd, &last, 1, off_t(piece.file_offset + piece.size - 1)) == 1,
            "every piece of a disk lies inside its file");
    offset += piece.size;
  }
}

void fuzz_state(Input& input) {
  static const std::string kSample = []() noexcept {
    const base::Fd file = base::make_memory_file("state");
    vmm::SavedState state{.memory_bytes = 128 * base::kMiB,
                          .memory_layer = LayerId{1},
                          .devices = base::Value::parse_json(R"({"a": [1]})", "the devices")};
    state.kvm.vcpus.resize(1);
    state.kvm.vcpus[0].msrs.resize(2);
    state.kvm.tsc_khz = 1;
    vmm::write_saved_state(file, state);
    require(vmm::read_saved_state(file).kvm.vcpus.size() == 1, "the sample is a sound state");
    return read_state(file);
  }();
  std::string document = input.one_in(8) ? input.bytes(200) : kSample;
  input.damage(document);
  const base::Fd file = base::make_memory_file("state");
  write_state(file, document);
  if (input.one_in(8)) {
    base::write_at(file, input.below(32), base::bytes_in(input.bytes(4)), "the state");
  }
  damage(input, file);
  vmm::read_saved_state(file);
}

}  // namespace

void fuzz(Input& input) {
  try {
    input.PickValueInArray({fuzz_memory, fuzz_disk, fuzz_state})(input);
  } catch (const base::Error&) {
    // A refusal is the right answer to most inputs.
  }
}

}  // namespace mayfly::fuzz
