#include "bench/transfer.h"

#include <string>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"

namespace mayfly::bench {

double mib_per_second(const Wire& guest, char letter) {
  static std::string block(base::kMiB, 'x');
  const auto began = Clock::now();
  guest.write({&letter, 1});
  for (std::size_t sent = 0; letter == 'i' && sent < kTransferMib; ++sent) {
    guest.write(block);
  }
  for (std::size_t left = 1 + (letter == 'o' ? kTransferMib * base::kMiB : 0); left > 0;) {
    await_readable(guest.fd());
    const std::size_t count = base::read_some(guest.fd().get(), block, "the guest").size();
    if (count == 0) {
      base::fail(base::ErrorKind::kGuestFailed, "the guest's program hung up");
    }
    left -= count;
  }
  return 1000 * kTransferMib / milliseconds(Clock::now() - began);
}

}  // namespace mayfly::bench
