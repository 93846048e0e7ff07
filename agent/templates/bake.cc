#include "agent/templates/bake.h"

#include <sys/mman.h>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/async/worker.h"
#include "agent/guest/guest_channel.h"
#include "base/file.h"
#include "base/mapping.h"
#include "base/random.h"
#include "snapshot/layer.h"
#include "snapshot/working_set.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace control = protocol::control;
namespace guest = protocol::guest;
using base::kPageSize;

constexpr auto kBakeLimit = 20min;
constexpr auto kRehearsalLimit = 60s;
constexpr auto kEverydayJobsLimit = 300s;
constexpr std::string_view kRehearsed = "the snapshot's memory";

base::Fd create(const Path& file) { return base::open_file(file, O_RDWR | O_CREAT | O_EXCL); }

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

/// Linux reports free pages in passes that are two seconds apart, until none are left. Pages that
/// it has reported are in no layer. A guest that never stops freeing pages is saved as it is.
Task<> until_free_pages_are_reported(Vm& vm) {
  constexpr auto kQuiet = 2500ms;
  const auto give_up = Clock::now() + 60s;
  std::optional<std::uint64_t> reported;
  for (auto last_change = Clock::now(); Clock::now() < std::min(last_change + kQuiet, give_up);) {
    const control::Done measured = co_await vm.measure();
    const auto count = measured.counters.find("balloon.bytes_reported");
    if (count == measured.counters.end()) {
      break;
    }
    if (std::exchange(reported, count->second) != count->second) {
      last_change = Clock::now();
    }
    co_await sleep_for(100ms);
  }
}

Task<> boot_and_save(Vm& vm, const BakeJob& job, const Progress& progress) {
  co_await progress(fmt::format("baking {}: booting", job.spec.template_name));
  co_await vm.until_started();
  co_await vm.until_booted();

  co_await progress(fmt::format("baking {}: warming up Python", job.spec.template_name));
  co_await warm_up(vm, job);
  // Whatever the guest has not finished by the save, every restored VM would do again.
  co_await sleep_for(500ms);
  co_await until_free_pages_are_reported(vm);

  co_await progress(fmt::format("baking {}: saving the snapshot", job.spec.template_name));
  control::Save files{.state = create(job.state), .memory_layer = create(job.memory)};
  co_await vm.save_to(std::move(files));
}

/// One connection, which begins by waking the guest.
struct Exchange {
  std::vector<guest::Message> messages;
  guest::Link link = guest::Link::kSame;
};

using Workload = std::vector<Exchange>;

/// Nothing, unless the warm interpreter holds a library that rootfs/interpreter/ has jobs for.
Workload everyday_jobs(const std::vector<std::string>& preload) {
  const auto has_jobs = [](std::string_view name) {
    return name == "pandas" || name == "matplotlib.pyplot";
  };
  if (std::ranges::none_of(preload, has_jobs)) {
    return {};
  }
  // Such jobs often come with a file.
  return {{{guest::File{"input"}, guest::Data{std::string(64 * base::kKiB, 'x')},
            guest::Code{"from _mayfly import rehearsal\nrehearsal.replay()"},
            guest::Run{.timeout = kEverydayJobsLimit}, guest::StdinEnd()}}};
}

/// In the order of WorkingSets.
std::array<Workload, std::tuple_size_v<snapshot::WorkingSets>> workloads(const VmSpec& spec) {
  // An unplugged guest does all that another does, and also removes its route.
  const Exchange wake{{guest::Ping()}, guest::Link::kNone};
  const Exchange call{
      {guest::Code{"print(1)"}, guest::Run{.timeout = kRehearsalLimit}, guest::StdinEnd()}};
  const Exchange freeze{{guest::Freeze()}};
  const Exchange thaw{{guest::Ping()}, guest::Link::kNew};
  return {Workload{wake}, Workload{call}, Workload{freeze, thaw}, everyday_jobs(spec.preload)};
}

Task<> run_exchange(GuestChannel& channel, const Exchange& exchange) {
  for (const guest::Message& message : exchange.messages) {
    channel.queue(message);
  }
  co_await channel.flush();
  std::optional<guest::Message> answer;
  do {
    answer = co_await channel.receive();
  } while (answer && !std::holds_alternative<guest::Done>(*answer));
}

/// Leaves a diff of what the guest wrote in `written`.
Task<> run_and_save(Vm& vm, const Workload& workload, const base::Fd& written) {
  co_await vm.until_started();
  // The last connection stays open, as a call's does: no client waits for what follows a hang-up.
  std::optional<GuestChannel> channel;
  for (const Exchange& exchange : workload) {
    channel.reset();
    channel.emplace(vm.connect(), WakeInfo{"sb-" + base::random_hex(16), exchange.link});
    // An image without Python refuses the call, after it has touched what any other would.
    co_await failure_of(run_exchange(*channel, exchange));
  }
  control::Save files{.state = base::make_memory_file("unused state"),
                      .memory_layer = written.duplicate(),
                      .diff = true};
  co_await vm.save_to(std::move(files));
}

