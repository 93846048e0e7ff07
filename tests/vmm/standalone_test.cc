// The VMM with no agent: its command line, snapshot folders, and what only the core offers.
#include <pty.h>
#include <termios.h>

#include <filesystem>
#include <map>

#include "base/file.h"
#include "base/random.h"
#include "snapshot/checksum.h"
#include "snapshot/layer.h"
#include "tests/support/errors.h"
#include "tests/vmm/vmm_process.h"
#include "vmm/machine.h"

namespace mayfly::tests {
namespace {

namespace fs = std::filesystem;
using base::ErrorKind;
using base::Fd;
using testing::HasSubstr;

struct Outcome {
  int status = 0;
  std::string output;  ///< Both streams.
};

Outcome run_vmm(std::vector<std::string> arguments, std::string_view input = "") {
  arguments.insert(arguments.begin(), built("../../bin/mayfly-vmm"));
  const Fd keys = file_with(input);
  base::Pipe output = base::make_pipe();
  base::Process process({.argv = std::move(arguments),
                         .descriptors = {keys.get(), output.writer.get(), output.writer.get()}});
  output.writer = {};
  std::string text = Lines(std::move(output.reader)).rest();
  return {process.wait(), std::move(text)};
}

void expect_outcome(std::vector<std::string> arguments, int status, const char* text) {
  const Outcome outcome = run_vmm(std::move(arguments));
  EXPECT_EQ(outcome.status, status) << text;
  EXPECT_THAT(outcome.output, HasSubstr(text));
}

TEST(CommandLine, ExplainsItself) {
  expect_outcome({"--version"}, 0, "mayfly-vmm 0.");
  expect_outcome({"--help"}, 0, "--restore DIR");
  expect_outcome({"--cpu-features"}, 0, " sse2 ");
  expect_outcome({}, 2, "give either");
  expect_outcome({"--frobnicate"}, 2, "--frobnicate is not an option");
  expect_outcome({"--restore", "a", "b"}, 2, "b is not an option");
  expect_outcome({"--restore"}, 2, "--restore needs a value");
  expect_outcome({"--control-fd", "9"}, 2, "an open descriptor, not \"9\"");
  expect_outcome({"--restore", "a", "--network-fd", "0"}, 2, "only for the jail of --control-fd");
  expect_outcome({"--control-fd", "0", "--network-fd", "0"}, 1, "the jail's network namespace");
  expect_outcome({"--control-fd", "0"}, 1, "not a SOCK_SEQPACKET socket");
  expect_outcome({"--restore", "/no/such"}, 1, "cannot open /no/such/state: no such file");
}

/// A copy of format-1/, which the first release saved: the tiny guest, waiting to echo, with two
/// layers of memory, a drive with two layers, and a network device. Never save that folder again.
class FormatOne : public testing::Test {
 protected:
  void SetUp() override {
    fs::copy(built("../vmm/format-1"), folder);
    vmm::SavedState state = vmm::read_saved_state(base::open_file(folder / "state"));

    // Only what depends on the model of CPU is replaced, so that the rest runs on any host.
    VmmProcess vmm;
    vmm.ask(tiny_guest("echo"));
    Snapshot fresh;
    vmm.save(fresh, false);
    const vmm::x86::KvmState here = vmm::read_saved_state(fresh.state).kvm;
    state.kvm.tsc_khz = here.tsc_khz;
    state.kvm.vcpus.at(0).cpuid = here.vcpus[0].cpuid;
    state.kvm.vcpus.at(0).msrs = here.vcpus[0].msrs;
    state.kvm.vcpus.at(0).xsave = here.vcpus[0].xsave;
    vmm::write_saved_state(base::open_file(folder / "state", O_WRONLY | O_TRUNC), state);
  }

  void TearDown() override { fs::remove_all(folder); }

