// Follows one protocol on a guest's connection, with no I/O.
#pragma once

#include <string_view>

namespace mayfly::agent::traffic {

class Watch {
 public:
  virtual ~Watch() = default;

  /// Takes some of the front of `bytes`, and returns what may now go to the server, which is valid
  /// until the next call. Throws base::Error to refuse the connection.
  virtual std::string_view from_guest(std::string_view& bytes) = 0;

  /// The server's bytes all go on as they are. None means that no more will be shown.
  virtual void from_server(std::string_view bytes) = 0;

  /// While this holds, from_guest must not be called: what the guest's next bytes mean depends on
  /// the server's answer.
  virtual bool waits_for_server() const = 0;

  /// Whether the guest would take a refusal, sent now, for what it is.
  virtual bool may_answer() const = 0;
};

}  // namespace mayfly::agent::traffic
