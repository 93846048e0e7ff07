#include "bench/api_vmm.h"

#include <sched.h>
#include <sys/inotify.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "agent/runtime/vm_source.h"
#include "base/file.h"
#include "base/namespaces.h"
#include "base/text.h"
#include "bench/network.h"
#include "protocol/link.h"

namespace mayfly::bench {
namespace {

namespace fs = std::filesystem;

constexpr const char* kApiSocket = "api.sock";
constexpr const char* kVsockSocket = "v.sock";
constexpr uid_t kJailedUser = 65534;

/// A file in the berth's folder, as the VMM knows it.
std::string as_seen_inside(const Berth& berth, const char* name) {
  return berth.jailer.empty() ? berth.folder / name : Path(name);
}

std::vector<std::string> command_line(const Berth& berth, const std::vector<std::string>& flags) {
  std::vector<std::string> argv = {berth.vmm};
  if (!berth.jailer.empty()) {
    const std::string user = std::to_string(kJailedUser);
    argv = {berth.jailer, "--exec-file", berth.vmm, "--chroot-base-dir", "."};
    argv.insert(argv.end(), {"--id", berth.id, "--uid", user, "--gid", user, "--"});
  }
  argv.insert(argv.end(), {"--api-sock", as_seen_inside(berth, kApiSocket), "--level", "Error"});
  argv.insert(argv.end(), flags.begin(), flags.end());
  return argv;
}

std::string write_config(const Berth& berth, const Guest& guest, bool track_writes) {
  // Firecracker declares each device twice, and the kernel's complaints would cost it VM exits.
  const std::string boot_args = fmt::format("{} loglevel=3", agent::kKernelCommandLine);
  base::Json config = {
      {"boot-source", {{"kernel_image_path", guest.kernel.string()}, {"boot_args", boot_args}}},
      {"machine-config",
       {{"vcpu_count", guest.vcpus},
        {"mem_size_mib", guest.memory_bytes / base::kMiB},
        {"track_dirty_pages", track_writes}}},
      {"drives", base::Json::array()},
      {"vsock", {{"guest_cid", 3}, {"uds_path", as_seen_inside(berth, kVsockSocket)}}},
      {"entropy", base::Json::object()}};
  const auto add_drive = [&](const char* id, const Path& file, const std::string& engine) {
    config["drives"].push_back({{"drive_id", id},
                                {"path_on_host", file.string()},
                                {"is_root_device", false},
                                {"is_read_only", false},
                                {"io_engine", engine}});
  };
  if (!guest.image.empty()) {
    config["boot-source"]["initrd_path"] = guest.initrd.string();
    add_drive("image", guest.image, "Sync");
    config["network-interfaces"].push_back(
        {{"iface_id", "eth0"},
         {"host_dev_name", berth.tap},
         {"guest_mac", fmt::format("{:02x}", fmt::join(protocol::kLinkMac, ":"))}});
  }
  if (!guest.scratch_drive.empty()) {
    add_drive("scratch", guest.scratch_drive, guest.io_engine);
  }
  const Path file = berth.folder / "config.json";
  std::ofstream(file) << base::to_json_text(config);
  return file;
}

}  // namespace

Berth::Berth(Path program, bool with_tap) : vmm(std::move(program)) {
  static unsigned berths = 0;
  changes = base::Fd(base::check(::inotify_init1(IN_CLOEXEC), "cannot watch a folder"));
  id = std::to_string(++berths);
  // Where the jailer will look.
  folder = vmm.filename() / id / "root";
  create_directories(folder);
  base::check(::inotify_add_watch(changes.get(), folder.c_str(), IN_CREATE), "cannot watch {}",
              folder.string());
  tap = with_tap ? make_tap(base::is_host_root() ? kJailedUser : ::getuid()) : "";
}

void Berth::jail(Path program, const std::string& snapshot, const Path& image) {
  jailer = std::move(program);
  for (const Path& file : {Path(snapshot + kStateEnding), Path(snapshot + kMemoryEnding), image}) {
    if (!file.empty()) {
      // The comparison's folder as a whole is private.
      permissions(file, fs::perms::others_read | fs::perms::others_write, fs::perm_options::add);
      create_hard_link(file, folder / file);
    }
  }
}

ApiVmm::ApiVmm(const Berth& berth, const std::vector<std::string>& flags, base::Pipe console)
    : berth_(berth),
      console_(std::move(console.reader)),
      process_({.argv = command_line(berth, flags),
                .env = std::vector<std::string>(),
                .descriptors = {-1, console.writer.get(), console.writer.get()}}) {
  console.writer = {};
}

ApiVmm::ApiVmm(const Berth& berth, const Guest& guest, bool track_writes)
    : ApiVmm(berth, {"--config-file", write_config(berth, guest, track_writes)},
             base::make_pipe()) {}

ApiVmm::ApiVmm(const Berth& berth, const std::string& snapshot, bool track_writes, Laps& laps)
    : ApiVmm(berth, {}, base::make_pipe()) {
  base::Json load = {
      {"snapshot_path", snapshot + kStateEnding},
      {"mem_backend", {{"backend_type", "File"}, {"backend_path", snapshot + kMemoryEnding}}},
      {"vsock_override", {{"uds_path", as_seen_inside(berth, kVsockSocket)}}},
      {"track_dirty_pages", track_writes},
      {"resume_vm", true}};
  if (!berth.tap.empty()) {
    load["network_overrides"].push_back({{"iface_id", "eth0"}, {"host_dev_name", berth.tap}});
  }
  api_ = dial(kApiSocket);
  laps.lap("process start");
  send("PUT /snapshot/load", load);
}

ApiVmm::~ApiVmm() {
  process_.signal(SIGKILL);
  process_.wait();
  std::error_code ignored;
  for (const Path& left : {Path(kApiSocket), Path(kVsockSocket), Path("dev"), berth_.vmm.filename(),
                           berth_.vmm.filename() += ".pid"}) {
    remove_all(berth_.folder / left, ignored);
  }
}

Wire ApiVmm::dial(const char* socket) {
  sockaddr_un address{.sun_family = AF_UNIX};
  (berth_.folder / socket).string().copy(address.sun_path, sizeof(address.sun_path) - 1);
  base::Fd fd(
      base::check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot make a socket"));
  const auto give_up = Clock::now() + std::chrono::minutes(1);
  while (::connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) < 0) {
    if (errno == ECONNREFUSED && Clock::now() < give_up) {
      // It is between bind and listen.
      ::sched_yield();
    } else if (errno == ENOENT && await_readable(berth_.changes, process_.ended())) {
      std::array<char, base::kPageSize> events;
      base::read_some(berth_.changes.get(), events, "a folder's changes");
    } else {
      process_.signal(SIGKILL);
      base::fail(base::ErrorKind::kSystem, "cannot reach {}: {}", berth_.vmm.string(),
                 base::printable(base::last_lines(console_.read(), 5), base::kKiB));
    }
  }
  return Wire(std::move(fd));
}

void ApiVmm::send(std::string_view request, const base::Json& body) {
  if (!api_) {
    api_ = dial(kApiSocket);
  }
  const std::string text = base::to_json_text(body);
  api_->write(
      fmt::format("{} HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
                  request, text.size(), text));
}

void ApiVmm::await_reply() {
  // Every request that is sent has a reply with no body, unless it fails.
  if (!api_->read_through("\r\n\r\n").starts_with("HTTP/1.1 204")) {
    base::fail(base::ErrorKind::kSystem, "{} refused a request: {}", berth_.vmm.string(),
               base::printable(api_->read(), base::kKiB));
  }
}

void ApiVmm::set_state(const char* state) {
  send("PATCH /vm", {{"state", state}});
  await_reply();
}

void ApiVmm::save(const std::string& snapshot, const char* type) {
  send("PUT /snapshot/create", {{"snapshot_type", type},
                                {"snapshot_path", snapshot + kStateEnding},
                                {"mem_file_path", snapshot + kMemoryEnding}});
  await_reply();
}

std::optional<Wire> ApiVmm::connect(std::uint32_t port, std::string_view opening) {
  Wire wire = dial(kVsockSocket);
  wire.write(fmt::format("CONNECT {}\n{}", port, opening));
  await_readable(wire.fd());
  if (char first = 0; ::recv(wire.fd().get(), &first, 1, MSG_PEEK) <= 0) {
    return std::nullopt;
  }
  wire.read_through("\n");
  return wire;
}

}  // namespace mayfly::bench
