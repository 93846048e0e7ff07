#include "agent/sandboxes/guest_channel.h"

#include "base/random.h"
#include "base/text.h"

namespace mayfly::agent {

namespace guest = protocol::guest;
using base::ErrorKind;

namespace {

std::string greeting() {
  guest::Wake wake{.now = std::chrono::system_clock::now(), .sandbox_id = base::random_hex(16)};
  base::fill_random(wake.entropy);
  std::string bytes;
  guest::append_message(bytes, guest::Hello());
  guest::append_message(bytes, wake);
  return bytes;
}

}  // namespace

GuestChannel::GuestChannel(Stream stream) : stream_(std::move(stream)) {}

void GuestChannel::queue(const guest::Message& message) { guest::append_message(queued_, message); }

Task<bool> GuestChannel::flush() {
  // The time is read only now, since a slow client may have kept the first messages waiting.
  if (!std::exchange(greeted_, true)) {
    queued_.insert(0, greeting());
  }
  const bool sent = co_await stream_.write(queued_);
  queued_.clear();
  co_return sent;
}

Task<std::optional<guest::Message>> GuestChannel::receive() {
  std::optional<guest::Message> message;
  try {
    const auto frame = co_await stream_.read_frame();
    if (frame) {
      message = guest::decode_message(*frame);
    }
  } catch (const base::Error& error) {
    base::fail(ErrorKind::kGuestFailed, "the guest broke the protocol: {}",
               base::printable(error.what()));
  }
  if (const auto* failure = message ? std::get_if<guest::Failure>(&*message) : nullptr) {
    // A guest may blame the request, but may not pose as the host.
    const bool blames_request =
        failure->kind == ErrorKind::kInvalid || failure->kind == ErrorKind::kTooLarge;
    throw base::Error(blames_request ? failure->kind : ErrorKind::kGuestFailed,
                      base::printable(failure->message, 2000));
  }
  co_return message;
}

}  // namespace mayfly::agent
