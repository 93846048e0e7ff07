#include "protocol/control.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/units.h"
#include "protocol/packet.h"

namespace mayfly::protocol::control {
namespace {

using base::ErrorKind;
using base::fail;
using base::Fd;
using base::Json;
using base::Value;

constexpr std::size_t kMaxFailureSize = 4 * base::kKiB;
constexpr std::uint32_t kMaxPatienceSeconds = 24 * 3600;

/// Turns a message into a map, in which a descriptor is its position among those attached.
class Encoder {
 public:
  Json operator()(const Boot& boot) {
    return {{"type", "boot"},
            {"vcpus", boot.vcpus},
            {"memory_bytes", boot.memory_bytes},
            {"kernel", attach(boot.kernel)},
            {"initrd", attach(boot.initrd)},
            {"command_line", boot.command_line},
            {"drives", attach(boot.drives)},
            {"taps", attach(boot.taps)},
            {"unplugged", boot.unplugged}};
  }

  Json operator()(const Restore& restore) {
    return {{"type", "restore"},
            {"state", attach(restore.state)},
            {"memory_layers", attach(restore.memory_layers)},
            {"drives", attach(restore.drives)},
            {"taps", attach(restore.taps)},
            {"paging", std::to_underlying(restore.paging)},
            {"track_writes", restore.track_writes},
            {"taps_on_demand", restore.taps_on_demand},
            {"paused", restore.paused},
            {"working_set", attach(restore.working_set)}};
  }

  Json operator()(const Connect& connect) {
    return {{"type", "connect"}, {"port", connect.port}, {"stream", attach(connect.stream)}};
  }

  Json operator()(const Save& save) {
    return {{"type", "save"},
            {"state", attach(save.state)},
            {"memory_layer", attach(save.memory_layer)},
            {"diff", save.diff},
            {"next_private_layers", attach(save.next_private_layers)},
            {"sync", save.sync}};
  }

  Json operator()(const Restack& restack) {
    return {{"type", "restack"},
            {"memory_layers", attach(restack.memory_layers)},
            {"disk_layers", attach(restack.disk_layers)}};
  }

  Json operator()(const Outlive& outlive) {
    return {{"type", "outlive"},
            {"listener", attach(outlive.listener)},
            {"patience_seconds", outlive.patience.count()},
            {"final_save", (*this)(outlive.final_save)},
            {"receipt", attach(outlive.receipt)}};
  }

  Json operator()(const Replug& replug) {
    return {{"type", "replug"}, {"taps", attach(replug.taps)}};
  }

  Json operator()(const Spill& spill) { return {{"type", "spill"}, {"file", attach(spill.file)}}; }

  Json operator()(const Pause&) { return {{"type", "pause"}}; }
  Json operator()(const Resume&) { return {{"type", "resume"}}; }
  Json operator()(const Measure&) { return {{"type", "measure"}}; }

  Json operator()(const Done& done) {
    Json phases = Json::array();
    for (const auto& [name, duration] : done.phases) {
      phases.push_back({{"name", name}, {"microseconds", duration.count()}});
    }
    return {{"type", "done"}, {"phases", std::move(phases)}, {"counters", done.counters}};
  }

  Json operator()(const Failure& failure) {
    return {{"type", "failure"},
            {"kind", base::name_of(failure.kind)},
            {"message", failure.message.substr(0, kMaxFailureSize)}};
  }

  Json operator()(const Stopped& stopped) {
    return {{"type", "stopped"}, {"reason", stopped.reason}};
  }

  Json operator()(const WantsTaps&) { return {{"type", "wants_taps"}}; }

  Json operator()(const DiskFull& disk) {
    return {{"type", "disk_full"}, {"is_full", disk.is_full}};
  }

  const std::vector<int>& descriptors() const { return descriptors_; }

 private:
  Json attach(const Fd& fd) {
    if (!fd) {
      return nullptr;
    }
    descriptors_.push_back(fd.get());
    return descriptors_.size() - 1;
  }

  Json attach(const Drive& drive) {
    return {{"image", attach(drive.image)},
            {"layers", attach(drive.layers)},
            {"private_layer", attach(drive.private_layer)},
            {"read_only", drive.read_only}};
  }

  template <typename Item>
  Json attach(const std::vector<Item>& items) {
    Json list = Json::array();
    for (const Item& item : items) {
      list.push_back(attach(item));
    }
    return list;
  }

  std::vector<int> descriptors_;
};

/// A message that has arrived. Descriptors that no field claims are closed with it.
struct Packet {
  Value fields;
  std::vector<Fd> descriptors;

  Fd take(const std::optional<Value>& position) {
    if (!position) {
      return {};
    }
    const auto index = position->integer<std::size_t>();
    if (index >= descriptors.size() || !descriptors[index]) {
      position->reject("names a descriptor that was not sent");
    }
    return std::move(descriptors[index]);
  }

  std::vector<Fd> take_all(const Value& positions) {
    std::vector<Fd> taken;
    for (const Value& position : positions.items()) {
      taken.push_back(take(position));
    }
    return taken;
  }

  Save take_save(const Value& save) {
    return {.state = take(save["state"]),
            .memory_layer = take(save["memory_layer"]),
            .diff = save["diff"].boolean(),
            .next_private_layers = take_all(save["next_private_layers"]),
            .sync = save["sync"].boolean()};
  }

