#include "agent/sandboxes/errand.h"

namespace mayfly::agent {
namespace {

Task<> send_and_confirm(Errand& errand, Errand::Message request) {
  co_await errand.send(std::move(request));
  Errand::Message answer = co_await errand.receive();
  Errand::expect<protocol::guest::Done>(std::move(answer));
}

Task<> send_and_hand_over(Errand& errand, Errand::Message request, std::optional<RawChannel>& raw) {
  co_await errand.send(std::move(request));
  raw = co_await errand.hand_over();
}

}  // namespace

Errand::Errand(Vm& vm, std::optional<Waking> waking)
    : vm_(vm), channel_(vm.connect(), std::move(waking)), deadline_(vm.clock()) {}

Task<> Errand::carry_out(Task<> steps) { return vm_.during(first_of(std::move(steps), watch())); }

Task<> Errand::watch() {
  using namespace std::chrono_literals;
  while (deadline_.left() > 0s) {
    co_await sleep_for(1s);
    if (deadline_.left() < kPatience - 5s) {
      vm_.require_disk_space();
    }
  }
  co_await vm_.blame_guest("did not answer");
}

/// A guest that stops reading has a reason, which receive() will find.
Task<> Errand::send(Message message) {
  channel_.queue(message);
  start_waiting();
  co_await channel_.flush();
  deadline_.clear();
}

Task<Errand::Message> Errand::receive() {
  start_waiting();
  return receive_whenever();
}

Task<Errand::Message> Errand::receive_whenever() {
  auto message = co_await channel_.receive();
  if (!message) {
    co_await vm_.blame_guest("closed its connection before it had answered");
  }
  deadline_.clear();
  co_return *std::move(message);
}

Task<RawChannel> Errand::hand_over() {
  start_waiting();
  auto raw = co_await channel_.hand_over();
  if (!raw) {
    co_await vm_.blame_guest("closed its connection before it had answered");
  }
  co_return *std::move(raw);
}

Task<RawChannel> dial_guest(Vm& vm, std::uint16_t port) {
  Errand errand(vm);
  Errand::Message request = protocol::guest::Dial{port};
  std::optional<RawChannel> raw;
  co_await errand.carry_out(send_and_hand_over(errand, std::move(request), raw));
  co_return *std::move(raw);
}

Task<> ask_guest(Vm& vm, protocol::guest::Message request, std::optional<Waking> waking) {
  Errand errand(vm, std::move(waking));
  co_await errand.carry_out(send_and_confirm(errand, std::move(request)));
}

}  // namespace mayfly::agent
