// A short operation in a sandbox's guest, whose every wait for the guest is limited.
#pragma once

#include "agent/runtime/guest_channel.h"
#include "agent/runtime/vm.h"

namespace mayfly::agent {

class GuestRequest {
 public:
  using Message = protocol::guest::Message;

  static constexpr std::chrono::seconds kPatience{60};

  explicit GuestRequest(Vm& vm, std::optional<WakeInfo> wake_info = std::nullopt);

  /// Runs the steps, which are made of the calls below. Throws if the guest lets them down.
  Task<> carry_out(Task<> steps);

  Task<> send(Message message);

  /// Throws the guest's Failure.
  Task<Message> receive();
  /// The same for an answer that is due only once send() has had its say.
  Task<Message> receive_whenever();
  /// As GuestChannel's.
  Task<RawChannel> hand_over();
  void start_waiting() { deadline_.set(kPatience); }

  /// Throws kGuestFailed for any other message.
  template <typename T>
  static T expect(Message message) {
    if (!std::holds_alternative<T>(message)) {
      broken("it sent a message out of order");
    }
    return std::get<T>(std::move(message));
  }

 private:
  Task<> watch();

  Vm& vm_;
  GuestChannel channel_;
  GuestDeadline deadline_;
};

/// For the requests that are answered with Done alone.
Task<> ask_guest(Vm& vm, protocol::guest::Message request,
                 std::optional<WakeInfo> wake_info = std::nullopt);

/// A connection to a TCP port in the guest. Throws kNotFound if nothing listens there.
Task<RawChannel> dial_guest(Vm& vm, std::uint16_t port);

}  // namespace mayfly::agent
