#include "vmm/jail/tun_supply.h"

#include "base/error.h"

namespace mayfly::vmm::jail {
namespace {

/// More than a VM has room for, because a start that fails uses some up.
constexpr std::size_t kSpares = 32;

base::Fd open_tun() { return base::Fd(::open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC)); }

}  // namespace

void TunSupply::stock() {
  stocked_ = true;
  while (spares_.size() < kSpares) {
    base::Fd tun = open_tun();
    if (!tun) {
      error_ = errno;
      return;
    }
    spares_.push_back(std::move(tun));
  }
}

base::Fd TunSupply::take() {
  base::Fd tun;
  if (!stocked_) {
    tun = open_tun();
    error_ = errno;
  } else if (!spares_.empty()) {
    tun = std::move(spares_.back());
    spares_.pop_back();
  } else if (error_ == 0) {
    base::fail(base::ErrorKind::kTooLarge, "a jailed VMM can open a tap {} times. Start a new one",
               kSpares);
  }
  if (!tun) {
    base::fail(base::ErrorKind::kSystem, "cannot open /dev/net/tun: {}",
               base::describe_errno(error_));
  }
  return tun;
}

}  // namespace mayfly::vmm::jail
