// The real mayfly-vmm behind Firecracker's interface, on /dev/kvm, with tests/guests/tiny.cc.
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include <gmock/gmock.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/random.h"
#include "snapshot/layer.h"
#include "tests/vmm/vmm_process.h"
#include "vmm/firecracker/listener.h"

namespace mayfly::tests {
namespace {

namespace fs = std::filesystem;
using base::Fd;
using testing::HasSubstr;
using vmm::firecracker::dial;

/// Its stdout and stderr are one stream.
class Vmm {
 public:
  explicit Vmm(std::vector<std::string> flags) : Vmm(std::move(flags), base::make_pipe()) {}

  Lines console;
  base::Process process;

 private:
  Vmm(std::vector<std::string> flags, base::Pipe pipe)
      : console(std::move(pipe.reader)), process([&] {
          flags.insert(flags.begin(), built("../../bin/mayfly-vmm"));
          return base::Command{.argv = flags,
                               .descriptors = {-1, pipe.writer.get(), pipe.writer.get()}};
        }()) {}
};

class ServedVmm : public Vmm {
 public:
  explicit ServedVmm(const std::string& socket = "api")
      : Vmm({"--api-sock", socket}), socket_(socket) {
    for (int tries = 0; tries < 60'000 && !dial(socket_); ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  /// The status and the body, as in "204 ".
  std::string ask(std::string_view line, std::string_view body = "") {
    Lines stream(dial(socket_));
    base::write_all(
        stream.source().get(),
        fmt::format("{} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{}", line, body.size(), body),
        "a request");
    const std::string reply = stream.rest();
    return reply.substr(9, 4) + reply.substr(reply.find("\r\n\r\n") + 4);
  }

  void tell(std::string_view line, std::string_view body) { EXPECT_EQ(ask(line, body), "204 "); }

  void boot(std::string_view job, bool track_writes = true) {
    tell("PUT /machine-config",
         fmt::format(R"({{"vcpu_count": 2, "mem_size_mib": 16, "track_dirty_pages": {}}})",
                     track_writes));
    tell("PUT /boot-source",
         fmt::format(R"({{"kernel_image_path": "kernel", "boot_args": "{}"}})", job));
    tell("PUT /actions", R"({"action_type": "InstanceStart"})");
  }

  /// Makes "<name>.state" and "<name>.memory", and lets the guest go on.
  void save(std::string_view name, std::string_view type) {
    tell("PATCH /vm", R"({"state": "Paused"})");
    tell("PUT /snapshot/create", files(name, fmt::format(R"("snapshot_type": "{}")", type)));
    tell("PATCH /vm", R"({"state": "Resumed"})");
  }

  std::string load(std::string_view name) {
    return ask("PUT /snapshot/load",
               files(name, R"("resume_vm": true, "track_dirty_pages": true)"));
  }

  /// The guest checks its memory at each tick, and all of it in 128. Returns the first number.
  int expect_counting(int ticks = 130) {
    EXPECT_THAT(console.next(), testing::Not(HasSubstr("broken")));
    const int first = std::stoi(console.next().substr(5));
    for (int i = 1; i < ticks; ++i) {
      EXPECT_EQ(console.next(), fmt::format("tick {}", first + i));
    }
    return first;
  }

 private:
  static std::string files(std::string_view name, std::string_view rest) {
    return fmt::format(R"({{"snapshot_path": "{0}.state", "mem_file_path": "{0}.memory", {1}}})",
                       name, rest);
  }

  std::string socket_;
};

/// Each test works in a folder of its own.
class Firecracker : public testing::Test {
 public:
  Firecracker() {
    create_directory(folder_);
    current_path(folder_);
    fs::create_symlink(built("tiny-guest"), "kernel");
  }

  ~Firecracker() override {
    current_path(folder_.parent_path());
    remove_all(folder_);
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / ("mayfly-test-" + base::random_hex(6));
};

bool is_diff(const std::string& path) {
  return snapshot::read_layer_index(base::open_file(path), path).parent != snapshot::LayerId::kNone;
}

TEST_F(Firecracker, AConfigFileBootsAndTheVmmEndsWithTheGuest) {
  base::replace_file("initrd", "some files");
  base::replace_file("disk", std::string(4096, 'x'));
  base::replace_file("vm.json",
                     "\xef\xbb\xbf{\r\n"
                     R"(
      "boot-source": {"kernel_image_path": "kernel", "initrd_path": "initrd",
                      "boot_args": "describe"},
      "machine-config": {"vcpu_count": 3, "mem_size_mib": 32},
      "drives": [{"drive_id": "os", "path_on_host": "disk", "is_root_device": true}],
      "logger": {"log_path": "log", "show_level": true}})");
  Vmm vmm({"--config-file", "vm.json", "--api-sock", "api", "--id", "seven"});
  EXPECT_THAT(vmm.console.rest(), HasSubstr("command line: describe pci=off root=/dev/vda rw\n"
                                            "initrd: some files\nmemory ends at MiB 32\ncpus: 3"));
  EXPECT_EQ(vmm.process.wait(), 0);
  EXPECT_THAT(base::read_file("log", 1000),
              HasSubstr(" [seven:main:INFO] the guest powered off\n"));
  EXPECT_FALSE(fs::exists("api"));
}

TEST_F(Firecracker, ABadCommandLineOrConfigFileIsExplained) {
  const auto expect = [](std::vector<std::string> flags, int status, const char* complaint) {
    Vmm vmm(std::move(flags));
    EXPECT_THAT(vmm.console.rest(), HasSubstr(complaint));
    EXPECT_EQ(vmm.process.wait(), status);
  };
  base::replace_file("vm.json", R"({"boot-source": {"kernel_image_path": "absent"}})");
  expect({"--config-file", "vm.json"}, 1, "\"kernel_image_path\": cannot open absent");
  expect({"--api-sock", "vm.json"}, 1, "cannot listen at vm.json");
  expect({"--api-sock", "api", "--no-api"}, 2, "--no-api needs --config-file");
  expect({"--api-sock", "api", "--level", "loud"}, 2, "--level needs");
  expect({"--api-sock", "api", "--enable-pci"}, 2, "--enable-pci is not an option");
  EXPECT_TRUE(fs::exists("vm.json"));
}

TEST_F(Firecracker, ARequestThatFailsChangesNothing) {
  ServedVmm vmm;
  ASSERT_EQ(::mkfifo("fifo", 0600), 0);
  base::replace_file("junk", "not a kernel");
  const std::string before = vmm.ask("GET /vm/config");
  EXPECT_THAT(vmm.ask("PUT /boot-source", R"({"kernel_image_path": "fifo"})"),
              HasSubstr(R"(400 {"fault_message":"\"kernel_image_path\": fifo is neither)"));
  EXPECT_THAT(vmm.ask("PUT /vsock", R"({"guest_cid": 3, "uds_path": "api"})"),
              HasSubstr("uds_path"));
  EXPECT_THAT(vmm.load("absent"), HasSubstr("snapshot_path"));
  EXPECT_EQ(vmm.ask("GET /vm/config"), before);

  vmm.tell("PUT /boot-source", R"({"kernel_image_path": "junk"})");
  EXPECT_THAT(vmm.ask("PUT /actions", R"({"action_type": "InstanceStart"})"), HasSubstr("400 "));
  EXPECT_THAT(vmm.ask("GET /"), HasSubstr("Not started"));
  vmm.boot("count");
  vmm.tell("PATCH /vm", R"({"state": "Paused"})");
  for (const char* memory : {"./s", "fifo", ".", "absent/m"}) {
    EXPECT_THAT(vmm.ask("PUT /snapshot/create",
                        fmt::format(R"({{"snapshot_path": "s", "mem_file_path": "{}"}})", memory)),
                HasSubstr("mem_file_path"));
  }
  EXPECT_EQ(std::distance(fs::directory_iterator("."), {}), 4);
  EXPECT_THAT(vmm.ask("GET /"), HasSubstr("Paused"));
  vmm.tell("PATCH /vm", R"({"state": "Resumed"})");
  vmm.expect_counting();
}

TEST_F(Firecracker, ADiffLoadsWithNoMergingEvenAfterAMove) {
  fs::create_directories("old/a");
  fs::create_directories("old/b");
  {
    ServedVmm vmm;
    vmm.boot("count");
    for (const char* name : {"old/a/0", "old/a/1", "old/b/2"}) {
      vmm.expect_counting(40);
      vmm.save(name, "Diff");
    }
  }
  EXPECT_FALSE(is_diff("old/a/0.memory"));
  EXPECT_TRUE(is_diff("old/b/2.memory"));
  fs::rename("old", "new");
  fs::rename("new/a/1.memory", "aside");

  ServedVmm vmm;  // At the socket that the killed one left.
  EXPECT_THAT(vmm.load("new/b/2"), HasSubstr("old/a/1.memory, which is missing"));
  fs::rename("aside", "new/b/1.memory");
  ASSERT_EQ(vmm.load("new/b/2"), "204 ");
  EXPECT_GT(vmm.expect_counting(), 120);

  vmm.save("3", "Diff");
  EXPECT_TRUE(is_diff("3.memory"));
  ServedVmm child("child");
  ASSERT_EQ(child.load("3"), "204 ");
  EXPECT_GT(child.expect_counting(), 250);
}

TEST_F(Firecracker, AFlippedBitInTheMemoryBelowADiffIsRefused) {
  {
    ServedVmm vmm;
    vmm.boot("count");
    for (const char* name : {"0", "1"}) {
      vmm.expect_counting(3);
      vmm.save(name, "Diff");
    }
  }
  const Fd memory = base::open_file("0.memory", O_RDWR);
  const std::string byte = content_of(memory).substr(5000, 1);
  base::write_at(memory, 5000, base::bytes_in(std::string(1, char(byte[0] ^ 8))), "it");
  ServedVmm vmm;
  EXPECT_THAT(vmm.load("1"), HasSubstr("0.memory is damaged: the checksum of its data is wrong"));
  base::write_at(memory, 5000, base::bytes_in(byte), "it");
  EXPECT_EQ(vmm.load("1"), "204 ");
}

TEST_F(Firecracker, SavingOverAFileLeavesTheVmsThatMappedItAlone) {
  ServedVmm first;
  first.boot("count", false);
  first.expect_counting(10);
  first.save("a", "Diff");
  ServedVmm second("second");
  ASSERT_EQ(second.load("a"), "204 ");
  const Fd mapped = base::open_file("a.memory");
  const std::string content = content_of(mapped);

  second.expect_counting(40);
  second.save("a", "Diff");
  second.expect_counting();
  EXPECT_TRUE(content_of(mapped) == content);
  EXPECT_FALSE(is_diff("a.memory"));
  ServedVmm third("third");
  ASSERT_EQ(third.load("a"), "204 ");
  EXPECT_GT(third.expect_counting(), 50);
}

TEST_F(Firecracker, MetricsComeFromAGuestThatNeverLeavesKvm) {
  {
    ServedVmm vmm;
    vmm.boot("count");
    vmm.expect_counting(3);
    vmm.save("a", "Full");
  }
  ASSERT_EQ(::mkfifo("metrics", 0600), 0);
  ServedVmm vmm;
  vmm.tell("PUT /metrics", R"({"metrics_path": "metrics", "properties": {"rack": "7"}})");
  ASSERT_EQ(vmm.load("a"), "204 ");
  vmm.expect_counting(3);
  vmm.tell("PUT /actions", R"({"action_type": "FlushMetrics"})");
  Lines lines(base::open_file("metrics"));
  const auto metrics = base::Value::parse_json(lines.next(), "the metrics");
  EXPECT_EQ(metrics["properties"]["rack"].string(), "7");
  EXPECT_EQ(metrics["api"]["requests"].number(), 3);
  EXPECT_GT(metrics["exits"]["port"].number(), 0);
  EXPECT_TRUE(metrics["restore_us"].find("map_memory"));

  // With nobody reading, the pipe fills, and the VM goes on.
  std::string reply;
  do {
    reply = vmm.ask("PUT /actions", R"({"action_type": "FlushMetrics"})");
  } while (reply == "204 ");
  EXPECT_THAT(reply, HasSubstr("pipe is full"));
  vmm.expect_counting(3);
}

TEST_F(Firecracker, StalledClientsHoldUpNobody) {
  ServedVmm vmm;
  const Fd deaf = dial("api");
  const std::string_view request = "GET /vm/config HTTP/1.1\r\n\r\n";
  while (::write(deaf.get(), request.data(), request.size()) > 0) {
  }
  EXPECT_THAT(vmm.ask("GET /"), HasSubstr("200 "));

  std::vector<Fd> silent;
  for (std::size_t i = 0; i < 2 * vmm::firecracker::Listener::kMaxClients; ++i) {
    base::write_all(silent.emplace_back(dial("api")).get(), "PUT /vs", "a request");
  }
  vmm.boot("count");
  vmm.expect_counting(3);
}

}  // namespace
}  // namespace mayfly::tests
