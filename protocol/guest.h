// What the agent and mayfly-guest say to each other over vsock, a message to a frame.
//
// A connection carries one operation, and starts with Hello. The agent sends all that it has at
// once, without waiting for an answer.
//
//   prepare   agent: Hello Wake Prepare
//             guest: Done
//   run       agent: Hello Wake (File Data*)* Code* Run (Stdin* StdinEnd)
//             guest: Started (Stdout | Stderr | Result)* Exit (File Data*)* Done
//
// The guest may send Failure in place of any message, which ends the operation. Snapshots keep old
// guests alive, so a message's number and fields never change, and readers skip unknown fields.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "protocol/frame.h"

namespace mayfly::protocol::guest {

inline constexpr std::uint32_t kVersion = 1;
inline constexpr std::uint32_t kPort = 1024;

struct Hello {
  std::uint32_t version = kVersion;
};

/// What makes a restored VM unlike its siblings. It is applied before any user code runs.
struct Wake {
  std::array<std::byte, 64> entropy{};
  std::chrono::system_clock::time_point now;
  std::string sandbox_id;
};

/// Starts the warm interpreter with these modules imported, and settles the guest for a snapshot.
struct Prepare {
  std::vector<std::string> preload;
};

/// Starts a file, whose content is the Data that follows. To the guest, the path is absolute or
/// relative to /workspace; from the guest it is relative, and not to be trusted.
struct File {
  std::string path;
  bool executable = false;
};

struct Data {
  std::string bytes;
};

/// A piece of the program's source.
struct Code {
  std::string bytes;
};

enum class Language : std::uint8_t { kPython, kShell, kNode };

struct Run {
  Language language = Language::kPython;
  /// The name that the source has in tracebacks and in argv: no folder, and empty for a default.
  std::string filename;
  std::vector<std::string> args;
  std::map<std::string, std::string> env;
  /// Counted from Started. The guest then kills every process and reports what there is.
  std::chrono::milliseconds timeout{};
};

struct Stdin {
  std::string bytes;
};

struct StdinEnd {};

/// The files are in place and the code is running.
struct Started {};

struct Stdout {
  std::string bytes;
};

struct Stderr {
  std::string bytes;
};

/// A last expression or a plot, by MIME type. Images are in base64.
struct Result {
  std::map<std::string, std::string> formats;
};

/// The files that follow are those in /workspace that the code made or changed.
struct Exit {
  /// As a shell reports it: 128 + N for signal N, and 124 for a timeout.
  std::uint8_t code = 0;
  bool timed_out = false;
};

struct Done {};

struct Failure {
  base::ErrorKind kind = base::ErrorKind::kSystem;
  std::string message;
};

/// A frame's type is the message's index here, so new messages go at the end.
using Message = std::variant<Hello, Wake, Prepare, File, Data, Code, Run, Stdin, StdinEnd, Started,
                             Stdout, Stderr, Result, Exit, Done, Failure>;

/// Messages of plain bytes travel as they are, and the others as CBOR maps.
void append_message(std::string& out, const Message& message);

/// Throws kInvalid, or kTooLarge, for a frame that is not a message.
Message decode_message(Frame frame);

}  // namespace mayfly::protocol::guest
