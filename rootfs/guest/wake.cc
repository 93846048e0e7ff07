#include "rootfs/guest/wake.h"

#include <linux/random.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <ctime>

#include "rootfs/guest/hosts_file.h"
#include "rootfs/guest/network.h"
#include "rootfs/guest/trust.h"

namespace mayfly::rootfs {

void wake_up(const protocol::guest::Wake& wake, const base::Fd& generator, bool is_pristine) {
  // rand_pool_info, with its flexible array filled in.
  const struct {
    int bits;
    int size;
    decltype(wake.entropy) bytes;
  } seed{sizeof(wake.entropy) * CHAR_BIT, sizeof(wake.entropy), wake.entropy};
  base::check(::ioctl(generator.get(), RNDADDENTROPY, &seed), "cannot add entropy");
  // Left alone, the kernel would go on with the snapshot's key for up to a minute.
  base::check(::ioctl(generator.get(), RNDRESEEDCRNG), "cannot reseed the kernel's generator");

  const auto seconds = std::chrono::floor<std::chrono::seconds>(wake.now);
  const timespec now{.tv_sec = seconds.time_since_epoch().count(),
                     .tv_nsec = std::chrono::nanoseconds(wake.now - seconds).count()};
  base::check(::clock_settime(CLOCK_REALTIME, &now), "cannot set the clock");

  const std::size_t length = std::min<std::size_t>(wake.sandbox_id.size(), HOST_NAME_MAX);
  base::check(::sethostname(wake.sandbox_id.data(), length), "cannot set the host name");
  name_in_hosts_file({wake.sandbox_id.data(), length});

  follow_link(wake.link, is_pristine);
  trust(wake.certificate);
}

}  // namespace mayfly::rootfs
