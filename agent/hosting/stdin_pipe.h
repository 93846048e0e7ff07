// A command's stdin: what is put in the queue, until that is closed.
#pragma once

#include "agent/guest/call_io.h"
#include "agent/hosting/outbox.h"

namespace mayfly::agent::hosting {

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

}  // namespace mayfly::agent::hosting
