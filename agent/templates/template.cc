#include "agent/templates/template.h"

#include "protocol/guest.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace control = protocol::control;

constexpr auto kBootLimit = 120s;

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

void restore(Vmm& vmm, const Template& source, base::Fd private_layer) {
  control::Restore request{.state = source.state.duplicate()};
  request.memory_layers.push_back(source.memory.duplicate());
  request.drives.push_back(
      {.image = source.image.duplicate(), .private_layer = std::move(private_layer)});
  request.drives[0].layers.push_back(source.disk.duplicate());
  vmm.send(std::move(request));
}

void boot(Vmm& vmm, const Template& source, base::Fd private_layer) {
  control::Boot request{.vcpus = source.definition.vcpus,
                        .memory_bytes = source.definition.memory_bytes,
                        .kernel = source.kernel.duplicate(),
                        .initrd = source.initrd.duplicate(),
                        .command_line = kKernelCommandLine};
  request.drives.push_back(
      {.image = source.image.duplicate(), .private_layer = std::move(private_layer)});
  vmm.send(std::move(request));
}

Task<> until_booted(Vmm& vmm) {
  const bool booted = co_await within(kBootLimit, knock_until_answered(vmm));
  if (!booted) {
    vmm.fail(fmt::format("did not finish booting in {} s", kBootLimit.count()));
  }
}

}  // namespace mayfly::agent
