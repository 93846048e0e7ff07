// Where a call's input comes from, and where its events go.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "agent/async/task.h"
#include "agent/guest/call.h"

namespace mayfly::agent {

class Input {
 public:
  virtual ~Input() = default;

  /// The files for the guest, as File and Data; nothing after the last.
  virtual Task<std::optional<protocol::guest::Message>> next_file_part() = 0;

  /// Then Stdin and Resize, up to StdinEnd.
  virtual Task<protocol::guest::Message> next_input() = 0;
};

/// The guest waits for as long as this takes, so output never piles up.
using Output = std::function<Task<>(Event)>;

/// Makes an Output of a function that never has to wait.
inline Output at_once(std::function<void(const Event&)> take) {
  return [take = std::move(take)](const Event& event) {
    take(event);
    return []() -> Task<> { co_return; }();
  };
}

}  // namespace mayfly::agent