/// The guest's pages for which the layer's data is in the page cache.
snapshot::PageSet cached_pages(const base::Fd& layer) {
  const auto file = base::Mapping::shared(layer, base::file_size(layer, kRehearsed), PROT_READ);
  std::vector<unsigned char> cached(file.bytes().size() / kPageSize + 1);
  base::check(::mincore(file.bytes().data(), file.bytes().size(), cached.data()),
              "cannot list the cached pages");
  snapshot::PageSet pages;
  for (const snapshot::Extent& extent : snapshot::read_layer_index(layer, kRehearsed).extents) {
    for (std::uint64_t at = 0; at < extent.size; at += kPageSize) {
      if ((cached[(extent.file_offset + at) / kPageSize] & 1) != 0) {
        pages.add({.start = extent.start + at, .size = kPageSize});
      }
    }
  }
  return pages;
}

std::uint64_t size_of(const std::vector<snapshot::Run>& runs) {
  std::uint64_t bytes = 0;
  for (const snapshot::Run& run : runs) {
    bytes += run.size;
  }
  return bytes;
}

/// KVM logs only writes. Reads are found in the page cache, which is emptied first.
Task<> measure_working_set(Runtime& runtime, const VmSpec& spec, const BakedTemplate& baked,
                           const Workload& workload, std::chrono::seconds limit,
                           const base::Fd& layer, snapshot::WorkingSet& set) {
  ::posix_fadvise(layer.get(), 0, 0, POSIX_FADV_DONTNEED);
  // A file system in memory cannot drop its pages, so it does not show reads.
  const bool shows_reads = size_of(cached_pages(layer).runs()) < base::kMiB;
  VmOptions options{.spec = spec,
                    .source = baked,
                    .saving = Saving::kOnce,
                    .paging = control::Paging::kPageByPage};
  const std::shared_ptr<Vm> vm = co_await runtime.start(std::move(options));
  const base::Fd diff = base::make_memory_file("written pages");
  const bool finished = co_await within(limit, vm->supervise(run_and_save(*vm, workload, diff)));
  co_await vm->kill();
  if (!finished) {
    vm->fail("took too long");
  }

  snapshot::PageSet written;
  for (const snapshot::Extent& extent : snapshot::read_layer_index(diff, kRehearsed).extents) {
    if (extent.end() <= spec.memory_bytes) {
      written.add({extent.start, extent.size});
    }
  }
  set.written = written.runs();
  for (const snapshot::Run& run : (shows_reads ? cached_pages(layer) : written).runs()) {
    std::ranges::copy(written.gaps_in(run), std::back_inserter(set.read));
  }
}

/// The part of `wanted` that `mapped` leaves to do, up to kMaxIdleSet.
snapshot::WorkingSet idle_set(const snapshot::WorkingSet& wanted,
                              const snapshot::WorkingSet& mapped) {
  snapshot::PageSet done;
  std::uint64_t room = snapshot::kMaxIdleSet;
  const auto rest_of = [&](const auto& runs, const auto& mapped_runs) {
    std::ranges::for_each(mapped_runs, [&](snapshot::Run run) { done.add(run); });
    std::vector<snapshot::Run> rest;
    for (const snapshot::Run& run : runs) {
      for (const snapshot::Run& gap : done.gaps_in(run)) {
        if (gap.size <= room) {
          room -= gap.size;
          rest.push_back(gap);
        }
      }
    }
    return rest;
  };
  // The written pages go first. Each spares two exits, and can be read as well.
  std::vector<snapshot::Run> written = rest_of(wanted.written, mapped.written);
  return {.read = rest_of(wanted.read, mapped.read), .written = std::move(written)};
}

/// Finds the working sets of `baked` by restoring it and watching, and adds them to its file
/// `memory`, which nothing else may be using. If the guest misbehaves, the snapshot gets none.
Task<> rehearse(Runtime& runtime, const VmSpec& spec, const BakedTemplate& baked,
                const Path& memory) {
  const base::Fd layer = base::open_file(memory, O_RDWR);
  ::posix_fadvise(layer.get(), 0, 0, POSIX_FADV_RANDOM);
  const auto all = workloads(spec);
  snapshot::WorkingSets sets;
  for (std::size_t i = 0; i < sets.size(); ++i) {
    if (all.at(i).empty()) {
      continue;
    }
    const auto limit = i == snapshot::kIdleSet ? kEverydayJobsLimit : kRehearsalLimit;
    const auto failure = co_await failure_of(
        measure_working_set(runtime, spec, baked, all.at(i), limit, layer, sets.at(i)));
    if (failure) {
      log_warning(fmt::format("a template goes without a working set: {}", failure->what()));
    }
  }
  sets[snapshot::kIdleSet] = idle_set(sets[snapshot::kIdleSet], sets[snapshot::kCallSet]);
  for (snapshot::WorkingSet& set : sets) {
    if (size_of(set.read) + size_of(set.written) > snapshot::kMaxWorkingSet) {
      set = {};
    }
  }
  const auto job = [&] {
    snapshot::add_working_sets(layer, sets);
    base::sync_file(layer, kRehearsed);
    // Reading the file fills the page cache again, so that the first calls are not slow.
    const base::Fd ordinary = base::open_file(memory);
    for (std::string piece(base::kMiB, 0);
         !base::read_some(ordinary.get(), piece, kRehearsed).empty();) {
    }
  };
  co_await run_blocking(job);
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
                    .private_layer = create(job.disk),
                    .tenant = job.tenant};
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

}  // namespace mayfly::agent
