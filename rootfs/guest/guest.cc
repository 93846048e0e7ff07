#include "rootfs/guest/guest.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <optional>

#include "base/file.h"
#include "rootfs/guest/boot.h"
#include "rootfs/guest/interpreter.h"
#include "rootfs/guest/relay.h"
#include "rootfs/guest/wake.h"
#include "rootfs/guest/warm_up.h"
#include "rootfs/guest/workspace.h"

namespace mayfly::rootfs {
namespace {

namespace wire = protocol::guest;
using base::ErrorKind;

constexpr std::size_t kMaxSourceSize = 64 * base::kMiB;

/// ext4 refuses a write a little before the last block is gone.
constexpr std::uint64_t kLeastFreeSpace = base::kMiB;

/// Keeps a deadline within the clock's range.
constexpr std::chrono::milliseconds kLongestTimeout = std::chrono::years(100);

template <typename T>
T expect(wire::Message message) {
  if (!std::holds_alternative<T>(message)) {
    fail_out_of_order(message);
  }
  return std::get<T>(std::move(message));
}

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
      base::fail(ErrorKind::kTooLarge, "the code is larger than the limit of {} MiB",
                 kMaxSourceSize / base::kMiB);
    }
    source += code->bytes;
  }
  return source;
}

Command save_source(const wire::Run& run, std::string source) {
  const std::string path = source_path(run);
  Command command = command_for(run, path);
  InputFile file({.path = path});
  file.append(clean_source(run.language, std::move(source)));
  file.finish();
  return command;
}

bool disk_is_full() {
  struct statvfs disk{};
  return ::statvfs("/", &disk) == 0 && disk.f_bavail * disk.f_frsize < kLeastFreeSpace;
}

void report_failure(Connection& agent, const std::exception& error) {
  const auto* ours = dynamic_cast<const base::Error*>(&error);
  agent.send(wire::Failure{ours != nullptr ? ours->kind() : ErrorKind::kSystem, error.what()});
  agent.flush();
  agent.wait_for_hang_up();
}

}  // namespace

void Guest::serve(Connection agent) {
  try {
    try {
      operate(agent);
    } catch (const std::exception& error) {
      report_failure(agent, error);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mayfly-guest: %s\n", error.what());
  }
}

void Guest::operate(Connection& agent) {
  // The agent speaks the version of the guest that it restores.
  if (const auto hello = expect<wire::Hello>(agent.receive()); hello.version != wire::kVersion) {
    base::fail(ErrorKind::kInvalid, "this guest speaks version {} of the protocol, not {}",
               wire::kVersion, hello.version);
  }
  wake_up(expect<wire::Wake>(agent.receive()), generator_);
  wire::Message first = agent.receive();
  if (const auto* request = std::get_if<wire::Prepare>(&first)) {
    prepare(agent, *request);
  } else {
    run(agent, std::move(first));
  }
}

void Guest::prepare(Connection& agent, const wire::Prepare& prepare) {
  warm_page_cache(reaper_);
  warm_interpreter_ = start_warm_interpreter(prepare.preload, reaper_);
  spare_cgroup_ = std::make_unique<Cgroup>();
  settle();
  agent.send(wire::Done{});
  agent.flush();
}

void Guest::run(Connection& agent, wire::Message first) {
  wire::Message message = std::move(first);
  receive_files(agent, message);
  std::string source = receive_source(agent, message);
  const auto request = expect<wire::Run>(std::move(message));
  const Command command = save_source(request, std::move(source));
  const Survey before(kWorkspace);

  const std::unique_ptr<Process> process = start(request.language, command);
  agent.send(wire::Started{});
  Relay relay(agent, *process, reaper_);
  const wire::Exit exit =
      relay.run_until(Relay::Clock::now() + std::min(request.timeout, kLongestTimeout));

  for (const std::string& limit : process->cgroup().limits_met()) {
    relay.remark(limit);
  }
  if (disk_is_full()) {
    relay.remark("the sandbox's disk is full");
  }
  const Survey after(kWorkspace);
  if (after.partial()) {
    relay.remark("some files in /workspace are left out: too many, or with too long a path");
  }
  agent.send(exit);
  for (const std::string& path : after.changed_since(before)) {
    send_artifact(agent, kWorkspace, path);
  }
  agent.send(wire::Done{});
  agent.flush();
  // Ending the process takes CPU that the reply should not have to share.
  agent.wait_for_hang_up();
}

std::unique_ptr<Process> Guest::start(wire::Language language, const Command& command) {
  const bool is_python = language == wire::Language::kPython;
  if (is_python && warm_interpreter_ && !warm_interpreter_->exit_code()) {
    base::write_all(warm_interpreter_->streams().channel.get(), job_for(command),
                    "to the warm interpreter");
    return std::move(warm_interpreter_);
  }
  auto cgroup = spare_cgroup_ ? std::move(spare_cgroup_) : std::make_unique<Cgroup>();
  return std::make_unique<Process>(is_python ? new_interpreter(command) : command,
                                   is_python ? Process::Channel::kOpen : Process::Channel::kNone,
                                   std::move(cgroup), reaper_);
}

}  // namespace mayfly::rootfs
