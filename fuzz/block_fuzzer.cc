#include <linux/virtio_blk.h>
#include <unistd.h>

#include "base/file.h"
#include "devices/virtio/block.h"
#include "fuzz/guest.h"

namespace mayfly::fuzz {

using devices::DiskIo;

void fuzz(Input& input) {
  constexpr std::uint64_t kSectors = 61;
  const std::string content(kSectors * 512, 'i');
  const base::Fd image = base::make_memory_file("image");
  base::write_at(image, 0, base::bytes_in(content), "the image");
  const bool layered = !input.one_in(3);
  const bool read_only = input.one_in(8);

  devices::EventLoop loop;
  DiskIo io(loop, input.one_in(8) ? DiskIo::Engine::kRing : DiskIo::Engine::kBlocking);
  Guest guest(loop, input);
  devices::virtio::Block* block = nullptr;
  const auto plug = [&] {
    snapshot::Disk disk({.image = image.duplicate(),
                         .private_layer = layered ? base::make_memory_file("layer") : base::Fd(),
                         .read_only = read_only},
                        "drive 0");
    block = &guest.driver().plug<devices::virtio::Block>(io, std::move(disk), "id");
  };
  guest.play(plug, [&] {
    if (layered && input.one_in(16)) {
      guest.driver().transport().pause();
      block->disk().seal();
      block->disk().continue_in(base::make_memory_file("layer"));
      guest.driver().transport().resume();
    }
    const virtio_blk_outhdr header{
        .type = input.PickValueInArray<std::uint32_t>(
            {VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT, VIRTIO_BLK_T_FLUSH, VIRTIO_BLK_T_GET_ID, 99}),
        .sector = input.mostly_below(kSectors + 2)};
    const std::uint32_t size = input.mostly(512 * input.below(24)) % 65536;
    const std::uint32_t out = header.type == VIRTIO_BLK_T_OUT ? size : 0;
    guest.submit(0, tests::text_of(header) + std::string(out, 'w'), size - out + 1);
  });

  ::lseek(image.get(), 0, SEEK_SET);
  const std::string after = base::read_all(image.get(), base::kMiB, "the image");
  require(after.size() == content.size(), "an image keeps its size");
  require(after == content || !(layered || read_only), "a shared image is never written");
}

}  // namespace mayfly::fuzz
