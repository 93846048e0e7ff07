#include "bench/guest.h"

#include <algorithm>
#include <ctime>

#include "agent/templates/recipes.h"
#include "base/random.h"
#include "base/text.h"
#include "bench/rounds.h"

namespace mayfly::bench {

Path peer_image(const std::string& template_name) { return template_name + ".image"; }

Guest linux_guest(const agent::Definition& definition) {
  return {.vcpus = definition.vcpus,
          .memory_bytes = definition.memory_bytes,
          .kernel = output_of(agent::guest_kernel_recipe()) / "vmlinux",
          .initrd = agent::share_folder() / "guest/initrd",
          .image = peer_image(definition.name)};
}

std::string Talk::opening(bool wake, const std::vector<wire::Message>& messages) {
  std::string bytes;
  append_message(bytes, wire::Hello());
  if (wake) {
    wire::Wake fresh{.now = std::chrono::system_clock::now(), .sandbox_id = base::random_hex(16)};
    base::fill_random(fresh.entropy);
    append_message(bytes, fresh);
  }
  for (const wire::Message& message : messages) {
    append_message(bytes, message);
  }
  return bytes;
}

std::optional<wire::Message> Talk::next() {
  std::optional<protocol::Frame> frame;
  while (!(frame = frames_.next())) {
    const std::string bytes = wire_ ? wire_->read() : "";
    if (bytes.empty()) {
      return std::nullopt;
    }
    frames_.feed(bytes);
  }
  wire::Message message = wire::decode_message(*frame);
  if (const auto* failure = std::get_if<wire::Failure>(&message)) {
    base::fail(base::ErrorKind::kGuestFailed, "{}", base::printable(failure->message));
  }
  return message;
}

void Talk::finish(std::string_view output) {
  std::string printed;
  std::optional<wire::Message> message;
  while ((message = next()) && !std::holds_alternative<wire::Done>(*message)) {
    if (const auto* out = std::get_if<wire::Stdout>(&*message)) {
      printed += out->bytes;
    } else if (const auto* err = std::get_if<wire::Stderr>(&*message)) {
      printed += err->bytes;
    } else if (const auto* exit = std::get_if<wire::Exit>(&*message); exit && exit->code != 0) {
      printed += fmt::format("exit code {} {}", exit->code, exit->error);
    }
  }
  if (!message || printed != output) {
    base::fail(base::ErrorKind::kGuestFailed, "the guest {}: \"{}\"",
               message ? "gave a wrong result" : "hung up", base::printable(printed, base::kKiB));
  }
}

void knock_until_answered(const std::function<bool()>& knock) {
  using namespace std::chrono_literals;
  // One VMM refuses at once where another lets the caller wait, and would lose more CPU to the
  // knocking. So each pause is many times what the knock has cost.
  constexpr int kPauseFactor = 50;
  const auto give_up = Clock::now() + 5min;
  for (std::clock_t before = std::clock(); !knock(); before = std::clock()) {
    if (Clock::now() > give_up) {
      base::fail(base::ErrorKind::kGuestFailed, "the guest did not boot");
    }
    const std::chrono::microseconds cost(std::clock() - before);
    pause_until(Clock::now() + std::clamp<Clock::duration>(kPauseFactor * cost, 1ms, 100ms));
  }
}

std::vector<wire::Message> exec_messages(std::string command) {
  return {wire::Exec{.id = base::random_hex(8), .command = std::move(command)}, wire::StdinEnd()};
}

std::string bake(const Path& vmm, const agent::Definition& definition) {
  std::string snapshot = definition.id();
  if (!std::filesystem::exists(snapshot + kStateEnding)) {
    show_progress(fmt::format("baking {} under {}", definition.name, vmm.filename().string()));
    const Berth berth(vmm, true);
    ApiVmm vm(berth, linux_guest(definition), true);
    await_boot(vm);
    Talk(vm, true, {wire::Prepare{.preload = definition.preload}}).finish();
    // Whatever the guest has not finished by the save, every restored VM would do again.
    await_quiet();
    vm.set_state("Paused");
    vm.save(snapshot, "Diff");
  }
  return snapshot;
}

}  // namespace mayfly::bench
