#include "agent/templates/bake.h"

#include <unistd.h>

#include "agent/runtime/guest_channel.h"
#include "agent/templates/rehearsal.h"
#include "base/random.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace control = protocol::control;
namespace guest = protocol::guest;

constexpr auto kBakeLimit = 20min;

base::Fd create(const Path& file) { return base::open_file(file, O_RDWR | O_CREAT | O_EXCL); }

void remove_abandoned_drafts(const Path& folder) {
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    std::error_code gone;
    if (entry.path().filename().string().contains(kDraftMark) && is_abandoned_bake(entry.path())) {
      remove_all(entry.path(), gone);
    }
  }
}

/// Without its private layer.
control::Drive copy_of(const control::Drive& drive) {
  control::Drive copy{.image = drive.image.duplicate()};
  std::ranges::transform(drive.layers, std::back_inserter(copy.layers), &base::Fd::duplicate);
  return copy;
}

control::Restore restore_baked(const Baking& baking, const control::Drive& below,
                               const Path& scratch) {
  control::Restore request{.state = base::open_file(baking.state)};
  request.memory_layers.push_back(base::open_file(baking.memory));
  control::Drive& drive = request.drives.emplace_back(copy_of(below));
  drive.layers.push_back(base::open_file(baking.disk));
  drive.private_layer = base::open_file(scratch, O_RDWR | O_CREAT | O_TRUNC);
  return request;
}

Task<> warm_up(Vmm& vmm, const Baking& baking) {
  GuestChannel channel(vmm.connect(), WakeInfo{baking.name});
  channel.queue(baking.prepare);
  co_await channel.flush();
  const auto answer = co_await channel.receive();
  if (!answer || !std::holds_alternative<guest::Done>(*answer)) {
    // If it crashed, the VMM is about to say so.
    co_await sleep_for(2s);
    vmm.fail("did not start its interpreter");
  }
  co_await channel.receive();
}

Task<> boot_and_save(Vmm& vmm, Baking& baking, const Progress& progress) {
  co_await progress(fmt::format("baking {}: booting", baking.name));
  vmm.send(std::move(baking.boot));
  co_await vmm.done();
  co_await until_booted(vmm);

  co_await progress(fmt::format("baking {}: warming up Python", baking.name));
  co_await warm_up(vmm, baking);
  // Whatever the guest has not finished by the save, every restored VM would do again.
  co_await sleep_for(500ms);

  co_await progress(fmt::format("baking {}: saving the snapshot", baking.name));
  vmm.send(control::Pause());
  co_await vmm.done();
  control::Save save{.state = create(baking.state), .memory_layer = create(baking.memory)};
  save.next_private_layers.push_back(base::make_memory_file("unused layer"));
  vmm.send(std::move(save));
  co_await vmm.done();
}

}  // namespace

/// Locks do not reach across emulated hosts, so only its age shows that a draft was abandoned.
bool is_abandoned_bake(const Path& draft) {
  std::error_code gone;
  return last_write_time(draft, gone) <
         std::filesystem::file_time_type::clock::now() - 2 * kBakeLimit;
}

Task<> bake(Baking baking, Launcher& launcher, const Checksummer& checksummer,
            const Progress& progress) {
  control::Drive& drive = baking.boot.drives.at(0);
  drive.private_layer = create(baking.disk);
  const control::Drive below = copy_of(drive);
  Launcher::Handle vmm = co_await launcher.launch(baking.boot.vcpus, baking.boot.memory_bytes);
  const bool saved =
      co_await within(kBakeLimit, vmm->supervise(boot_and_save(*vmm, baking, progress)));
  if (!saved) {
    vmm->fail(fmt::format("was not ready to be saved after {} minutes", kBakeLimit.count()));
  }
  // A sealed file must have no writer.
  co_await vmm->kill();
  vmm.reset();

  co_await progress(fmt::format("baking {}: rehearsing", baking.name));
  const Path scratch = baking.disk.string() + ".scratch";
  const base::ScopeExit tidy([&] { ::unlink(scratch.c_str()); });
  const Standby kind{.vcpus = baking.boot.vcpus,
                     .memory_bytes = baking.boot.memory_bytes,
                     .request = [&] { return restore_baked(baking, below, scratch); }};
  co_await rehearse(kind, baking.memory, launcher);
  co_await store_checksums(checksummer, baking.memory);
  co_await store_checksums(checksummer, baking.disk, baking.image_checksum);
}

Task<> bake(const Template& source, Launcher& launcher, const Checksummer& checksummer,
            const Progress& progress) {
  const DraftFolder draft(
      fmt::format("{}{}{}", source.snapshot_folder.string(), kDraftMark, base::random_hex(6)));
  remove_abandoned_drafts(draft.path().parent_path());

  Baking baking{.name = source.definition.name,
                .boot = boot_request(source, {}),
                .prepare = {.preload = source.definition.preload},
                .disk = draft.path() / kDiskFile,
                .state = draft.path() / kStateFile,
                .memory = draft.path() / kMemoryFile,
                .image_checksum = source.image_checksum};
  co_await bake(std::move(baking), launcher, checksummer, progress);

  std::error_code error;
  rename(draft.path(), source.snapshot_folder, error);
  if (error && !exists(source.snapshot_folder / kStateFile)) {
    base::fail(base::ErrorKind::kSystem, "cannot store the snapshot {}: {}",
               source.snapshot_folder.string(), base::describe_errno(error.value()));
  }
}

}  // namespace mayfly::agent
