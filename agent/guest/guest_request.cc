#include "agent/guest/guest_request.h"

namespace mayfly::agent {
namespace {

Task<> send_and_confirm(GuestRequest& guest_request, GuestRequest::Message request) {
  co_await guest_request.send(std::move(request));
  GuestRequest::Message answer = co_await guest_request.receive();
  GuestRequest::expect<protocol::guest::Done>(std::move(answer));
}

Task<> send_and_hand_over(GuestRequest& guest_request, GuestRequest::Message request,
                          std::optional<RawChannel>& raw) {
  co_await guest_request.send(std::move(request));
  raw = co_await guest_request.hand_over();
}

}  // namespace

GuestRequest::GuestRequest(Vm& vm, std::optional<WakeInfo> wake_info)
    : vm_(vm), channel_(vm.connect(), std::move(wake_info)), deadline_(vm.clock()) {}

Task<> GuestRequest::carry_out(Task<> steps) {
  return vm_.during(first_of(std::move(steps), watch()));
}

Task<> GuestRequest::watch() {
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
Task<> GuestRequest::send(Message message) {
  channel_.queue(message);
  start_waiting();
  co_await channel_.flush();
  deadline_.clear();
}

Task<GuestRequest::Message> GuestRequest::receive() {
  start_waiting();
  return receive_whenever();
}

Task<GuestRequest::Message> GuestRequest::receive_whenever() {
  auto message = co_await channel_.receive();
  if (!message) {
    co_await vm_.blame_guest("closed its connection before it had answered");
  }
  deadline_.clear();
  co_return *std::move(message);
}

Task<RawChannel> GuestRequest::hand_over() {
  start_waiting();
  auto raw = co_await channel_.hand_over();
  if (!raw) {
    co_await vm_.blame_guest("closed its connection before it had answered");
  }
  co_return *std::move(raw);
}

Task<RawChannel> dial_guest(Vm& vm, std::uint16_t port) {
  GuestRequest guest_request(vm);
  GuestRequest::Message request = protocol::guest::Dial{port};
  std::optional<RawChannel> raw;
  co_await guest_request.carry_out(send_and_hand_over(guest_request, std::move(request), raw));
  co_return *std::move(raw);
}

Task<> ask_guest(Vm& vm, protocol::guest::Message request, std::optional<WakeInfo> wake_info) {
  GuestRequest guest_request(vm, std::move(wake_info));
  co_await guest_request.carry_out(send_and_confirm(guest_request, std::move(request)));
}

}  // namespace mayfly::agent
