#include "rootfs/guest/exec.h"

#include <unistd.h>

#include "rootfs/guest/relay.h"
#include "rootfs/guest/workspace.h"

namespace mayfly::rootfs {
namespace {

namespace wire = protocol::guest;

void check_folder(const std::string& folder) {
  if (::faccessat(AT_FDCWD, (folder + "/.").c_str(), X_OK, AT_EACCESS) < 0) {
    const int code = errno;
    base::fail(base::ErrorKind::kInvalid, "cannot use {} as cwd: {}", folder,
               base::describe_errno(code));
  }
}

}  // namespace

void execute(Connection& agent, wire::Exec request, int cancelled, System& system) {
  const std::chrono::milliseconds timeout = request.timeout;
  request.env = system.confinement.with_user(std::move(request.env));
  Command command = command_for(std::move(request));
  system.confinement.as_user([&] { check_folder(command.folder); });
  const bool disk_was_full = disk_is_full();

  Process shell(std::exchange(command, {}), system);
  agent.send(wire::Started{});
  Relay relay(agent, shell);
  const Relay::Stop stop = relay.run_until(deadline_for(timeout), cancelled);
  const bool timed_out = stop == Relay::Stop::kTimedOut;
  const wire::Exit exit =
      relay.exit().value_or(wire::Exit{timed_out ? kTimedOutCode : kKilledCode, timed_out});
  if (stop == Relay::Stop::kEnded) {
    shell.spare_descendants();
    relay.wait_for_children();
  } else {
    shell.kill();
  }
  relay.carry_what_is_left();

  relay.remark_on_limits();
  if (system.leftovers.killed_a_bomb()) {
    relay.remark(fmt::format(
        "too many processes: what an earlier command left running reached {}, and was killed",
        kMaxTasks));
  }
  if ((exit.code != 0 || !disk_was_full) && disk_is_full()) {
    relay.remark(kDiskIsFull);
  }
  agent.send(exit);
}

}  // namespace mayfly::rootfs
