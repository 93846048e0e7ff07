#include "tests/agent/fake/fake_spawner.h"

#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>

#include <gtest/gtest.h>

#include "base/random.h"
#include "snapshot/checksum.h"

namespace mayfly::agent {
namespace {

constexpr std::uint64_t kFakeImageBytes = 4 * base::kMiB;

class FakeVmmProcess : public VmmProcess {
 public:
  explicit FakeVmmProcess(std::shared_ptr<FakeVmm> vmm) : vmm_(std::move(vmm)) {}

  ~FakeVmmProcess() override {
    if (is_ours()) {
      vmm_->crash();
    }
  }

  pid_t id() const override { return vmm_->id(); }
  std::chrono::nanoseconds cpu_time() const override { return vmm_->cpu_time; }
  std::uint64_t memory_bytes() const override {
    ++vmm_->measurements;
    return kKernelBytesPerVm + vmm_->private_bytes;
  }
  void set_weight(unsigned weight) override { vmm_->weight = weight; }
  base::Fd open_page_map() const override { return vmm_->page_map(); }
  void set_limits(std::uint32_t, std::uint64_t) override {}
  void detach() override { is_detached_ = true; }

  Task<int> kill() override {
    if (is_ours()) {
      vmm_->crash();
      co_await vmm_->until_gone();
    }
    co_return 128 + SIGKILL;
  }

 private:
  /// An agent that is supposed to have died can kill nothing as it is torn down.
  bool is_ours() const { return !is_detached_ && vmm_->disconnections() == disconnections_; }

  std::shared_ptr<FakeVmm> vmm_;
  const int disconnections_ = vmm_->disconnections();
  bool is_detached_ = false;
};

/// The agent syncs its files often, which costs nothing in memory.
Path scratch_parent() { return ::access("/dev/shm", W_OK) == 0 ? "/dev/shm" : testing::TempDir(); }

std::shared_ptr<DraftFolder> shared_installation() {
  static std::weak_ptr<DraftFolder> current;
  if (auto installed = current.lock()) {
    return installed;
  }
  auto installed =
      std::make_shared<DraftFolder>(scratch_parent() / ("mayfly-" + base::random_hex(8)));
  current = installed;
  const Path& folder = installed->path();
  ::setenv("XDG_CACHE_HOME", (folder / "cache").c_str(), 1);
  create_directory(folder / "templates");
  for (const char* name : {"base.json", "code-interpreter.json"}) {
    std::ofstream(folder / "templates" / name) << fmt::format(
        R"({{"vcpus": 1, "memory_mib": {}, "preload": []}})", kFakeMemoryBytes / base::kMiB);
  }
  std::ofstream(folder / "id") << "fake";
  std::ofstream(folder / "vmlinux") << "fake";
  std::ofstream(folder / "image") << "fake";
  resize_file(folder / "image", kFakeImageBytes);
  std::ofstream(folder / "image.checksum")
      << std::hex
      << snapshot::checksum_file(base::open_file(folder / "image"), kFakeImageBytes, "the image");
  return installed;
}

Task<Path> built_already(Path folder) { co_return folder; }

Task<Network> make_fake_network(const std::string& failure) {
  if (!failure.empty()) {
    throw base::Error(base::ErrorKind::kSystem, failure);
  }
  const auto make_socket = [](int type) {
    return base::Fd(::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  };
  Network network{base::make_event(), make_socket(SOCK_STREAM), make_socket(SOCK_DGRAM)};
  // With no path, the kernel chooses a name.
  const sockaddr address{.sa_family = AF_UNIX};
  base::check(::bind(network.connections.get(), &address, sizeof(sa_family_t)), "cannot bind");
  base::check(::listen(network.connections.get(), 1), "cannot listen");
  co_return network;
}

}  // namespace

FakeSpawner::FakeSpawner() : folder_(shared_installation()) {}

FakeSpawner::~FakeSpawner() {
  for (const Started& each : started_) {
    each.vmm->crash();
  }
  settle();
}

std::unique_ptr<VmmProcess> FakeSpawner::spawn() {
  if (!spawn_failure.empty()) {
    throw base::Error(base::ErrorKind::kSystem, spawn_failure);
  }
  std::erase_if(started_, [](const Started& each) { return each.life.is_done(); });
  auto [ours, theirs] = base::make_socket_pair(SOCK_SEQPACKET);
  base::set_nonblocking(ours);
  base::Pipe console = base::make_pipe();
  const auto vmm = std::make_shared<FakeVmm>(++spawned_, behaviour, std::move(theirs),
                                             std::move(console.writer));
  started_.push_back({vmm, StartedTask(vmm->live()), console.reader.duplicate()});
  auto process = std::make_unique<FakeVmmProcess>(vmm);
  process->control = std::move(ours);
  process->console = std::move(console.reader);
  return process;
}

std::unique_ptr<VmmProcess> FakeSpawner::adopt(pid_t id, base::Fd control) {
  for (const Started& each : started_) {
    if (each.vmm->id() == id && each.vmm->is_alive()) {
      auto process = std::make_unique<FakeVmmProcess>(each.vmm);
      process->control = std::move(control);
      process->console = each.console.duplicate();
      process->is_adopted = true;
      return process;
    }
  }
  return nullptr;
}

NetworkFactory FakeSpawner::network_factory() {
  return [this] { return make_fake_network(network_failure); };
}

HostMemory FakeSpawner::host_memory() const {
  std::uint64_t used = others_bytes;
  for (const Started& each : started_) {
    used += each.vmm->is_alive() ? kKernelBytesPerVm + each.vmm->private_bytes : 0;
  }
  return {.total_bytes = host_bytes,
          .available_bytes = host_bytes - std::min(used, host_bytes),
          .anonymous_bytes = used,
          .growth_per_second = growth_per_second};
}

Builder FakeSpawner::builder() const {
  return [this](const Recipe&, const Progress&) { return built_already(folder()); };
}

std::vector<std::shared_ptr<FakeVmm>> FakeSpawner::vmms() const {
  std::vector<std::shared_ptr<FakeVmm>> alive;
  for (const Started& each : started_) {
    if (each.vmm->is_alive()) {
      alive.push_back(each.vmm);
    }
  }
  return alive;
}

std::shared_ptr<FakeVmm> FakeSpawner::vmm_of(const std::string& sandbox_id) const {
  std::shared_ptr<FakeVmm> found;
  for (const auto& vmm : vmms()) {
    if (vmm->guest.sandbox_id == sandbox_id) {
      EXPECT_EQ(found, nullptr) << sandbox_id << " runs twice";
      found = vmm;
    }
  }
  return found;
}

}  // namespace mayfly::agent
