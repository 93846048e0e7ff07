#include "protocol/guest.h"

#include <algorithm>
#include <concepts>
#include <span>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/json.h"

namespace mayfly::protocol::guest {
namespace {

using base::Json;
using base::Value;
using std::chrono::milliseconds;
using std::chrono::nanoseconds;

constexpr std::array<std::string_view, 3> kLanguages = {"python", "shell", "node"};
constexpr std::array<std::string_view, 3> kLinks = {"same", "new", "none"};
constexpr std::array<std::string_view, 3> kParkings = {"none", "park", "unpark"};
constexpr std::array<std::string_view, 3> kWarmths = {"full", "where_possible", "none"};
constexpr std::uint32_t kModeBits = 07777;
constexpr std::size_t kMaxValuesOfReply = 256;

template <typename T>
concept PlainBytes = requires(T message) { message.bytes; };

std::map<std::string, std::string> map_in(const Value& object) {
  std::map<std::string, std::string> map;
  for (const auto& [key, value] : object.members()) {
    map.emplace(key, value.string());
  }
  return map;
}

std::size_t index_in(std::span<const std::string_view> names, const Value& name) {
  const auto known = std::ranges::find(names, name.string());
  if (known == names.end()) {
    name.reject("is not one that this guest knows");
  }
  return known - names.begin();
}

template <typename Duration>
Duration duration_in(const Value& count) {
  return Duration(count.integer<std::uint64_t>(0, Duration::max().count()));
}

template <typename T>
  requires std::is_empty_v<T>
void write(Json&, const T&) {}

template <typename T>
  requires std::is_empty_v<T>
void read(const Value&, T&) {}

void write(Json& map, const Hello& hello) { map["version"] = hello.version; }

void read(const Value& map, Hello& hello) {
  hello.version = map["version"].integer<std::uint32_t>();
}

void write(Json& map, const Wake& wake) {
  const auto* entropy = reinterpret_cast<const std::uint8_t*>(wake.entropy.data());
  map["entropy"] = Json::binary(std::vector(entropy, entropy + wake.entropy.size()));
  map["now_ns"] = nanoseconds(wake.now.time_since_epoch()).count();
  map["sandbox_id"] = wake.sandbox_id;
  map["link"] = kLinks.at(std::to_underlying(wake.link));
  map["certificate"] = wake.certificate;
}

void read(const Value& map, Wake& wake) {
  const Value entropy = map["entropy"];
  if (entropy.binary().size() != wake.entropy.size()) {
    entropy.reject(fmt::format("must be {} bytes", wake.entropy.size()));
  }
  std::ranges::copy(std::as_bytes(std::span(entropy.binary())), wake.entropy.begin());
  wake.now = std::chrono::system_clock::time_point(duration_in<nanoseconds>(map["now_ns"]));
  wake.sandbox_id = map["sandbox_id"].string();
  wake.link = static_cast<Link>(index_in(kLinks, map["link"]));
  wake.certificate = map["certificate"].string();
}

void write(Json& map, const Dial& dial) { map["port"] = dial.port; }

void read(const Value& map, Dial& dial) { dial.port = map["port"].integer<std::uint16_t>(1); }

void write(Json& map, const Prepare& prepare) {
  map["preload"] = prepare.preload;
  map["env"] = prepare.profile.env;
  map["user"] = prepare.profile.user;
  map["folder"] = prepare.profile.folder;
  map["warmth"] = kWarmths.at(std::to_underlying(prepare.warmth));
}

void read(const Value& map, Prepare& prepare) {
  prepare.preload = map["preload"].strings();
  prepare.profile = {map_in(map["env"]), map["user"].string(), map["folder"].string()};
  prepare.warmth = static_cast<Warmth>(index_in(kWarmths, map["warmth"]));
}

void write(Json& map, const Freeze& freeze) { map["sync"] = freeze.sync; }

void read(const Value& map, Freeze& freeze) { freeze.sync = map["sync"].boolean(); }

void write(Json& map, const File& file) {
  map["path"] = file.path;
  map["executable"] = file.executable;
}

void read(const Value& map, File& file) {
  file.path = map["path"].string();
  file.executable = map["executable"].boolean();
}

void write(Json& map, const Run& run) {
  map["language"] = kLanguages.at(std::to_underlying(run.language));
  map["filename"] = run.filename;
  map["args"] = run.args;
  map["env"] = run.env;
  map["timeout_ms"] = run.timeout.count();
}

void read(const Value& map, Run& run) {
  run.language = static_cast<Language>(index_in(kLanguages, map["language"]));
  run.filename = map["filename"].string();
  run.args = map["args"].strings();
  run.env = map_in(map["env"]);
  run.timeout = duration_in<milliseconds>(map["timeout_ms"]);
}

void write(Json& map, const Result& result) { map["formats"] = result.formats; }

void read(const Value& map, Result& result) { result.formats = map_in(map["formats"]); }

void write(Json& map, const Exit& exit) {
  map["code"] = exit.code;
  map["timed_out"] = exit.timed_out;
  if (!exit.error.empty()) {
    map["error"] = exit.error;
  }
  if (exit.has_unfinished_files) {
    map["has_unfinished_files"] = true;
  }
}

void read(const Value& map, Exit& exit) {
  exit.code = map["code"].integer<std::uint8_t>();
  exit.timed_out = map["timed_out"].boolean();
  if (const auto error = map.find("error")) {
    exit.error = error->string();
  }
  exit.has_unfinished_files =
      map.find("has_unfinished_files").transform(&Value::boolean).value_or(false);
}

void write(Json& map, const Failure& failure) {
  map["kind"] = base::name_of(failure.kind);
  map["message"] = failure.message;
}

void read(const Value& map, Failure& failure) {
  failure.kind = base::error_kind_named(map["kind"].string());
  failure.message = map["message"].string();
}

void write(Json& map, const Confine& confine) { map["writable"] = confine.writable; }

void read(const Value& map, Confine& confine) { confine.writable = map["writable"].strings(); }

void write(Json& map, const Resize& size) {
  map["rows"] = size.rows;
  map["columns"] = size.columns;
}

void read(const Value& map, Resize& size) {
  size.rows = map["rows"].integer<std::uint16_t>();
  size.columns = map["columns"].integer<std::uint16_t>();
}

void write(Json& map, const Exec& exec) {
  map["id"] = exec.id;
  map["command"] = exec.command;
  map["folder"] = exec.folder;
  map["env"] = exec.env;
  map["timeout_ms"] = exec.timeout.count();
  if (exec.terminal) {
    write(map["terminal"], *exec.terminal);
  }
  map["wants_artifacts"] = exec.wants_artifacts;
  map["parking"] = kParkings.at(std::to_underlying(exec.parking));
}

void read(const Value& map, Exec& exec) {
  exec.id = map["id"].string();
  exec.command = map["command"].string();
  exec.folder = map["folder"].string();
  exec.env = map_in(map["env"]);
  exec.timeout = duration_in<milliseconds>(map["timeout_ms"]);
  if (const auto terminal = map.find("terminal")) {
    read(*terminal, exec.terminal.emplace());
  }
  exec.wants_artifacts = map["wants_artifacts"].boolean();
  exec.parking = static_cast<Parking>(index_in(kParkings, map["parking"]));
}

void write(Json& map, const Cancel& cancel) { map["id"] = cancel.id; }

void read(const Value& map, Cancel& cancel) { cancel.id = map["id"].string(); }

void write(Json& map, const OpenSession& open) {
  map["session"] = open.session;
  map["env"] = open.env;
}

void read(const Value& map, OpenSession& open) {
  open.session = map["session"].string();
  open.env = map_in(map["env"]);
}

void write(Json& map, const CloseSession& close) { map["session"] = close.session; }

void read(const Value& map, CloseSession& close) { close.session = map["session"].string(); }

void write(Json& map, const Cell& cell) {
  map["id"] = cell.id;
  map["session"] = cell.session;
  map["code"] = cell.code;
  map["timeout_ms"] = cell.timeout.count();
  map["wants_artifacts"] = cell.wants_artifacts;
}

void read(const Value& map, Cell& cell) {
  cell.id = map["id"].string();
  cell.session = map["session"].string();
  cell.code = map["code"].string();
  cell.timeout = duration_in<milliseconds>(map["timeout_ms"]);
  cell.wants_artifacts = map["wants_artifacts"].boolean();
}

void write(Json& map, const Put& put) {
  map["path"] = put.path;
  if (put.mode) {
    map["mode"] = *put.mode;
  }
  if (put.modified) {
    map["modified_ns"] = put.modified->count();
  }
  map["is_folder"] = put.is_folder;
  map["as_root"] = put.as_root;
}

void read(const Value& map, Put& put) {
  put.path = map["path"].string();
  if (const auto mode = map.find("mode")) {
    put.mode = mode->integer<std::uint32_t>(0, kModeBits);
  }
  put.modified = map.find("modified_ns").transform(duration_in<nanoseconds>);
  put.is_folder = map["is_folder"].boolean();
  put.as_root = map["as_root"].boolean();
}

void write(Json& map, const List& list) {
  map["path"] = list.path;
  map["recursive"] = list.recursive;
}

void read(const Value& map, List& list) {
  list.path = map["path"].string();
  list.recursive = map["recursive"].boolean();
}

void write(Json& map, const Remove& remove) {
  map["path"] = remove.path;
  map["as_root"] = remove.as_root;
}

void read(const Value& map, Remove& remove) {
  remove.path = map["path"].string();
  remove.as_root = map["as_root"].boolean();
}

void write(Json& map, const Get& get) {
  map["path"] = get.path;
  map["offset"] = get.offset;
}

void read(const Value& map, Get& get) {
  get.path = map["path"].string();
  get.offset = map["offset"].integer<std::uint64_t>();
}

void write(Json& map, const Stat& stat) { map["path"] = stat.path; }

void read(const Value& map, Stat& stat) { stat.path = map["path"].string(); }

void write(Json& map, const Entry& entry) {
  map["name"] = entry.name;
  map["is_folder"] = entry.is_folder;
  map["is_link"] = entry.is_link;
  map["size"] = entry.size;
  map["mode"] = entry.mode;
  map["modified"] = entry.modified;
  map["nanoseconds"] = entry.nanoseconds;
  if (entry.skipped > 0) {
    map["skipped"] = entry.skipped;
  }
  if (!entry.target.empty()) {
    map["target"] = entry.target;
  }
}

void read(const Value& map, Entry& entry) {
  entry.name = map["name"].string();
  entry.is_folder = map["is_folder"].boolean();
  entry.is_link = map["is_link"].boolean();
  entry.size = map["size"].integer<std::uint64_t>();
  entry.mode = map["mode"].integer<std::uint32_t>(0, kModeBits);
  entry.modified = map["modified"].integer<std::uint64_t>();
  entry.nanoseconds = map["nanoseconds"].integer<std::uint32_t>(0, std::nano::den - 1);
  if (const auto skipped = map.find("skipped")) {
    entry.skipped = skipped->integer<std::uint64_t>();
  }
  if (const auto target = map.find("target")) {
    entry.target = target->string();
  }
}

void write(Json& map, const Held& held) { map["time_ms"] = held.time.count(); }

void read(const Value& map, Held& held) { held.time = duration_in<milliseconds>(map["time_ms"]); }

void write(Json& map, const Symlink& link) {
  map["path"] = link.path;
  map["target"] = link.target;
  map["as_root"] = link.as_root;
}

void read(const Value& map, Symlink& link) {
  link.path = map["path"].string();
  link.target = map["target"].string();
  link.as_root = map["as_root"].boolean();
}

template <typename T>
Message decode(std::string_view payload, std::size_t max_values) {
  T message;
  if constexpr (PlainBytes<T>) {
    message.bytes = payload;
  } else {
    read(Value::parse_cbor(payload, "a message", max_values), message);
  }
  return message;
}

template <typename... Types>
constexpr auto decoders_of(std::type_identity<std::variant<Types...>>) {
  return std::array{&decode<Types>...};
}

Message decode_within(Frame frame, std::size_t max_values) {
  static constexpr auto kDecoders = decoders_of(std::type_identity<Message>());
  if (frame.type >= kDecoders.size()) {
    base::fail(base::ErrorKind::kInvalid, "there is no message of type {}", frame.type);
  }
  return kDecoders[frame.type](frame.payload, max_values);
}

}  // namespace

void append_message(std::string& out, const Message& message) {
  const auto type = static_cast<std::uint8_t>(message.index());
  std::visit(
      [&]<typename T>(const T& each) {
        if constexpr (PlainBytes<T>) {
          append_frame(out, {type, each.bytes});
        } else {
          Json map = Json::object();
          write(map, each);
          append_frame(out, {type, base::to_cbor(map)});
        }
      },
      message);
}

Message decode_message(Frame frame) { return decode_within(frame, base::kMaxJsonValues); }

Message decode_reply(Frame frame) { return decode_within(frame, kMaxValuesOfReply); }

}  // namespace mayfly::protocol::guest
