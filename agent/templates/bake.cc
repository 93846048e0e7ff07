#include "agent/templates/bake.h"

#include "agent/guest/guest_channel.h"
#include "agent/templates/rehearsal.h"
#include "base/random.h"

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

Task<> warm_up(Vm& vm, const BakeJob& job) {
  GuestChannel channel(vm.connect(), WakeInfo{job.spec.template_name});
  channel.queue(job.prepare);
  co_await channel.flush();
  const auto answer = co_await channel.receive();
  if (!answer || !std::holds_alternative<guest::Done>(*answer)) {
    // If the guest crashed, the VMM is about to say so, which is the better message.
    co_await sleep_for(2s);
    vm.fail("did not start its interpreter");
  }
  co_await channel.receive();
}

Task<> boot_and_save(Vm& vm, const BakeJob& job, const Progress& progress) {
  co_await progress(fmt::format("baking {}: booting", job.spec.template_name));
  co_await vm.until_started();
  co_await vm.until_booted();

  co_await progress(fmt::format("baking {}: warming up Python", job.spec.template_name));
  co_await warm_up(vm, job);
  // Whatever the guest has not finished by the save, every restored VM would do again.
  co_await sleep_for(500ms);

  co_await progress(fmt::format("baking {}: saving the snapshot", job.spec.template_name));
  control::Save files{.state = create(job.state), .memory_layer = create(job.memory)};
  co_await vm.save_to(std::move(files));
}

}  // namespace

/// Locks do not reach across emulated hosts, so only its age shows that a draft was abandoned.
bool is_abandoned_bake(const Path& draft) {
  std::error_code gone;
  return last_write_time(draft, gone) <
         std::filesystem::file_time_type::clock::now() - 2 * kBakeLimit;
}

Task<> bake(BakeJob job, Runtime& runtime, const Checksummer& checksummer,
            const Progress& progress) {
  const auto files = std::make_shared<TemplateFiles>(std::move(job.files));
  VmOptions options{.spec = job.spec,
                    .source = ColdBoot{files},
                    .saving = Saving::kOnce,
                    .private_layer = create(job.disk)};
  std::shared_ptr<Vm> vm = co_await runtime.start(std::move(options));
  const bool saved = co_await within(kBakeLimit, vm->supervise(boot_and_save(*vm, job, progress)));
  if (!saved) {
    vm->fail(fmt::format("was not ready to be saved after {} minutes", kBakeLimit.count()));
  }
  // A sealed file must have no writer.
  co_await vm->kill();
  vm.reset();

  co_await progress(fmt::format("baking {}: rehearsing", job.spec.template_name));
  files->state = base::open_file(job.state);
  files->memory = base::open_file(job.memory);
  files->disk.push_back(base::open_file(job.disk));
  const BakedTemplate baked{files};
  co_await rehearse(runtime, job.spec, baked, job.memory);
  co_await store_checksums(checksummer, job.memory);
  co_await store_checksums(checksummer, job.disk, job.image_checksum);
}

Task<> bake(const Template& source, Runtime& runtime, const Checksummer& checksummer,
            const Progress& progress) {
  const DraftFolder draft(
      fmt::format("{}{}{}", source.snapshot_folder.string(), kDraftMark, base::random_hex(6)));
  remove_abandoned_drafts(draft.path().parent_path());

  BakeJob job{.spec = source.spec,
              .files = {.kernel = source.files->kernel.duplicate(),
                        .initrd = source.files->initrd.duplicate(),
                        .image = source.files->image.duplicate()},
              .prepare = {.preload = source.definition.preload},
              .disk = draft.path() / kDiskFile,
              .state = draft.path() / kStateFile,
              .memory = draft.path() / kMemoryFile,
              .image_checksum = recorded_checksum(source.image_file)};
  co_await bake(std::move(job), runtime, checksummer, progress);

  std::error_code error;
  rename(draft.path(), source.snapshot_folder, error);
  if (error && !exists(source.snapshot_folder / kStateFile)) {
    base::fail(base::ErrorKind::kSystem, "cannot store the snapshot {}: {}",
               source.snapshot_folder.string(), base::describe_errno(error.value()));
  }
}

}  // namespace mayfly::agent
