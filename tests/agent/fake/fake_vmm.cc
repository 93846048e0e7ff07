#include "tests/agent/fake/fake_vmm.h"

#include <poll.h>
#include <sys/socket.h>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json.h"
#include "snapshot/state.h"

namespace mayfly::agent {
namespace {

namespace control = protocol::control;
using snapshot::LayerId;
using snapshot::LayerKind;

constexpr std::string_view kFakeLayer = "a fake layer";

/// A fake memory or disk starts with one CBOR document, which each layer replaces as a whole.
LayerId write_layer(const base::Fd& file, snapshot::LayerIndex index, const base::Json& document) {
  std::string bytes = base::to_cbor(document);
  bytes.resize((bytes.size() / base::kPageSize + 1) * base::kPageSize);
  base::write_at(file, 0, base::bytes_in(bytes), kFakeLayer);
  index.id = snapshot::new_layer_id();
  index.extents = {{.size = bytes.size()}};
  snapshot::seal_layer(file, index, kFakeLayer);
  return index.id;
}

base::Json read_layers(const std::vector<base::Fd>& files, LayerKind kind, std::uint64_t size,
                       LayerId& newest) {
  const auto stack = snapshot::read_layer_stack(files, kind, size, "the fake VM's");
  newest = stack.back().id;
  std::string bytes;
  for (const snapshot::Extent& extent : stack.back().extents) {
    bytes.resize(extent.end());
    const auto part = std::as_writable_bytes(std::span(bytes)).subspan(extent.start);
    base::read_at(files.back(), extent.file_offset, part, kFakeLayer);
  }
  return base::Json::from_cbor(bytes, /*strict=*/false);
}

bool has_input(const base::Fd& socket) {
  pollfd state{.fd = socket.get(), .events = POLLIN};
  return ::poll(&state, 1, 0) > 0;
}

}  // namespace

FakeVmm::FakeVmm(pid_t id, const FakeBehaviour& behaviour, base::Fd control, base::Fd console)
    : guest(behaviour.program),
      id_(id),
      behaviour_(behaviour),
      control_(std::move(control)),
      console_(std::move(console)) {}

Task<> FakeVmm::live() {
  co_await connections_.during(first_of(until_killed(), serve_agents()));
  control_ = {};
  console_ = {};
  private_layer_ = {};
  outlive_.reset();
  is_alive_ = false;
  is_gone_ = true;
  changed_.notify();
}

Task<> FakeVmm::until_killed() {
  while (is_alive_) {
    co_await changed_.wait();
  }
}

Task<> FakeVmm::until_gone() {
  while (!is_gone_) {
    co_await changed_.wait();
  }
}

base::Fd FakeVmm::page_map() const {
  constexpr std::uint64_t kOwnCopy = 0x81ULL << 56;
  constexpr std::uint64_t kOfAFile = 0xa1ULL << 56;
  constexpr std::uint64_t kSharedZeros = 0x80ULL << 56;
  std::vector<std::uint64_t> entries = {kOwnCopy, kOfAFile, kSharedZeros};
  entries.resize(memory_bytes_ / base::kPageSize);
  base::Fd file = base::make_memory_file("page map");
  base::write_at(file, 0, std::as_bytes(std::span(entries)), "a fake page map");
  return file;
}

void FakeVmm::crash() {
  is_alive_ = false;
  guest.set_paused(true);
  ::shutdown(control_.get(), SHUT_RDWR);
  changed_.notify();
}

void FakeVmm::panic() {
  print_on_console("Kernel panic - not syncing: a test asked for that\n");
  send(control::Stopped{"rebooted"});
  crash();
}

void FakeVmm::disconnect() {
  ++disconnections_;
  ::shutdown(control_.get(), SHUT_RDWR);
}

void FakeVmm::print_on_console(std::string_view text) {
  base::write_all(console_.get(), text, "the fake console");
}

void FakeVmm::send(const control::Reply& reply) {
  try {
    control::send(control_, reply);
  } catch (const base::Error&) {
    // The agent has gone, which the next read finds out.
  }
}

Task<> FakeVmm::serve_agents() {
  for (bool has_agent = true; has_agent;) {
    co_await serve_agent();
    guest.set_paused(true);
    has_agent = co_await wait_for_next_agent();
  }
}

Task<> FakeVmm::serve_agent() {
  while (is_alive_) {
    if (!has_input(control_)) {
      co_await until_readable(control_);
    } else if (auto request = control::receive_request(control_)) {
      handle(*std::move(request));
    } else {
      break;
    }
  }
}

Task<bool> FakeVmm::wait_for_next_agent() {
  if (!outlive_ || !is_alive_) {
    co_return false;
  }
  const bool has_come = co_await within(outlive_->patience, until_readable(outlive_->listener));
  if (has_come) {
    control_ = base::Fd(::accept4(outlive_->listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  } else {
    save(outlive_->final_save);
    base::write_at(outlive_->receipt, 0, base::bytes_of(saves_), "the receipt");
  }
  co_return has_come;
}

void FakeVmm::handle(control::Request request) {
  try {
    if (behaviour_.on_request) {
      behaviour_.on_request(*this, request);
    }
    if (hangs || !is_alive_) {
      return;
    }
    if (auto* connect = std::get_if<control::Connect>(&request)) {
      connections_.start(guest.serve(Stream(std::move(connect->stream))));
    } else {
      send(carry_out(request));
    }
  } catch (const base::Error& error) {
    send(control::Failure{error.kind(), error.what()});
  }
}

control::Done FakeVmm::carry_out(control::Request& request) {
  control::Done done;
  if (auto* boot = std::get_if<control::Boot>(&request)) {
    memory_bytes_ = boot->memory_bytes;
    load_drive(boot->drives.at(0));
    guest.sandbox_id = "booted";
  } else if (auto* saved = std::get_if<control::Restore>(&request)) {
    restore(*saved);
  } else if (memory_bytes_ == 0) {
    base::fail(base::ErrorKind::kInvalid, "the fake VMM has no VM");
  } else if (auto* files = std::get_if<control::Save>(&request)) {
    save(*files);
  } else if (auto* outlive = std::get_if<control::Outlive>(&request)) {
    outlive_ = std::move(*outlive);
  } else if (const auto* restack = std::get_if<control::Restack>(&request)) {
    LayerId newest{};
    read_layers(restack->memory_layers, LayerKind::kMemory, memory_bytes_, newest);
    EXPECT_EQ(newest, newest_memory_layer_) << "the agent restacked a VM on other memory";
    read_layers(restack->disk_layers.at(0), LayerKind::kDisk, disk_bytes_, newest);
    EXPECT_EQ(newest, newest_disk_layer_) << "the agent restacked a VM on another disk";
  } else if (std::holds_alternative<control::Measure>(request)) {
    bytes_written_ += is_busy ? base::kPageSize : 0;
    done.counters = {{"saves", saves_},
                     {"drive0.bytes_written", bytes_written_},
                     {"spill.count", spills_},
                     {"spill.file_bytes", spilled_bytes}};
  } else if (const auto* spill = std::get_if<control::Spill>(&request)) {
    EXPECT_EQ(base::file_size(spill->file, "the spill file"), 0U);
    ++spills_;
    spilled_bytes = std::min(spilled_bytes + private_bytes, memory_bytes_);
    done.counters = {{"spill.moved_bytes", std::exchange(private_bytes, 0)},
                     {"spill.file_bytes", spilled_bytes}};
  } else if (!std::holds_alternative<control::Replug>(request)) {
    guest.set_paused(std::holds_alternative<control::Pause>(request));
  }
  return done;
}

void FakeVmm::load_drive(control::Drive& drive) {
  disk_bytes_ = base::file_size(drive.image, "a fake image");
  private_layer_ = std::move(drive.private_layer);
  if (!drive.layers.empty()) {
    read_layers(drive.layers, LayerKind::kDisk, disk_bytes_, newest_disk_layer_)
        .get_to(guest.files);
  }
}

void FakeVmm::restore(control::Restore& request) {
  const auto state = base::Json::from_cbor(snapshot::read_state(request.state));
  state.at("memory_bytes").get_to(memory_bytes_);
  load_drive(request.drives.at(0));
  const base::Json memory =
      read_layers(request.memory_layers, LayerKind::kMemory, memory_bytes_, newest_memory_layer_);
  if (state.at("memory").get<LayerId>() != newest_memory_layer_ ||
      state.at("disk").get<LayerId>() != newest_disk_layer_) {
    base::fail(base::ErrorKind::kCorrupt, "the state was saved with other layers");
  }
  memory.at("sessions").get_to(guest.memory.sessions);
  memory.at("parked_command").get_to(guest.memory.parked_command);
  memory.at("parked_env").get_to(guest.memory.parked_env);
  if (memory.contains("writable")) {
    memory.at("writable").get_to(guest.memory.writable.emplace());
  }
  guest.set_paused(request.paused);
}

void FakeVmm::save(control::Save& request) {
  EXPECT_TRUE(guest.is_paused()) << "the agent saved a VM that it had not paused";
  base::Json memory = {{"sessions", guest.memory.sessions},
                       {"parked_command", guest.memory.parked_command},
                       {"parked_env", guest.memory.parked_env}};
  if (guest.memory.writable) {
    memory["writable"] = *guest.memory.writable;
  }
  const LayerId parent = request.diff ? newest_memory_layer_ : LayerId::kNone;
  newest_memory_layer_ =
      write_layer(request.memory_layer,
                  {.kind = LayerKind::kMemory, .parent = parent, .size = memory_bytes_}, memory);
  newest_disk_layer_ = write_layer(
      private_layer_, {.kind = LayerKind::kDisk, .parent = newest_disk_layer_, .size = disk_bytes_},
      guest.files);
  private_layer_ = std::move(request.next_private_layers.at(0));
  const base::Json state = {{"memory_bytes", memory_bytes_},
                            {"memory", newest_memory_layer_},
                            {"disk", newest_disk_layer_},
                            {"cpu_features", behaviour_.cpu_features}};
  snapshot::write_state(request.state, base::to_cbor(state));
  ++saves_;
}

}  // namespace mayfly::agent
