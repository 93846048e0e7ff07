#include "rootfs/guest/exec.h"

#include <unistd.h>

#include "rootfs/guest/background.h"
#include "rootfs/guest/relay.h"
#include "rootfs/guest/reseeders.h"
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

std::unique_ptr<Process> start_shell(wire::Exec request, System& system) {
  add_reseeders(request.env);
  request.env = system.confinement.with_user(std::move(request.env));
  const Command command = command_for(std::move(request));
  system.confinement.as_user([&] { check_folder(command.folder); });
  return std::make_unique<Process>(command, system);
}

}  // namespace

void execute(Connection& agent, wire::Exec request, int cancelled, System& system,
             ParkingSpace& space) {
  const std::chrono::milliseconds timeout = request.timeout;
  const bool to_park = request.parking == wire::Parking::kPark;
  const bool wants_artifacts = request.wants_artifacts;
  const bool disk_was_full = disk_is_full();
  if (to_park) {
    space.expect_server(request.env);
  }
  std::unique_ptr<Process> shell =
      request.parking == wire::Parking::kUnpark ? space.unpark() : nullptr;
  if (!shell) {
    shell = start_shell(std::move(request), system);
  }
  agent.send(wire::Started{});
  Relay relay(agent, *shell);
  const CodeClock::Time deadline = deadline_for(timeout);
  const std::optional<Relay::Stop> stop =
      to_park ? run_until_reading(relay, *shell, deadline, cancelled)
              : relay.run_until(deadline, cancelled);
  if (!stop) {
    relay.carry_what_is_left();
    agent.send(space.park(std::move(shell)));
    agent.send(wire::Exit());
    return;
  }
  const bool timed_out = stop == Relay::Stop::kTimedOut;
  wire::Exit exit =
      relay.exit().value_or(wire::Exit{timed_out ? kTimedOutCode : kKilledCode, timed_out});
  exit.error = to_park ? "it never read its stdin" : "";
  if (stop == Relay::Stop::kEnded) {
    shell->spare_descendants();
    relay.wait_for_children();
  } else {
    shell->kill();
  }
  relay.carry_what_is_left();

  relay.remark_on_limits();
  exit.has_unfinished_files = wants_artifacts && remark_on_unfinished_files(relay, *shell);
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
