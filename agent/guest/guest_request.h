// A short operation in a sandbox's guest, with a time limit on every wait for the guest.
#pragma once

#include "agent/guest/guest_channel.h"
#include "agent/runtime/vm.h"

namespace mayfly::agent {

class GuestRequest {
 public:
  using Message = protocol::guest::Message;

  static constexpr std::chrono::seconds kAnswerLimit{60};

  explicit GuestRequest(Vm& vm, std::optional<WakeInfo> wake_info = std::nullopt);

  /// Runs `steps`, which are made of the calls below. Throws if the VM ends, or if the guest does
  /// not answer in time.
  Task<> run(Task<> steps);

  Task<> send(Message message);

  /// Throws the guest's Failure.
  Task<Message> receive();
  /// The same, for an answer that is not due until the caller has called start_deadline().
  Task<Message> receive_without_deadline();
  /// See GuestChannel::hand_over().
  Task<RawChannel> hand_over();
  void start_deadline() { deadline_.set(kAnswerLimit); }

  /// Throws kGuestFailed for any other message.
  template <typename T>
  static T expect(Message message) {
    if (!std::holds_alternative<T>(message)) {
      fail_protocol("it sent a message out of order");
    }
    return std::get<T>(std::move(message));
  }

 private:
  Task<> watch();

  Vm& vm_;
  GuestChannel channel_;
  GuestDeadline deadline_;
};

/// Runs `steps(request, args...)` as a GuestRequest of its own, and returns its result.
template <typename T, typename... Params>
Task<T> run_in_guest(Vm& vm, Task<T> (*steps)(GuestRequest&, Params...),
                     std::type_identity_t<Params>... args) {
  GuestRequest request(vm);
  std::optional<T> result;
  co_await request.run(into(result, steps(request, std::move(args)...)));
  co_return *std::move(result);
}

/// For the requests that are answered with Done alone.
Task<> ask_guest(Vm& vm, protocol::guest::Message request,
                 std::optional<WakeInfo> wake_info = std::nullopt);

/// A connection to a TCP port in the guest. Throws kNotFound if nothing listens there.
Task<RawChannel> dial_guest(Vm& vm, std::uint16_t port);

}  // namespace mayfly::agent