  const fs::path folder = fs::temp_directory_path() / ("a snapshot " + base::random_hex(8));
};

TEST_F(FormatOne, StillRuns) {
  const Outcome outcome = run_vmm({"--restore", folder}, "longer than the UART's sixteen bytes.");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.output, "longer than the UART's sixteen bytes.");
}

TEST_F(FormatOne, WhichHasNoBalloonIsSpilledAndSavedAgain) {
  Snapshot snapshot{.state = base::open_file(folder / "state"),
                    .image = base::open_file(folder / "image")};
  for (const std::string suffix : {"", ".1"}) {
    snapshot.memory.push_back(base::open_file(folder / ("memory" + suffix)));
    snapshot.disk.push_back(base::open_file(folder / ("disk" + suffix)));
  }
  VmmProcess vmm;
  vmm.ask(snapshot.request());
  EXPECT_FALSE(vmm.ask(control::Measure{}).counters.contains("balloon.reports"));
  vmm.ask(control::Spill{file_with("")});
  vmm.save(snapshot, true);
  for (const auto& [name, file] : {std::pair{"state", &snapshot.state},
                                   {"memory.2", &snapshot.memory.back()},
                                   {"disk.2", &snapshot.disk.back()}}) {
    base::replace_file(folder / name, content_of(*file));
  }
  EXPECT_EQ(run_vmm({"--restore", folder}, "still here.").output, "still here.");
}

TEST_F(FormatOne, AMissingFileIsNamed) {
  fs::remove(folder / "disk.1");
  expect_outcome({"--restore", folder}, 1, "drive 0 is not what");
  fs::remove(folder / "image");
  expect_outcome({"--restore", folder}, 1, "/image: no such file");
  fs::remove(folder / "memory");
  expect_outcome({"--restore", folder}, 1, "/memory: no such file");
}

TEST(SnapshotFolder, AFlippedBitInAnyFileIsNamedEvenAfterARestoreThatPassed) {
  Snapshot saved{.image = file_with(std::string(8192, 'x'))};
  control::Boot boot = tiny_guest("echo");
  boot.drives.push_back({.image = saved.image.duplicate(), .private_layer = file_with("")});
  VmmProcess vmm;
  vmm.ask(std::move(boot));
  vmm.save(saved, false);
  const control::Restore files = saved.request();
  const Fd& disk = files.drives[0].layers[0];
  snapshot::add_checksum(files.memory_layers[0], "it");
  snapshot::write_checksums(disk, {.image = snapshot::checksum_file(saved.image, 8192, "it")},
                            "it");
  snapshot::add_checksum(disk, "it");

  const fs::path folder = fs::temp_directory_path() / ("a snapshot " + base::random_hex(8));
  create_directory(folder);
  base::replace_file(folder / "state", content_of(files.state));
  const std::map<std::string, std::string> contents = {
      {"memory", content_of(files.memory_layers[0])},
      {"disk", content_of(disk)},
      {"image", content_of(saved.image)}};
  for (const auto& [name, content] : contents) {
    base::replace_file(folder / name, content);
  }
  for (const auto& [name, content] : contents) {
    EXPECT_EQ(run_vmm({"--restore", folder}, ".").status, 0);
    const Fd file = base::open_file(folder / name, O_RDWR);
    base::write_at(file, 0, base::bytes_in(std::string(1, char(content[0] ^ 8))), name);
    expect_outcome({"--restore", folder}, 1, (name + " is damaged").c_str());
    base::write_at(file, 0, base::bytes_in(content.substr(0, 1)), name);
  }
  fs::remove_all(folder);
}

TEST_F(FormatOne, ATerminalIsRawWhileTheGuestHasItAndNotAfterwards) {
  for (const bool killed : {false, true}) {
    std::array<int, 2> ends{};
    ASSERT_EQ(::openpty(&ends[0], &ends[1], nullptr, nullptr, nullptr), 0);
    Lines keyboard{Fd(ends[0])};
    const Fd terminal(ends[1]);
    const auto is_raw = [&] {
      termios settings{};
      ::tcgetattr(terminal.get(), &settings);
      return (settings.c_lflag & (ICANON | ECHO | ISIG)) == 0;
    };
    base::Process process({.argv = {built("../../bin/mayfly-vmm"), "--restore", folder},
                           .descriptors = {terminal.get(), terminal.get(), STDERR_FILENO}});
    for (int tries = 0; !is_raw(); ++tries) {
      ASSERT_LT(tries, 60'000);
      ::usleep(1000);
    }
    base::write_all(keyboard.source().get(), "a\x03z\n", "the terminal");
    EXPECT_EQ(keyboard.next(), "a\x03z");
    if (killed) {
      process.signal(SIGTERM);
    } else {
      base::write_all(keyboard.source().get(), ".", "the terminal");
    }
    EXPECT_EQ(process.wait(), killed ? 128 + SIGTERM : 0);
    EXPECT_FALSE(is_raw());
    EXPECT_EQ(::fcntl(terminal.get(), F_GETFL) & O_NONBLOCK, 0);
  }
}

TEST(Machine, WithNoTrackingSavesInFullAndKeepsANoteAndItsChoiceOfDevices) {
  base::Pipe pipe = base::make_pipe();
  Lines console(std::move(pipe.reader));
  vmm::Host host{.console_output = pipe.writer.get()};
  vmm::Stopwatch stopwatch;
  vmm::BootConfig config{.memory_bytes = 64 * base::kMiB,
                         .kernel = base::open_file(built("tiny-guest")),
                         .command_line = "count"};
  config.devices.drives.push_back({"rootfs", {.image = file_with(""), .read_only = true}});
  vmm::Machine machine(host, std::move(config), {}, stopwatch);
  machine.resume();
  while (console.next() != "tick 70") {
  }
  machine.pause();

  const Snapshot snapshot{.state = file_with("")};
  const Fd memory = file_with("");
  const auto save = [&](bool diff) {
    machine.save({snapshot.state.duplicate(), memory.duplicate(), diff, {}, "a\xff"}, stopwatch);
  };
  EXPECT_THAT([&] { save(true); }, fails_with(ErrorKind::kConflict, "does not track"));
  save(false);
  EXPECT_EQ(vmm::read_saved_state(snapshot.state).note, "a\xff");

  VmmProcess vmm;
  control::Restore restore = snapshot.request();
  restore.memory_layers.push_back(memory.duplicate());
  restore.drives.push_back({.image = file_with(""), .read_only = true});
  control::send(vmm.socket(), std::move(restore));
  vmm.await_done();
  for (int i = 0; i < 130; ++i) {
    ASSERT_THAT(vmm.console().next(), testing::Not(HasSubstr("broken")));
  }
  EXPECT_EQ(Lines(vmm.connect(1)).rest(), "");
  EXPECT_FALSE(vmm.ask(control::Measure{}).counters.contains("entropy.bytes"));
}

}  // namespace
}  // namespace mayfly::tests
