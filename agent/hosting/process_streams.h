// The stdin and the stderr of a server, or of a step that prepares it.
#pragma once

#include <string>

#include "agent/gateway/denials.h"
#include "agent/guest/call_io.h"
#include "agent/hosting/client.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::agent::hosting {

/// Gives what is put in the queue, until that is closed.
struct StdinPipe : Input {
  Task<std::optional<protocol::guest::Message>> next_file_part() override {
    co_return std::nullopt;
  }

  Task<protocol::guest::Message> next_input() override {
    co_await queue.until_filled();
    protocol::guest::Message message = protocol::guest::StdinEnd();
    if (!queue.is_empty()) {
      message = protocol::guest::Stdin{queue.pop().text};
    }
    co_return message;
  }

  Outbox queue;
};

/// Keeps the last lines, for the message about a failure.
class StderrTail {
 public:
  void append(std::string_view bytes) {
    tail_ += bytes;
    tail_.erase(0, tail_.size() - std::min(tail_.size(), kBytes));
  }

  /// "the server <what>", with the last lines and with what `denials` holds.
  std::string explain(std::string_view what, const std::vector<gateway::Denial>& denials) const {
    std::string text = "the server " + std::string(what);
    for (const gateway::Denial& denial : denials) {
      text += (&denial == denials.data() ? ". It was denied " : ", ") + denial.destination;
    }
    if (const std::string_view lines = base::last_lines(tail_, kLines); !lines.empty()) {
      text += ". Its last lines on stderr:\n" + base::printable(lines, kBytes);
    }
    return text;
  }

 private:
  static constexpr std::size_t kBytes = 2 * base::kKiB;
  static constexpr std::size_t kLines = 12;

  std::string tail_;
};

}  // namespace mayfly::agent::hosting
