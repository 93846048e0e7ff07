// Holds what is on its way to a peer, so that a slow peer holds up nobody else.
#pragma once

#include <deque>
#include <string>

#include "agent/async/task.h"
#include "agent/hosting/frames.h"
#include "agent/hosting/rpc.h"

namespace mayfly::agent::hosting {

class Outbox {
 public:
  struct Item {
    Frame type;
    std::string text;
  };

  /// For what the peer has asked for, which is never dropped.
  void post(Frame type, std::string text) {
    bytes_ += text.size() + sizeof(Item);
    items_.push_back({type, std::move(text)});
    changed_.notify();
  }

  /// For the rest, which is dropped if the peer is far behind.
  bool offer(Frame type, std::string text) {
    if (is_full() || is_closed_) {
      return false;
    }
    post(type, std::move(text));
    return true;
  }
  bool offer(const Message& message) { return offer(Frame::kMessage, message.text()); }

  void close() {
    is_closed_ = true;
    changed_.notify();
  }

  bool is_empty() const { return items_.empty(); }
  bool is_closed() const { return is_closed_; }

  Item pop() {
    Item item = std::move(items_.front());
    items_.pop_front();
    bytes_ -= item.text.size() + sizeof(Item);
    changed_.notify();
    return item;
  }

  /// Also returns once it is closed.
  Task<> until_filled() {
    while (items_.empty() && !is_closed_) {
      co_await changed_.wait();
    }
  }

  Task<> until_room() {
    while (is_full()) {
      co_await changed_.wait();
    }
  }

 private:
  bool is_full() const { return bytes_ > kMaxMessageBytes; }

  std::deque<Item> items_;
  std::size_t bytes_ = 0;
  bool is_closed_ = false;
  Signal changed_;
};

}  // namespace mayfly::agent::hosting
