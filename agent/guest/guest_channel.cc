#include "agent/guest/guest_channel.h"

#include <set>

#include "base/random.h"
#include "base/text.h"

namespace mayfly::agent {

namespace guest = protocol::guest;
using base::ErrorKind;

namespace {

std::string greeting(const std::optional<WakeInfo>& wake_info) {
  std::string bytes;
  guest::append_message(bytes, guest::Hello());
  if (wake_info) {
    guest::Wake wake{.now = Clock::wall(),
                     .sandbox_id = wake_info->sandbox_id,
                     .link = wake_info->link,
                     .certificate = wake_info->certificate};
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

void throw_if_failure(const std::optional<guest::Message>& message) {
  if (const auto* failure = message ? std::get_if<guest::Failure>(&*message) : nullptr) {
    throw base::Error(blames_request(failure->kind) ? failure->kind : ErrorKind::kGuestFailed,
                      base::printable(failure->message, 2000));
  }
}

/// Removes the first message from `bytes`, once it is whole.
std::optional<guest::Message> take_short_message(std::string& bytes) {
  constexpr std::size_t kMaxBytes = 4 * base::kKiB;
  protocol::FrameReader frames;
  frames.feed(std::string_view(bytes).substr(0, kMaxBytes));
  try {
    if (const auto frame = frames.next()) {
      std::string framed;
      protocol::append_frame(framed, *frame);
      bytes.erase(0, framed.size());
      return guest::decode_reply(*frame);
    }
  } catch (const base::Error& error) {
    fail_protocol(base::printable(error.what()));
  }
  if (bytes.size() >= kMaxBytes) {
    fail_protocol("its answer is too long");
  }
  return std::nullopt;
}

}  // namespace

void fail_protocol(std::string_view how) {
  base::fail(ErrorKind::kGuestFailed, "the guest broke the protocol: {}", how);
}

Task<bool> GuestChannel::flush() {
  // The time is read only now, since a slow client may have kept the first messages waiting.
  if (!std::exchange(greeted_, true)) {
    queued_.insert(0, greeting(wake_info_));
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
      message = guest::decode_reply(*frame);
    }
  } catch (const base::Error& error) {
    fail_protocol(base::printable(error.what()));
  }
  throw_if_failure(message);
  co_return message;
}

Task<std::optional<RawChannel>> GuestChannel::hand_over() {
  std::string bytes;
  std::optional<guest::Message> message;
  while (!message) {
    const std::string_view more = co_await stream_.read();
    if (more.empty()) {
      co_return std::nullopt;
    }
    message = take_short_message(bytes += more);
  }
  throw_if_failure(message);
  if (!std::holds_alternative<guest::Done>(*message)) {
    fail_protocol("it sent a message out of order");
  }
  co_return RawChannel{std::move(stream_), std::move(bytes)};
}

}  // namespace mayfly::agent
