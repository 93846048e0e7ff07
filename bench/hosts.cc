#include "bench/hosts.h"

#include <cpuid.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <set>
#include <thread>

#include <nlohmann/json.hpp>

#include "agent/config/host.h"
#include "agent/emulated/machine.h"
#include "agent/templates/emulated_hosts.h"
#include "agent/templates/recipes.h"
#include "api/cli/output.h"
#include "base/bytes.h"
#include "base/file.h"
#include "base/namespaces.h"
#include "base/text.h"
#include "base/version.h"
#include "bench/guest.h"
#include "bench/network.h"
#include "bench/parts.h"
#include "bench/rounds.h"

namespace mayfly::bench {
namespace {

namespace emulated = agent::emulated;

/// For a hundred busy sandboxes. What is not used costs the real machine nothing.
constexpr std::uint64_t kEmulatedMemory = 10 * base::kGiB;

constexpr Part kScalePart{"scale",
                          "the agent alone. Each VMM is a stand-in, with no VM, and runs no code",
                          measure_scale};

Options options_in(const base::Value& job, const Path& peer) {
  const Path jailer = peer.parent_path() / "jailer";
  return {.peer = peer,
          .jailer = exists(jailer) && base::is_host_root() ? jailer : Path(),
          .runs = job["runs"].integer<unsigned>(1),
          .seconds = job["seconds"].integer<unsigned>(1),
          .sandboxes = job["sandboxes"].integer<unsigned>(1),
          .template_name = job["template"].string()};
}

std::string output_of_program(const std::vector<std::string>& argv) {
  base::Pipe output = base::make_pipe();
  base::Process program(
      {.argv = argv, .descriptors = {-1, output.writer.get(), output.writer.get()}});
  output.writer = {};
  std::string text = base::read_all(output.reader.get(), base::kMiB, argv[0]);
  if (program.wait() != 0) {
    base::fail(base::ErrorKind::kSystem, "{} failed: {}", argv[0], base::printable(text));
  }
  return text;
}

void copy_with_holes(const Path& from, const Path& to) {
  output_of_program({"cp", "--recursive", "--reflink=auto", from, to});
}

agent::Task<> show_line(std::string line) {
  show_progress(line);
  co_return;
}

Path built(const agent::Recipe& recipe) {
  Path output;
  agent::run_loop(agent::into(output, build(recipe, show_line)));
  pause_until({});
  return output;
}

const char* kind_of_host() {
  constexpr unsigned kHypervisorName = 0x4000'0000;
  std::array<unsigned, 4> leaf{};
  __cpuid(kHypervisorName, leaf[0], leaf[1], leaf[2], leaf[3]);
  if (base::as_text(base::bytes_of(leaf)).ends_with("TCGTCGTCGTCG")) {
    return "emulated";
  }
  return agent::kvm_obstacle() ? "software KVM" : "hardware KVM";
}

base::Json run_part(const Part& part, const Options& options) {
  api::cli::show_message(fmt::format("{}: {}", part.name, part.title));
  const auto began = Clock::now();
  Results results;
  base::Json json;
  try {
    part.measure(options, results);
  } catch (const std::exception& error) {
    api::cli::show_message(error.what());
    json["error"] = error.what();
  }
  utsname system{};
  ::uname(&system);
  json.update(results.json());
  json.update({{"name", part.name},
               {"title", part.title},
               {"host", kind_of_host()},
               {"kernel", system.release},
               {"seconds", milliseconds(Clock::now() - began) / 1000}});
  return json;
}

/// Builds what the parts need, and gives the peer its images. Returns the cache's entries.
std::vector<Path> provide(const std::vector<Part>& parts, const Options& options) {
  std::set<std::string> templates;
  for (const Part& part : parts) {
    if (part.template_name != nullptr) {
      templates.insert(part.template_name(options));
    }
  }
  std::vector<Path> entries;
  for (const std::string& name : templates) {
    entries.push_back(built(agent::image_recipe(name)));
    copy_with_holes(entries.back() / "image", peer_image(name));
  }
  if (!templates.empty()) {
    entries.push_back(built(agent::guest_kernel_recipe()));
  }
  return entries;
}

void stage_programs(const Path& root, const Path& peer) {
  const Path installed = root / Path(emulated::kInstallFolder).relative_path();
  create_directories(installed / "share");
  copy(agent::share_folder(), installed / "share/mayfly", std::filesystem::copy_options::recursive);
  for (const char* program : {"mayfly", "mayfly-net"}) {
    emulated::stage_with_libraries(agent::install_folder() / "bin" / program, root);
  }
  for (const char* program : {"mayfly-vmm", "mayfly-bench-bare"}) {
    copy(agent::install_folder() / "bin" / program, installed / "bin");
  }
  if (peer.empty()) {
    return;
  }
  create_directories(root / "peer");
  std::error_code optional;
  copy(peer, root / "peer" / peer.filename());
  copy(peer.parent_path() / "jailer", root / "peer", optional);
}

/// The current folder becomes the machine's disk, so both sides have their files on the same ext4,
/// as they would on a real host.
void run_emulated(const std::vector<Part>& parts, const Options& options, base::Json job,
                  base::Json& reports) {
  const Path host = built(agent::chosen_emulated_host_recipe());
  show_progress("starting the emulated host");
  std::filesystem::create_directories("cache/mayfly");
  for (const Path& entry : provide(parts, options)) {
    copy_with_holes(entry, "cache/mayfly");
  }
  const Path dialer = std::filesystem::current_path().parent_path();
  output_of_program({"mke2fs", "-q", "-t", "ext4", "-T", "largefile", "-J", "size=64", "-E",
                     "lazy_itable_init=1,lazy_journal_init=1,root_owner=0:0", "-d", ".",
                     dialer / "disk", "64G"});
  stage_programs(dialer / "root", options.peer);
  job["firecracker"] = (Path("/peer") / options.peer.filename()).string();
  job["only"] = "";
  for (const Part& part : parts) {
    job["only"].get_ref<std::string&>() += fmt::format("{},", part.name);
  }

  api::cli::clear_status();
  emulated::Running running = emulated::start({.host = host,
                                               .root = dialer / "root",
                                               .job = base::to_json_text(job),
                                               .disk = dialer / "disk",
                                               .memory_bytes = kEmulatedMemory},
                                              STDERR_FILENO);
  Wire link(std::move(running.link));
  for (std::size_t count = 0; count < parts.size(); ++count) {
    await_readable(link.fd(), {}, std::chrono::days(7));
    reports.push_back(base::Json::parse(link.read_through("\n")));
  }
}

base::Json describe_run(const base::Value& job, const Path& peer) {
  const std::string version = peer.empty() ? "" : output_of_program({peer, "--version"});
  const std::string cpu = agent::cpu_identity();
  const std::string model = cpu.substr(0, cpu.find("flags")).substr(cpu.find(':') + 1);
  return {{"version", base::version()},
          {"peer", base::printable(version.substr(0, version.find('\n')))},
          {"machine", {{"cpu", base::trim(model)}, {"cpus", std::thread::hardware_concurrency()}}},
          {"runs", job["runs"].json()},
          {"seconds", job["seconds"].json()},
          {"sandboxes", job["sandboxes"].json()},
          {"template", job["template"].json()},
          {"parts", base::Json::array()}};
}

}  // namespace

base::Json compare(const base::Value& job) {
  const Options options = options_in(job, job["firecracker"].string());
  const bool is_scale = options.peer.empty() && base::fold(job["only"].string()) == kScalePart.name;
  std::vector<Part> parts = parts_named(is_scale ? "" : job["only"].string());
  definition_of(options.template_name);
  base::Json report = describe_run(job, options.peer);

  const Path state_folder = job["state_dir"].string();
  agent::make_private_folder(state_folder);
  const base::Fd lock = base::open_file(state_folder / "bench.lock", O_RDONLY | O_CREAT);
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) < 0) {
    base::fail(base::ErrorKind::kConflict, "another comparison is running in {}",
               state_folder.string());
  }
  const agent::DraftFolder scratch(state_folder / "bench");
  permissions(scratch.path(), std::filesystem::perms::owner_all);
  const auto work_in = [&](const char* name) {
    create_directories(scratch.path() / name);
    current_path(scratch.path() / name);
  };
  catch_interruptions();
  agent::raise_descriptor_limit();

  if (is_scale) {
    work_in("here");
    report["parts"].push_back(run_part(kScalePart, options));
    report["parts"].back()["host"] = "native, with a stand-in for the VMM";
    api::cli::clear_status();
    return report;
  }

  // Only a tiny guest can run on a KVM that has no hardware under it.
  const bool has_hardware = !agent::kvm_obstacle();
  const bool has_kvm = ::access("/dev/kvm", R_OK | W_OK) == 0;
  const auto here_end = std::ranges::find_if_not(parts, [&](const Part& part) {
    return has_hardware || (has_kvm && part.template_name == nullptr);
  });
  const std::vector<Part> there(here_end, parts.end());
  parts.erase(here_end, parts.end());

  work_in("here");
  if (!provide(parts, options).empty()) {
    enter_own_network();
  }
  if (!parts.empty() && !options.peer.empty() && options.jailer.empty()) {
    api::cli::show_message("the jailer is left out: it has to be beside the peer, and needs root");
  }
  for (const Part& part : parts) {
    report["parts"].push_back(run_part(part, options));
    pause_until({});
  }
  if (!there.empty()) {
    work_in("there");
    run_emulated(there, options, job.json(), report["parts"]);
  }
  api::cli::clear_status();
  return report;
}

void serve_in_emulated_host() {
  emulated::run_as_first_process([](const std::string& text, base::Fd link) {
    const auto job = base::Value::parse_json(text, "the job");
    std::filesystem::current_path(emulated::kDiskFolder);
    ::setenv("XDG_CACHE_HOME", std::filesystem::absolute("cache").c_str(), 1);
    base::check(::mount("debugfs", "/sys/kernel/debug", "debugfs", 0, ""), "cannot mount debugfs");
    catch_interruptions();
    agent::raise_descriptor_limit();
    enter_own_network();
    const Options options = options_in(job, job["firecracker"].string());
    Wire dialer(std::move(link));
    for (const Part& part : parts_named(job["only"].string())) {
      dialer.write(base::to_json_text(run_part(part, options)) + "\n");
    }
  });
}

}  // namespace mayfly::bench
