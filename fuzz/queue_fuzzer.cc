// A queue whose rings, descriptors and buffers all overlap in a few pages of arbitrary bytes.
#include <algorithm>
#include <cstring>
#include <tuple>

#include "devices/virtio/queue.h"
#include "fuzz/input.h"
#include "tests/devices/driver.h"

namespace mayfly::fuzz {

using base::kPageSize;

void fuzz(Input& input) {
  base::GuestMemory memory({{{0}, 2 * kPageSize}, {{3 * kPageSize}, kPageSize}});
  const std::span<std::byte> ram = memory.mapping().bytes();
  const auto put = [&](std::uint64_t offset, const auto& object) {
    std::ranges::copy(base::bytes_of(object), ram.subspan(offset).begin());
  };
  const devices::virtio::QueueLayout layout{
      .size = static_cast<std::uint32_t>(input.mostly(1 << input.below(5))),
      .descriptors = {input.mostly(0)},
      .available = {input.mostly(512)},
      .used = {input.mostly(kPageSize)}};
  auto offered = static_cast<std::uint16_t>(input.mostly(0xfffe));
  devices::virtio::Queue queue(memory, layout, input.below(4) * tests::kIndirect, offered);

  while (input.has_more() && !queue.broken()) {
    while (input.flag()) {
      put(16 * input.below(32),
          tests::Descriptor{.address = input.mostly(16 * input.below(input.flag() ? 32 : 1024)),
                            .size = static_cast<std::uint32_t>(input.mostly(8 * input.below(32))),
                            .flags = static_cast<std::uint16_t>(input.below(8)),
                            .next = static_cast<std::uint16_t>(input.mostly_below(16))});
    }
    put(516 + 2 * input.below(16), static_cast<std::uint16_t>(input.mostly_below(16)));
    put(514, offered = input.mostly(offered + 1));

    const std::vector before(ram.begin(), ram.end());
    memory.clear_written();
    if (auto chain = queue.pop()) {
      const std::size_t room = chain->writer().remaining();
      chain->reader().skip(input.below(64));
      chain->reader().read<std::uint64_t>();
      const std::string reply = input.bytes(32);
      require(chain->writer().write(base::bytes_in(reply)) == std::min(room, reply.size()),
              "a writer takes what fits");
      queue.complete(std::move(*chain));
    }
    std::ignore = queue.publish();
    queue.watch_offers();
    for (std::size_t page = 0; page < 3; ++page) {
      require((memory.written()[0] >> page & 1) != 0 ||
                  std::memcmp(&ram[page * kPageSize], &before[page * kPageSize], kPageSize) == 0,
              "a page that changed counts as written");
    }
  }
}

}  // namespace mayfly::fuzz
