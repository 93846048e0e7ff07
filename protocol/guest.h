// What the agent and mayfly-guest say to each other over vsock, a message to a frame.
//
// A connection carries one operation, and any number may be open. Each starts with Hello, and the
// first after a restore or a Freeze goes on with Wake. The agent sends all that it has at once,
// without waiting for an answer.
//
//   agent                                          guest
//   (File Data*)* Code* Run Stdin* StdinEnd        Started OUTPUT Exit (File Data*)* Done
//   Exec (Stdin | Resize)* StdinEnd                Started OUTPUT Exit (File Data*)* Done
//   Cell StdinEnd                                  Started OUTPUT Exit (File Data*)* Done
//   Put Data* Done                                 Entry Done
//   Get                                            Entry Data* Done
//   Stat                                           Entry Done
//   List                                           Entry* Done
//   Dial                                           Done, and then the port's bytes, unframed
//   any other request                              Done
//
// OUTPUT is (Stdout | Stderr | Result)*.
//
// A restore resets every connection, so the end of one says nothing about what the client wants: an
// Exec or a Cell then goes on unheard, until its timeout or a Cancel.
//
// The guest may send Failure in place of any message, which ends the operation. Snapshots keep old
// guests alive, so a message's number and fields never change, and readers skip unknown fields.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "protocol/frame.h"

namespace mayfly::protocol::guest {

inline constexpr std::uint32_t kVersion = 1;
inline constexpr std::uint32_t kPort = 1024;

inline constexpr const char* kTrustedFile = "/etc/ssl/certs/ca-certificates.crt";

struct Hello {
  std::uint32_t version = kVersion;
};

/// What has become of the VM's network since the guest last ran.
enum class Link : std::uint8_t {
  kSame,
  kNew,   ///< Its connections to the outside have no other end.
  kNone,  ///< It is unplugged.
};

/// What makes a restored VM unlike its siblings. It is applied before any user code runs.
struct Wake {
  std::array<std::byte, 64> entropy{};
  std::chrono::system_clock::time_point now;
  std::string sandbox_id;
  Link link = Link::kSame;
  /// PEM, to be in kTrustedFile from now on. Optional.
  std::string certificate;
};

/// What a container image says about the programs that run in it.
struct Profile {
  std::map<std::string, std::string> env;
  /// USER[:GROUP], each a name or a number. Empty for root.
  std::string user;
  /// Takes the place of /workspace, unless it is empty.
  std::string folder;

