// A command's stdin, written a chunk at a time. It stays open until it is closed.
#pragma once

#include <string>
#include <utility>

#include "agent/guest/call_io.h"

namespace mayfly::agent::hosting {

class StdinPipe : public Input {
 public:
  Task<> write(std::string bytes) {
    while (!chunk_.empty() && !is_closed_) {
      co_await changed_.wait();
    }
    chunk_ = std::move(bytes);
    changed_.notify();
  }

  /// Either end may call this.
  void close() {
    is_closed_ = true;
    changed_.notify();
  }

  Task<std::optional<protocol::guest::Message>> next_file_part() override {
    co_return std::nullopt;
  }

  Task<protocol::guest::Message> next_input() override {
    while (chunk_.empty() && !is_closed_) {
      co_await changed_.wait();
    }
    protocol::guest::Message message = protocol::guest::StdinEnd();
    if (!chunk_.empty()) {
      message = protocol::guest::Stdin{std::exchange(chunk_, {})};
      changed_.notify();
    }
    co_return message;
  }

 private:
  std::string chunk_;
  bool is_closed_ = false;
  Signal changed_;
};

}  // namespace mayfly::agent::hosting
