#include "agent/guest/guest_request.h"

namespace mayfly::agent {
namespace {

Task<> send_and_confirm(GuestRequest& operation, GuestRequest::Message request) {
  co_await operation.send(std::move(request));
  GuestRequest::Message answer = co_await operation.receive();
  GuestRequest::expect<protocol::guest::Done>(std::move(answer));
}

Task<RawChannel> send_and_hand_over(GuestRequest& operation, GuestRequest::Message request) {
  co_await operation.send(std::move(request));
  co_return co_await operation.hand_over();
}

}  // namespace

GuestRequest::GuestRequest(Vm& vm, std::optional<WakeInfo> wake_info)
    : vm_(vm), channel_(vm.connect(), std::move(wake_info)), deadline_(vm.clock()) {}

Task<> GuestRequest::run(Task<> steps) { return vm_.during(first_of(std::move(steps), watch())); }

Task<> GuestRequest::watch() {
  using namespace std::chrono_literals;
  while (deadline_.left() > 0s) {
    co_await sleep_for(1s);
    if (deadline_.left() < kAnswerLimit - 5s) {
      vm_.require_disk_space();
    }
  }
  co_await vm_.blame_guest("did not answer");
}

/// If the guest stops reading, receive() finds out why.
Task<> GuestRequest::send(Message message) {
  channel_.queue(message);
  start_deadline();
  co_await channel_.flush();
  deadline_.clear();
}

Task<GuestRequest::Message> GuestRequest::receive() {
  start_deadline();
  return receive_without_deadline();
}

Task<GuestRequest::Message> GuestRequest::receive_without_deadline() {
  auto message = co_await channel_.receive();
  if (!message) {
    co_await vm_.blame_guest("closed its connection before it had answered");
  }
  deadline_.clear();
  co_return *std::move(message);
}

Task<RawChannel> GuestRequest::hand_over() {
  start_deadline();
  auto raw = co_await channel_.hand_over();
  if (!raw) {
    co_await vm_.blame_guest("closed its connection before it had answered");
  }
  co_return *std::move(raw);
}

Task<RawChannel> dial_guest(Vm& vm, std::uint16_t port) {
  return run_in_guest(vm, send_and_hand_over, protocol::guest::Dial{port});
}

Task<> ask_guest(Vm& vm, protocol::guest::Message request, std::optional<WakeInfo> wake_info) {
  GuestRequest operation(vm, std::move(wake_info));
  co_await operation.run(send_and_confirm(operation, std::move(request)));
}

}  // namespace mayfly::agent
