// A Runtime on fake VMMs, with one snapshot that serves as a built-in template and as a LayerStack.
#pragma once

#include "agent/runtime/runtime.h"
#include "tests/agent/fake/fake_spawner.h"

namespace mayfly::agent {

struct TestRuntime {
  /// The budget has room for the whole RAM of `vms` VMs.
  explicit TestRuntime(std::uint64_t vms, std::size_t pool_depth = 1)
      : config{
            .state_dir = state.path(), .memory_bytes = vms * kFakeMemoryBytes, .pool = pool_depth} {
    await(runtime.find_survivors({}));
    stack = bake("first");
    built_in = as_template(stack);
    spawner.behaviour.on_request = [this](FakeVmm& vmm, const protocol::control::Request& request) {
      if (std::holds_alternative<protocol::control::Measure>(request)) {
        last_measured = vmm.id();
      } else if (const auto* replug = std::get_if<protocol::control::Replug>(&request)) {
        replugged_taps.push_back(replug->taps.size());
      }
    };
  }

  ~TestRuntime() {
    life.cancel();
    settle();
  }

  LayerStack bake(const std::string& name) {
    const auto claim = [&](const char* part) {
      return files.claim(fmt::format("{}/{}.{}", kLayersFolder, name, part), "t");
    };
    const LayerStack baked{
        name, claim(kStateFile), claim("image"), {claim(kMemoryFile)}, {claim(kDiskFile)}};
    std::filesystem::copy_file(spawner.folder() / "image", baked.image->path());
    const auto boot = std::make_shared<TemplateFiles>(TemplateFiles{.kernel = baked.image->open(),
                                                                    .initrd = baked.image->open(),
                                                                    .image = baked.image->open()});
    auto vm = await(runtime.start({.spec = spec,
                                   .source = ColdBoot{boot},
                                   .saving = Saving::kOnce,
                                   .private_layer = baked.disk[0]->create()}));
    await(vm->supervise(
        vm->save_to({.state = baked.state->create(), .memory_layer = baked.memory[0]->create()})));
    vm.reset();
    settle();
    return baked;
  }

  static BakedTemplate as_template(const LayerStack& baked) {
    TemplateFiles opened{.image = baked.image->open(),
                         .state = baked.state->open(),
                         .memory = baked.memory[0]->open(),
                         .digest = baked.digest};
    opened.disk.push_back(baked.disk[0]->open());
    return {std::make_shared<TemplateFiles>(std::move(opened))};
  }

  VmOptions options(VmSource source, Saving saving = Saving::kNever) const {
    return {.spec = spec, .source = std::move(source), .saving = saving, .tenant = "t"};
  }

  std::shared_ptr<Vm> start(VmSource source, Saving saving = Saving::kNever) {
    std::shared_ptr<Vm> vm = await(runtime.start(options(std::move(source), saving)));
    settle();
    return vm;
  }

  struct Served {
    pid_t vmm = 0;
    bool was_pooled = false;
  };

  /// Runs a VM from its start to its end, and lets the pool refill.
  Served call(VmOptions wanted) {
    std::shared_ptr<Vm> vm = await(runtime.start(std::move(wanted)));
    protocol::control::Done measured;
    await(vm->supervise(into(measured, vm->measure())));
    const Served served{last_measured, vm->startup().is_pooled};
    vm.reset();
    settle();
    return served;
  }
  Served call(VmSource source) { return call(options(std::move(source))); }

  /// The living VMMs that hold a VM, oldest first.
  std::vector<std::shared_ptr<FakeVmm>> vms() const {
    auto all = spawner.vmms();
    std::erase_if(all, [](const auto& vmm) { return vmm->memory_bytes() == 0; });
    return all;
  }

  FakeSpawner spawner;
  const DraftFolder state{spawner.folder() / "state"};
  const Config config;
  const VmSpec spec{.memory_bytes = kFakeMemoryBytes};
  TaskGroup background;
  Files files{state.path()};
  Runtime runtime{config, spawner, files, background};
  Pool& pool = runtime.pool();
  const StartedTask life{background.during(both(pool.maintain(), runtime.watch_memory()))};

  LayerStack stack;
  BakedTemplate built_in;
  pid_t last_measured = 0;
  /// For each Replug so far.
  std::vector<std::size_t> replugged_taps;
};

}  // namespace mayfly::agent