  std::vector<Drive> take_drives() {
    std::vector<Drive> drives;
    for (const Value& drive : fields["drives"].items()) {
      drives.push_back({.image = take(drive["image"]),
                        .layers = take_all(drive["layers"]),
                        .private_layer = take(drive.find("private_layer")),
                        .read_only = drive["read_only"].boolean()});
    }
    return drives;
  }
};

void send_packet(const Fd& socket, Json fields, const std::vector<int>& descriptors) {
  fields["version"] = kVersion;
  send_raw(socket, base::to_cbor(fields), descriptors);
}

std::optional<Packet> receive_packet(const Fd& socket) {
  std::optional<RawPacket> raw = receive_raw(socket);
  if (!raw) {
    return std::nullopt;
  }
  Value fields = Value::parse_cbor(raw->bytes, "a control message");
  if (const auto version = fields["version"].integer<std::uint32_t>(); version != kVersion) {
    fail(ErrorKind::kInvalid, "a control message has version {}, and this release speaks {}",
         version, kVersion);
  }
  return Packet{.fields = std::move(fields), .descriptors = std::move(raw->descriptors)};
}

Request decode_request(Packet& packet) {
  const Value& fields = packet.fields;
  const std::string& type = fields["type"].string();
  if (type == "boot") {
    return Boot{.vcpus = fields["vcpus"].integer<std::uint32_t>(),
                .memory_bytes = fields["memory_bytes"].integer<std::uint64_t>(),
                .kernel = packet.take(fields["kernel"]),
                .initrd = packet.take(fields.find("initrd")),
                .command_line = fields["command_line"].string(),
                .drives = packet.take_drives(),
                .taps = packet.take_all(fields["taps"]),
                .unplugged = fields["unplugged"].integer<std::uint32_t>(0, 16)};
  }
  if (type == "restore") {
    return Restore{.state = packet.take(fields["state"]),
                   .memory_layers = packet.take_all(fields["memory_layers"]),
                   .drives = packet.take_drives(),
                   .taps = packet.take_all(fields["taps"]),
                   .paging = Paging{fields["paging"].integer<std::uint8_t>(
                       0, std::to_underlying(Paging::kPageByPage))},
                   .track_writes = fields["track_writes"].boolean(),
                   .taps_on_demand = fields["taps_on_demand"].boolean(),
                   .paused = fields["paused"].boolean(),
                   .working_set = packet.take(fields.find("working_set"))};
  }
  if (type == "connect") {
    return Connect{.port = fields["port"].integer<std::uint32_t>(),
                   .stream = packet.take(fields["stream"])};
  }
  if (type == "save") {
    return packet.take_save(fields);
  }
  if (type == "restack") {
    Restack restack{.memory_layers = packet.take_all(fields["memory_layers"])};
    for (const Value& layers : fields["disk_layers"].items()) {
      restack.disk_layers.push_back(packet.take_all(layers));
    }
    return restack;
  }
  if (type == "outlive") {
    return Outlive{.listener = packet.take(fields["listener"]),
                   .patience = std::chrono::seconds(
                       fields["patience_seconds"].integer<std::uint32_t>(1, kMaxPatienceSeconds)),
                   .final_save = packet.take_save(fields["final_save"]),
                   .receipt = packet.take(fields["receipt"])};
  }
  if (type == "replug") {
    return Replug{.taps = packet.take_all(fields["taps"])};
  }
  if (type == "spill") {
    return Spill{.file = packet.take(fields["file"])};
  }
  if (type == "pause") {
    return Pause{};
  }
  if (type == "resume") {
    return Resume{};
  }
  if (type == "measure") {
    return Measure{};
  }
  fields["type"].reject("is not a request that this release knows");
}

Reply decode_reply(const Value& fields) {
  const std::string& type = fields["type"].string();
  if (type == "done") {
    Done done;
    for (const Value& phase : fields["phases"].items()) {
      const auto duration = phase["microseconds"].integer<std::uint64_t>(0, std::uint64_t{1} << 48);
      done.phases.push_back({phase["name"].string(), std::chrono::microseconds(duration)});
    }
    for (const auto& [name, count] : fields["counters"].members()) {
      done.counters[name] = count.integer<std::uint64_t>();
    }
    return done;
  }
  if (type == "failure") {
    return Failure{.kind = base::error_kind_named(fields["kind"].string()),
                   .message = fields["message"].string()};
  }
  if (type == "stopped") {
    return Stopped{.reason = fields["reason"].string()};
  }
  if (type == "wants_taps") {
    return WantsTaps{};
  }
  if (type == "disk_full") {
    return DiskFull{.is_full = fields["is_full"].boolean()};
  }
  fields["type"].reject("is not a reply that this release knows");
}

}  // namespace

void send(const Fd& socket, const Request& request) {
  Encoder encoder;
  Json fields = std::visit(encoder, request);
  send_packet(socket, std::move(fields), encoder.descriptors());
}

void send(const Fd& socket, const Reply& reply) {
  send_packet(socket, std::visit(Encoder(), reply), {});
}

std::optional<Request> receive_request(const Fd& socket) {
  auto packet = receive_packet(socket);
  return packet ? std::optional(decode_request(*packet)) : std::nullopt;
}

std::optional<Reply> receive_reply(const Fd& socket) {
  const auto packet = receive_packet(socket);
  return packet ? std::optional(decode_reply(packet->fields)) : std::nullopt;
}

}  // namespace mayfly::protocol::control
