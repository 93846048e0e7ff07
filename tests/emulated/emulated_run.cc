// Runs a command inside the emulated host, for tests that need a KVM that can boot Linux.

#include <unistd.h>

#include <algorithm>
#include <span>

#include <nlohmann/json.hpp>

#include "agent/emulated/machine.h"
#include "agent/templates/emulated_hosts.h"
#include "agent/templates/recipes.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/random.h"
#include "base/units.h"

namespace mayfly::agent::emulated {
namespace {

constexpr const char* kUsage = R"(usage: emulated-run [OPTION]... -- COMMAND...

Runs COMMAND as root in the emulated host, in the current folder, and exits with its status.
/usr, the checkout and mayfly's cache are there, read-only; /tmp is empty and in memory.

  --readable DIR  also show DIR, at the same path
  --writable DIR  the same, writable
  --kernel        build the guest kernel if need be, and name it in $MAYFLY_TEST_KERNEL
  --image NAME    build a template's image if need be, and name it in $MAYFLY_TEST_IMAGE

Other variables that start with MAYFLY_TEST_ are passed on.
)";

void run_inside(const std::string& text, base::Fd link) {
  const auto job = base::Json::parse(text);
  std::filesystem::current_path(job["folder"].get<std::string>());
  std::filesystem::create_symlink("/proc/self/fd", "/dev/fd");
  base::Process command({.argv = job["argv"].get<std::vector<std::string>>(),
                         .env = job["env"].get<std::vector<std::string>>(),
                         .descriptors = {-1, STDOUT_FILENO, STDERR_FILENO}});
  base::write_all(link.get(), std::string(1, static_cast<char>(command.wait())), "the link");
}

Task<> show(std::string line) {
  fmt::print(stderr, "emulated-run: {}\n", line);
  co_return;
}

Task<> build_into(Recipe recipe, Path& output) { output = co_await build(std::move(recipe), show); }

Path built(const Recipe& recipe) {
  Path output;
  run_loop(build_into(recipe, output));
  return output;
}

void stage_system(const Path& root) {
  for (const char* name : {"bin", "sbin", "lib"}) {
    create_symlink(Path("usr") / name, root / name);
  }
  create_directories(root / "etc/alternatives");
  copy("/etc/alternatives", root / "etc/alternatives",
       std::filesystem::copy_options::copy_symlinks | std::filesystem::copy_options::recursive);
  base::replace_file(root / "etc/passwd",
                     "root:x:0:0::/tmp:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\n", 0644);
}

int run_outside(std::span<char*> arguments) {
  const DraftFolder root(std::filesystem::temp_directory_path() /
                         ("mayfly-emulated-" + base::random_hex(6)));
  Machine machine{.root = root.path(), .memory_bytes = 8 * base::kGiB};
  const auto share = [&](const Path& folder, bool writable) {
    machine.shares.push_back({canonical(folder), absolute(folder).lexically_normal(), writable});
  };
  std::vector<std::string> env = {"PATH=/usr/sbin:/usr/bin", "HOME=/tmp", "LANG=C.UTF-8"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("MAYFLY_TEST_")) {
      env.emplace_back(*entry);
    }
  }

  auto next = arguments.begin();
  for (; arguments.end() - next > 2 && std::string_view(*next) != "--"; ++next) {
    const std::string_view flag = *next;
    if (flag == "--readable" || flag == "--writable") {
      share(*++next, flag == "--writable");
    } else if (flag == "--kernel") {
      env.push_back("MAYFLY_TEST_KERNEL=" + (built(guest_kernel_recipe()) / "vmlinux").string());
    } else if (flag == "--image") {
      env.push_back("MAYFLY_TEST_IMAGE=" + (built(image_recipe(*++next)) / "image").string());
    } else {
      break;
    }
  }
  if (arguments.end() - next < 2 || std::string_view(*next) != "--") {
    fmt::print(stderr, "{}", kUsage);
    return 2;
  }

  machine.host = built(chosen_emulated_host_recipe());
  for (const Path& folder : {Path("/usr"), Path(SOURCE_DIR), cache_folder()}) {
    share(folder, false);
  }
  // A folder is mounted before those inside it.
  std::ranges::sort(machine.shares, {}, &Share::mount_point);
  machine.job = base::to_json_text({{"argv", std::vector<std::string>(next + 1, arguments.end())},
                                    {"env", env},
                                    {"folder", std::filesystem::current_path().string()}});
  stage_system(root.path());

  Running running = start(machine, STDOUT_FILENO);
  const std::string status = base::read_all(running.link.get(), 1, "the link");
  running.qemu.wait();
  return status.empty() ? 125 : static_cast<unsigned char>(status[0]);
}

}  // namespace
}  // namespace mayfly::agent::emulated

int main(int argc, char** argv) {
  namespace emulated = mayfly::agent::emulated;
  try {
    if (::getpid() == 1) {
      emulated::run_as_first_process(emulated::run_inside);
    }
    return emulated::run_outside(std::span(argv, argc).subspan(1));
  } catch (const std::exception& error) {
    fmt::print(stderr, "emulated-run: {}\n", error.what());
    return 125;
  }
}
