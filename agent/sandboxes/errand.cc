#include "agent/sandboxes/errand.h"

namespace mayfly::agent {
namespace {

Task<> send_and_confirm(Errand& errand, Errand::Message request) {
  co_await errand.send(std::move(request));
  Errand::Message answer = co_await errand.receive();
  Errand::expect<protocol::guest::Done>(std::move(answer));
}

}  // namespace

Errand::Errand(Vm& vm, std::optional<Waking> waking)
    : vm_(vm), channel_(vm.connect(), std::move(waking)), deadline_(vm.clock()) {}

Task<> Errand::carry_out(Task<> steps) { return vm_.during(first_of(std::move(steps), watch())); }

Task<> Errand::watch() {
  co_await deadline_.passed();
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

Task<> ask_guest(Vm& vm, protocol::guest::Message request, std::optional<Waking> waking) {
  Errand errand(vm, std::move(waking));
  co_await errand.carry_out(send_and_confirm(errand, std::move(request)));
}

}  // namespace mayfly::agent
