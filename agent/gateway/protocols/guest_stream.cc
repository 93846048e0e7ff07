#include "agent/gateway/protocols/guest_stream.h"

#include <utility>

namespace mayfly::agent::gateway {
namespace {

constexpr auto kTimeToSendRefusal = std::chrono::seconds(5);

constexpr std::string_view kAccessDeniedAlert{"\x15\x03\x03\x00\x02\x02\x31", 7};

std::string http_refusal(const base::Error& why) {
  const std::string body = fmt::format("mayfly: {}\n", why.what());
  return fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: {}\r\n"
      "Connection: close\r\n\r\n{}",
      why.kind() == base::ErrorKind::kForbidden ? "403 Forbidden" : "502 Bad Gateway", body.size(),
      body);
}

}  // namespace

Stream make_relay_stream(base::Fd socket) {
  Stream stream(std::move(socket));
  stream.set_reset_on_close(true);
  stream.send_without_delay();
  return stream;
}

Task<> GuestStream::until_ready() {
  while (!is_ready()) {
    if (unread_.empty()) {
      unread_ = co_await stream_.read();
      has_ended_ = unread_.empty();
      uncounted_ += unread_.size();
    } else if (inspector_->waits_for_server()) {
      co_await server_spoke_.wait();
    } else {
      try {
        passed_ = inspector_->from_guest(unread_);
      } catch (const base::Error& error) {
        refusal_ = error;
      }
    }
  }
}

Task<std::string_view> GuestStream::read() {
  co_await until_ready();
  throw_if_refused();
  if (!passed_.empty()) {
    count_(std::exchange(uncounted_, 0), 0);
  }
  co_return std::exchange(passed_, {});
}

Task<bool> GuestStream::splice_to(Stream& server) {
  const bool may = !stream_.is_tls() && unread_.empty() && inspector_->has_seen_enough_of_guest();
  return stream_.splice_to(server, may ? UINT64_MAX : 0,
                           [this](std::size_t size) { count_(size, 0); });
}

Task<bool> GuestStream::splice_from(Stream& server) {
  const std::uint64_t limit = stream_.is_tls() ? 0 : inspector_->may_skip_from_server();
  return server.splice_to(stream_, limit, [this](std::size_t size) {
    count_(0, size);
    inspector_->skip_from_server(size);
  });
}

Task<bool> GuestStream::write(std::string_view bytes) {
  if (!inspector_->filters().reads_replies()) {
    return write_unfiltered(bytes);
  }
  inspector_->filters().feed(bytes);
  return drain_filters();
}

Task<bool> GuestStream::write_unfiltered(std::string_view bytes) {
  if (!bytes.empty()) {
    count_(0, bytes.size());
  }
  const bool was_waiting = inspector_->waits_for_server();
  inspector_->from_server(bytes);
  if (was_waiting) {
    server_spoke_.notify();
  }
  if (bytes.empty()) {
    co_return true;
  }
  // It stays set if the write is cancelled, since nothing can follow half a message.
  is_writing_ = true;
  const bool written = co_await stream_.write(bytes);
  is_writing_ = false;
  co_return written;
}

Task<bool> GuestStream::drain_filters() {
  constexpr int kStepsPerTurn = 8;
  for (int steps = 1;; ++steps) {
    const std::optional<std::string> piece = inspector_->filters().next();
    if (!piece) {
      co_return true;
    }
    if (!piece->empty()) {
      const bool taken = co_await write_unfiltered(*piece);
      if (!taken) {
        co_return false;
      }
    } else if (steps % kStepsPerTurn == 0) {
      // A few compressed bytes can be a long job, and others share the thread.
      co_await sleep_for(Clock::duration::zero());
    }
  }
}

Task<std::string_view> GuestStream::read_from(Stream& server) {
  const std::optional<std::chrono::milliseconds> patience = inspector_->filters().patience();
  return patience ? read_patiently(server, *patience) : server.read();
}

Task<std::string_view> GuestStream::read_patiently(Stream& server, Clock::duration patience) {
  // A read that is cancelled loses nothing, even inside TLS.
  std::optional<std::string_view> bytes;
  co_await within(patience, into(bytes, server.read()));
  if (!bytes) {
    inspector_->filters().pause();
    co_await drain_filters();
    bytes = co_await server.read();
  }
  co_return *bytes;
}

Task<> GuestStream::end_replies(bool is_orderly) {
  inspector_->filters().hang_up(is_orderly);
  co_await drain_filters();
  co_await write_unfiltered(std::string_view());
}

Task<bool> GuestStream::terminate_tls(TlsSession session, CheckHost check, Filters filters) {
  std::string first(std::exchange(passed_, {}));
  first += std::exchange(unread_, {});
  uncounted_ = 0;
  inspector_.emplace(std::move(check), std::move(filters));
  co_return co_await stream_.start_tls(std::move(session), first);
}

Task<> GuestStream::send_refusal(base::Error why) {
  if (is_writing_ || !inspector_->may_answer()) {
    co_return;
  }
  const std::string words =
      protocol() == Protocol::kTls ? std::string(kAccessDeniedAlert) : http_refusal(why);
  co_await within(kTimeToSendRefusal, write_and_linger(words));
  stream_.set_reset_on_close(false);
}

Task<> GuestStream::write_and_linger(std::string_view bytes) {
  co_await stream_.write(bytes);
  co_await stream_.linger();
}

}  // namespace mayfly::agent::gateway
