// A host on which VMMs are FakeVmms, and networks lead nowhere. It needs no privilege.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "agent/runtime/spawner.h"
#include "agent/templates/recipes.h"
#include "base/error.h"
#include "tests/agent/fake/fake_time.h"
#include "tests/agent/fake/fake_vmm.h"

namespace mayfly::agent {

/// Of both built-in templates, "base" and "code-interpreter".
inline constexpr std::uint64_t kFakeMemoryBytes = 128 * base::kMiB;

class FakeSpawner : public Spawner {
 public:
  /// Points XDG_CACHE_HOME at a scratch folder, which all that exist at one time share.
  FakeSpawner();
  /// Ends the VMMs that are left.
  ~FakeSpawner() override;

  std::unique_ptr<VmmProcess> spawn() override;
  std::unique_ptr<VmmProcess> adopt(pid_t id, base::Fd control) override;
  std::size_t running() const override { return vmms().size(); }
  NetworkFactory network_factory() override;
  HostMemory host_memory() const override;
  std::size_t cpu_count() const override { return cpus; }
  std::string cpu_features() const override { return behaviour.cpu_features; }
  Path program() const override { return folder() / "vmlinux"; }
  Path initrd() const override { return folder() / "vmlinux"; }
  Path catalog_folder() const override { return folder() / "templates"; }

  /// Has an empty kernel and an empty image for every recipe.
  Builder builder() const;
  /// It is removed with the last FakeSpawner.
  const Path& folder() const { return folder_->path(); }

  /// Those that are alive, oldest first. The blank and the pooled ones are among them.
  std::vector<std::shared_ptr<FakeVmm>> vmms() const;
  /// Null if that sandbox has none.
  std::shared_ptr<FakeVmm> vmm_of(const std::string& sandbox_id) const;
  /// How many VMMs have been started.
  int spawned() const { return spawned_; }

  /// Calls `action` just before any VMM serves the next request of this type.
  template <typename Request>
  void before_next(std::function<void(FakeVmm&)> action) {
    behaviour.on_request = [action](FakeVmm& vmm,
                                    const protocol::control::Request& request) mutable {
      if (action && std::holds_alternative<Request>(request)) {
        std::exchange(action, nullptr)(vmm);
      }
    };
  }

  template <typename Request>
  void fail_next(const std::string& message, base::ErrorKind kind = base::ErrorKind::kSystem) {
    before_next<Request>([message, kind](FakeVmm&) { throw base::Error(kind, message); });
  }

  FakeBehaviour behaviour;
  std::size_t cpus = 1;
  /// Unless it is empty, spawn() throws it.
  std::string spawn_failure;
  /// The same for making a network.
  std::string network_failure;
  /// The host's memory, and what other programs have of it.
  std::uint64_t host_bytes = 1024 * base::kGiB;
  std::uint64_t others_bytes = 0;
  /// It is low, so that a test which lets days pass does not spend them measuring.
  std::uint64_t growth_per_second = base::kMiB;

 private:
  struct Started {
    std::shared_ptr<FakeVmm> vmm;
    StartedTask life;
    /// For an agent that adopts it.
    base::Fd console;
  };

  FakeTime time_;
  std::shared_ptr<DraftFolder> folder_;
  std::vector<Started> started_;
  int spawned_ = 0;
};

}  // namespace mayfly::agent
