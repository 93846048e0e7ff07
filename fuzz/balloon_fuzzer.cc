// The balloon, in front of real RAM that is partly mapped from a file.
#include <algorithm>

#include "base/file.h"
#include "devices/virtio/balloon.h"
#include "fuzz/guest.h"
#include "vmm/backing.h"

namespace mayfly::fuzz {
namespace {

using devices::virtio::Balloon;

constexpr snapshot::Extent kLayer{.start = 3 * base::kMiB + base::kPageSize, .size = base::kMiB};

/// Unlike Guest::submit(), this offers any part of RAM, the rings included.
void report(tests::Driver& driver, Input& input) {
  tests::Ring& ring = driver.ring(Balloon::kReportQueue);
  const auto count = static_cast<std::uint16_t>(1 + input.below(std::min(ring.layout().size, 8U)));
  for (std::uint16_t index = 0; index < count; ++index) {
    const std::uint64_t start = input.mostly_below(tests::kRamSize);
    const std::uint64_t size = input.mostly_below(tests::kRamSize - start % tests::kRamSize);
    const std::uint16_t more = index + 1 < count ? tests::Descriptor::kNext : 0;
    ring.set_descriptor(index,
                        {.address = start,
                         .size = static_cast<std::uint32_t>(size),
                         .flags = static_cast<std::uint16_t>(tests::Descriptor::kWrite | more),
                         .next = static_cast<std::uint16_t>(index + 1)});
  }
  ring.offer_head(0);
  driver.notify(Balloon::kReportQueue);
}

}  // namespace

void fuzz(Input& input) {
  static const base::Fd kFile = [] {
    base::Fd file = base::make_memory_file("layer");
    base::write_all(file.get(), std::string(kLayer.size, 'x'), "the layer");
    return file;
  }();
  devices::EventLoop loop;
  Guest guest(loop, input);
  tests::Ram& ram = guest.driver().ram();
  vmm::Backing backing(ram.mapping().bytes(), /*small_pages=*/true);
  ram.mapping().overlay(kLayer.start, kLayer.size, kFile, 0);
  backing.note_layers(std::vector{snapshot::LayerIndex{.extents = {kLayer}}});

  const auto discard = [&](base::GuestAddress start, std::size_t size) {
    require(ram.slice(start, size).has_value(), "only RAM is discarded");
    require(size <= Balloon::kMaxPieceBytes, "a piece is bounded");
    const snapshot::Run run = backing.zeroable_part({start.value, size});
    if (run.size == 0) {
      return;
    }
    require(run.start >= start.value && run.end() <= start.value + size,
            "only what was reported is zeroed");
    require(backing.zero(run), "the host takes the pages");
    const std::uint64_t probe = run.start + input.below(run.size);
    require(ram.mapping().bytes()[probe] == std::byte{}, "a discarded page reads as zeros");
  };
  guest.play([&] { guest.driver().plug<Balloon>(discard); },
             [&] {
               if (input.one_in(4)) {
                 guest.submit(input.below(3), input.bytes(8), input.below(8192));
               } else {
                 report(guest.driver(), input);
               }
             });
}

}  // namespace mayfly::fuzz
