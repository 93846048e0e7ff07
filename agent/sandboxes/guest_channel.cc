#include "agent/sandboxes/guest_channel.h"

#include <set>

#include "base/random.h"
#include "base/text.h"

namespace mayfly::agent {

namespace guest = protocol::guest;
using base::ErrorKind;

namespace {

std::string greeting(const std::optional<Waking>& waking) {
  std::string bytes;
  guest::append_message(bytes, guest::Hello());
  if (waking) {
    guest::Wake wake{.now = std::chrono::system_clock::now(),
                     .sandbox_id = waking->sandbox_id,
                     .link = waking->link,
                     .certificate = waking->certificate};
    base::fill_random(wake.entropy);
    guest::append_message(bytes, wake);
  }
  return bytes;
}

/// A guest may blame the request, but may not pose as the host.
bool blames_request(ErrorKind kind) {
  using enum ErrorKind;
  return std::set{kInvalid,      kTooLarge,  kNotFound,   kConflict,
                  kFileNotFound, kIsAFolder, kNotAFolder, kFileDenied}
      .contains(kind);
}

}  // namespace

void broken(std::string_view how) {
  base::fail(ErrorKind::kGuestFailed, "the guest broke the protocol: {}", how);
}

GuestChannel::GuestChannel(Stream stream, std::optional<Waking> waking)
    : stream_(std::move(stream)), waking_(std::move(waking)) {}

void GuestChannel::queue(const guest::Message& message) { guest::append_message(queued_, message); }

Task<bool> GuestChannel::flush() {
  // The time is read only now, since a slow client may have kept the first messages waiting.
  if (!std::exchange(greeted_, true)) {
    queued_.insert(0, greeting(waking_));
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
    broken(base::printable(error.what()));
  }
  if (const auto* failure = message ? std::get_if<guest::Failure>(&*message) : nullptr) {
    throw base::Error(blames_request(failure->kind) ? failure->kind : ErrorKind::kGuestFailed,
                      base::printable(failure->message, 2000));
  }
  co_return message;
}

}  // namespace mayfly::agent
