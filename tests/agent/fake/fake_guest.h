// A stand-in for mayfly-guest that speaks protocol/guest.h. Its files are a map, and its programs
// are tasks of the test's, so it runs no real command.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/net/stream.h"
#include "protocol/guest.h"

namespace mayfly::agent {

/// Contents by absolute path. A folder exists while it holds a file.
using FakeFiles = std::map<std::string, std::string>;

/// A Run, an Exec or a Cell, as its program sees it.
struct FakeProcess {
  /// Some of stdin; none at its end.
  Task<std::string> read();
  /// Without its newline; nothing at the end of stdin.
  Task<std::optional<std::string>> read_line();
  Task<> print(std::string text);
  Task<> print_error(std::string text);

  Stream& stream;
  FakeFiles& files;
  /// For a Run or a Cell, the code.
  std::string command;
  std::map<std::string, std::string> env;
  std::string unread;
  bool has_input = true;
};

/// Returns the exit code. It is cancelled by a timeout, by a Cancel and by the end of its VM.
using FakeProgram = std::function<Task<int>(FakeProcess&)>;

/// Knows `echo TEXT`, `cat`, `cat PATH`, `write PATH TEXT`, `printenv NAME`, `sleep SECONDS` and
/// `exit CODE`. Anything else exits with 127.
Task<int> fake_shell(FakeProcess& process);

class FakeGuest {
 public:
  /// What a save holds besides the files. A running program is not part of it.
  struct Memory {
    std::set<std::string> sessions;
    std::optional<std::vector<std::string>> writable;
    /// It starts from the beginning when it is unparked.
    std::string parked_command;
    std::map<std::string, std::string> parked_env;
  };

  explicit FakeGuest(const FakeProgram& program) : program_(program) {}

  /// Serves one connection.
  Task<> serve(Stream stream);

  /// While it is paused, it starts no operation.
  void set_paused(bool paused);
  bool is_paused() const { return is_paused_; }
  bool is_frozen() const { return is_frozen_; }
  std::size_t running_programs() const { return running_.size(); }

  FakeFiles files;
  Memory memory;
  /// Empty until the first Wake.
  std::string sandbox_id;
  /// The sum of what it has been told with Held.
  std::chrono::milliseconds time_held{};
  /// The time in the last Wake.
  std::chrono::system_clock::time_point woken_at;
  /// It then answers no new connection.
  bool hangs = false;

 private:
  using Message = protocol::guest::Message;

  Task<> operate(Stream& stream);
  Task<> carry_out(Stream& stream, Message request);
  Task<> put(Stream& stream, protocol::guest::Put request);
  Task<> run(Stream& stream, Message first);
  Task<> exec(Stream& stream, protocol::guest::Exec request);
  Task<> run_program(FakeProcess& process, std::string id, Clock::duration timeout);
  std::vector<Message> answer(const Message& request);
  protocol::guest::Entry describe(const std::string& path) const;

  const FakeProgram& program_;
  bool is_paused_ = false;
  bool is_frozen_ = false;
  Signal changed_;
  /// By id: when each is to be killed.
  std::map<std::string, Deadline> running_;
};

}  // namespace mayfly::agent