  bool operator==(const Profile&) const = default;
};

enum class Warmth : std::uint8_t {
  kFull,
  /// Does without the modules, and then without the warm interpreter, if the image cannot run them.
  kWherePossible,
  kNone,
};

/// Starts the warm interpreter with these modules imported, and settles the guest for a snapshot.
struct Prepare {
  std::vector<std::string> preload;
  Profile profile;
  Warmth warmth = Warmth::kFull;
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
  /// What ended a Cell, such as "NameError: name 'x' is not defined". At most 4 KiB.
  std::string error;
  /// Whether a process still had files in /workspace open for writing. Stderr has named them.
  bool has_unfinished_files = false;
};

struct Done {};

struct Failure {
  base::ErrorKind kind = base::ErrorKind::kSystem;
  std::string message;
};

/// Asks for nothing but the answer.
struct Ping {};

/// Stops every process but mayfly-guest, for a save. The next Wake lets them go on. The time
/// between counts against no timeout.
struct Freeze {
  /// Also writes all files out, so that the disk can be booted without the memory.
  bool sync = false;
};

/// From now on code runs as an ordinary user, who can write only in these folders. They are made if
/// need be, and given to that user. The files that the agent reads and writes follow the same
/// rules.
struct Confine {
  std::vector<std::string> writable;
};

struct Resize {
  std::uint16_t rows = 24;
  std::uint16_t columns = 80;
};

/// How a program gets through a snapshot with its streams open. A guest parks one at a time.
enum class Parking : std::uint8_t {
  kNone,
  /// Gives it a space, and ends once it has read that. If it ends first, Exit has an error.
  kPark,
  /// Goes on with the parked program, instead of starting the command.
  kUnpark,
};

/// Runs a command under the shell. Children that it leaves behind live on.
struct Exec {
  /// Chosen by the agent, for Cancel.
  std::string id;
  /// With a terminal, an empty one is a login shell.
  std::string command;
  /// Empty for /workspace.
  std::string folder;
  std::map<std::string, std::string> env;
  /// As in Run, but zero is no limit.
  std::chrono::milliseconds timeout{};
  /// With a terminal, all output is Stdout.
  std::optional<Resize> terminal;
  bool wants_artifacts = false;
  Parking parking = Parking::kNone;
};

/// Kills an Exec with every descendant, or interrupts a Cell. An id that is not running is no
/// fault.
struct Cancel {
  std::string id;
};

/// Starts a Python that keeps its variables from one Cell to the next.
struct OpenSession {
  std::string session;
  std::map<std::string, std::string> env;
};

struct CloseSession {
  std::string session;
};

/// A session runs one at a time, and refuses another with kConflict.
struct Cell {
  std::string id;
  std::string session;
  std::string code;
  /// The cell is then interrupted. If it does not stop, the session is killed.
  std::chrono::milliseconds timeout{};
  bool wants_artifacts = false;
};

// A path is absolute, or relative to /workspace. `as_root` passes over a Confine.

/// Makes parent folders, and replaces the file only once the agent's Done has come.
struct Put {
  std::string path;
  /// Without it, that of the file that is replaced, or 0644.
  std::optional<std::uint32_t> mode;
  /// Since 1970. Without it, now.
  std::optional<std::chrono::nanoseconds> modified;
  /// Makes a folder instead, and ignores the two above and the content.
  bool is_folder = false;
  bool as_root = false;
};

/// Only a regular file can be read.
struct Get {
  std::string path;
  /// Where the content is to start. The Entry says how much of that the guest has skipped.
  std::uint64_t offset = 0;
};

struct Stat {
  std::string path;
};

/// Entries come in order of name.
struct List {
  std::string path;
  /// Each folder is followed by what it holds, named by relative paths. Links are not entered.
  bool recursive = false;
};

/// A folder goes with all that it holds.
struct Remove {
  std::string path;
  bool as_root = false;
};

/// A link is described by what it leads to, if that exists.
struct Entry {
  std::string name;
  bool is_folder = false;
  bool is_link = false;
  std::uint64_t size = 0;
  /// The permission bits.
  std::uint32_t mode = 0;
  /// In seconds since 1970; zero if earlier.
  std::uint64_t modified = 0;
  /// Past that second.
  std::uint32_t nanoseconds = 0;
  /// In the answer to a Get: the bytes before the content, which `size` does not count.
  std::uint64_t skipped = 0;
  /// A link's own text. An old guest leaves it empty.
  std::string target;
};

/// Connects to a TCP port of the guest's own. The agent sends no more until Done has come.
struct Dial {
  std::uint16_t port = 0;
};

/// Makes parent folders and a symbolic link, in place of any file or link. An old guest refuses it.
struct Symlink {
  std::string path;
  std::string target;
  bool as_root = false;
};

/// A frame's type is the message's index here, so new messages go at the end.
/// The host has kept the guest from running for so long, which is not to count against timeouts. An
/// old guest refuses it.
struct Held {
  std::chrono::milliseconds time{};
};

using Message = std::variant<Hello, Wake, Prepare, File, Data, Code, Run, Stdin, StdinEnd, Started,
                             Stdout, Stderr, Result, Exit, Done, Failure, Ping, Freeze, Confine,
                             Resize, Exec, Cancel, OpenSession, CloseSession, Cell, Put, Get, Stat,
                             List, Remove, Entry, Dial, Symlink, Held>;

/// Messages of plain bytes travel as they are, and the others as CBOR maps.
void append_message(std::string& out, const Message& message);

/// Throws kInvalid, or kTooLarge, for a frame that is not a message.
Message decode_message(Frame frame);

/// The same for what a guest sends, which has few fields. So it cannot make one cost much.
Message decode_reply(Frame frame);

}  // namespace mayfly::protocol::guest
