#include "rootfs/guest/one_shot.h"

#include "rootfs/guest/background.h"
#include "rootfs/guest/defaults.h"
#include "rootfs/guest/relay.h"
#include "rootfs/guest/workspace.h"

namespace mayfly::rootfs {
namespace {

namespace wire = protocol::guest;

constexpr std::size_t kMaxSourceSize = 64 * base::kMiB;

/// Writes files for as long as they come. `message` is left as the first that is not part of one.
void receive_files(Connection& agent, wire::Message& message) {
  while (const auto* header = std::get_if<wire::File>(&message)) {
    InputFile file(*header);
    while (std::holds_alternative<wire::Data>(message = agent.receive())) {
      file.append(std::get<wire::Data>(message).bytes);
    }
    file.finish();
  }
}

std::string receive_source(Connection& agent, wire::Message& message) {
  std::string source;
  for (; const auto* code = std::get_if<wire::Code>(&message); message = agent.receive()) {
    if (source.size() + code->bytes.size() > kMaxSourceSize) {
      base::fail(base::ErrorKind::kTooLarge, "the code is larger than the limit of {} MiB",
                 kMaxSourceSize / base::kMiB);
    }
    source += code->bytes;
  }
  return source;
}

/// As root, since confined code has a source even if it may write nowhere.
Command save_source(const wire::Run& run, std::string source) {
  const std::string path = source_path(run);
  Command command = command_for(run, path);
  InputFile file({.path = path}, O_NOFOLLOW);
  file.append(clean_source(run.language, std::move(source)));
  file.finish();
  return command;
}

wire::Exit see_through(Relay& relay, Process& process, std::chrono::milliseconds timeout) {
  relay.run_until(CodeClock::after(timeout));
  wire::Exit exit = relay.exit().value_or(wire::Exit{.code = kTimedOutCode, .timed_out = true});
  exit.has_unfinished_files = end_background(relay, process, exit.timed_out);
  relay.remark_on_limits();
  if (disk_is_full()) {
    relay.remark(kDiskIsFull);
  }
  return exit;
}

}  // namespace

void run_one_shot(Connection& agent, wire::Message first, System& system, Pythons& pythons,
                  bool disk_may_have_changed) {
  wire::Message message = std::move(first);
  system.confinement.as_user([&] { receive_files(agent, message); });
  std::string source = receive_source(agent, message);
  auto request = expect<wire::Run>(std::move(message));
  request.env = system.confinement.with_user(std::move(request.env));
  const Command command = save_source(request, std::move(source));
  const Survey before(workspace());

  const std::unique_ptr<Process> process = request.language == wire::Language::kPython
                                               ? pythons.start(command, disk_may_have_changed)
                                               : std::make_unique<Process>(command, system);
  agent.send(wire::Started{});
  Relay relay(agent, *process);
  const wire::Exit exit = see_through(relay, *process, request.timeout);

  const Survey after(workspace());
  if (after.partial()) {
    relay.remark("some files in /workspace are left out: too many, or with too long a path");
  }
  agent.send(exit);
  system.confinement.as_user([&] { send_artifacts(agent, after, before); });
  agent.send(wire::Done{});
  agent.flush();
  // Ending the process takes CPU that the reply should not have to share.
  agent.wait_for_hang_up();
}

}  // namespace mayfly::rootfs
