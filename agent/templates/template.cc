#include "agent/templates/template.h"

#include "protocol/guest.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace control = protocol::control;

constexpr auto kBootLimit = 120s;

/// A duplicate would share its flags and offset with every other VMM's, and any could change them.
base::Fd reopen(const base::Fd& file) {
  base::Fd own(::open(fmt::format("/proc/self/fd/{}", file.get()).c_str(), O_RDONLY | O_CLOEXEC));
  // A network file system cannot open a deleted file again.
  return own ? std::move(own) : file.duplicate();
}

/// mayfly-guest answers a first message that is not Hello with Failure, so any byte shows that it
/// listens. Until then the guest's kernel refuses the connection.
Task<> knock_until_answered(Vmm& vmm) {
  std::string knock;
  protocol::guest::append_message(knock, protocol::guest::Done());
  while (true) {
    Stream stream = vmm.connect();
    co_await stream.write(knock);
    const std::string_view answer = co_await stream.read();
    if (!answer.empty()) {
      break;
    }
    co_await sleep_for(20ms);
  }
}

}  // namespace

control::Restore restore_request(const Template& source, base::Fd private_layer) {
  control::Restore request{.state = reopen(source.state)};
  request.memory_layers.push_back(reopen(source.memory));
  request.drives.push_back(
      {.image = reopen(source.image), .private_layer = std::move(private_layer)});
  request.drives[0].layers.push_back(reopen(source.disk));
  return request;
}

control::Boot boot_request(const Template& source, base::Fd private_layer) {
  control::Boot request{.vcpus = source.definition.vcpus,
                        .memory_bytes = source.definition.memory_bytes,
                        .kernel = reopen(source.kernel),
                        .initrd = reopen(source.initrd),
                        .command_line = kKernelCommandLine,
                        .unplugged = 1};
  request.drives.push_back(
      {.image = reopen(source.image), .private_layer = std::move(private_layer)});
  return request;
}

Task<> until_booted(Vmm& vmm) {
  const bool booted = co_await within(kBootLimit, knock_until_answered(vmm));
  if (!booted) {
    vmm.fail(fmt::format("did not finish booting in {} s", kBootLimit.count()));
  }
}

}  // namespace mayfly::agent
