#include "rootfs/guest/warm_up.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rootfs/guest/workspace.h"

namespace mayfly::rootfs {
namespace {

constexpr const char* kLikelyPrograms =
    "exec >/dev/null 2>&1; node -e 'console.log(0)'; "
    "cat $(type -P awk cat cp cut date env find grep head ls mkdir mv rm sed sleep sort tail tr wc)"
    "; ls /; sed '' /dev/null";

}  // namespace

void warm_page_cache(System& system) {
  if (find_program("bash")) {
    Process shell({{"bash", "-c", kLikelyPrograms}, environment_with({})}, system);
    shell.streams().input = {};
    pollfd ended{.fd = shell.ended().get(), .events = POLLIN};
    ::poll(&ended, 1, -1);
  }
}

void settle() {
  // Making a file has the kernel read the disk's tables that a call's files will need.
  constexpr const char* kTrialFile = ".mayfly-trial";
  InputFile({.path = kTrialFile}).append("\n");
  ::sync();
  ::unlink(kTrialFile);
  ::sync();
  // This maps all of our own pages now, and keeps them when code runs the machine out of memory.
  base::check(::mlockall(MCL_CURRENT), "cannot lock mayfly-guest in memory");
}

}  // namespace mayfly::rootfs
