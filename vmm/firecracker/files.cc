#include "vmm/firecracker/files.h"

#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

namespace mayfly::vmm::firecracker {

base::Fd open_stored(std::string_view field, const std::string& path, int flags) {
  return for_field(field, [&] {
    base::Fd file = base::open_file(path, flags | O_NONBLOCK | O_NOCTTY);
    struct stat status{};
    base::check(::fstat(file.get(), &status), "cannot examine {}", path);
    if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode)) {
      base::fail(base::ErrorKind::kInvalid, "{} is neither a file nor a block device", path);
    }
    base::check(::fcntl(file.get(), F_SETFL, 0), "cannot open {}", path);
    return file;
  });
}

base::Fd attach_tap(base::Fd tun, const std::string& name) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  base::check(::ioctl(tun.get(), TUNSETIFF, &request), "cannot attach to the tap {}", name);
  return tun;
}

}  // namespace mayfly::vmm::firecracker
