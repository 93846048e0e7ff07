#include "protocol/control.h"

#include <unistd.h>

#include "base/file.h"
#include "tests/support/errors.h"

namespace mayfly::protocol::control {
namespace {

using base::ErrorKind;
using base::Fd;
using tests::fails_with;
using namespace std::literals;

/// Descriptors are told apart by the sizes of their files.
Fd file_of(off_t size) {
  Fd file = base::make_memory_file("test");
  base::check(::ftruncate(file.get(), size), "cannot grow a file");
  return file;
}

std::vector<Fd> files_of(std::initializer_list<off_t> sizes) {
  std::vector<Fd> files;
  std::ranges::transform(sizes, std::back_inserter(files), file_of);
  return files;
}

std::uint64_t size_of(const Fd& file) { return base::file_size(file, "a file"); }

class Control : public testing::Test {
 protected:
  Control() { std::tie(agent, vmm) = base::make_socket_pair(SOCK_SEQPACKET); }

  template <typename Message>
  Message as_request(Message message) {
    send(agent, Request(std::move(message)));
    return std::get<Message>(receive_request(vmm).value());
  }

  template <typename Message>
  Message as_reply(Message message) {
    send(vmm, Reply(std::move(message)));
    return std::get<Message>(receive_reply(agent).value());
  }

  void expect_refusal(std::string_view packet, const char* text) {
    base::write_all(agent.get(), packet, "the socket");
    EXPECT_THAT([&] { receive_request(vmm); }, fails_with(ErrorKind::kInvalid, text));
  }

  Fd agent;
  Fd vmm;
};

TEST_F(Control, BootArrivesWithEachDescriptorInItsPlace) {
  Boot sent{.vcpus = 3,
            .memory_bytes = 1ULL << 33,
            .kernel = file_of(1),
            .command_line = "quiet \xff",
            .taps = files_of({6}),
            .unplugged = 2};
  sent.drives.push_back({file_of(2), files_of({3, 4}), file_of(5)});
  sent.drives.push_back({.image = file_of(7), .read_only = true});
  const Boot boot = as_request(std::move(sent));
  EXPECT_EQ(boot.vcpus, 3);
  EXPECT_EQ(boot.memory_bytes, 1ULL << 33);
  EXPECT_EQ(boot.command_line, "quiet \xff");
  EXPECT_EQ(size_of(boot.kernel), 1);
  EXPECT_EQ(::fcntl(boot.kernel.get(), F_GETFD), FD_CLOEXEC);
  EXPECT_FALSE(boot.initrd);
  EXPECT_EQ(boot.unplugged, 2);
  EXPECT_EQ(size_of(boot.drives.at(0).image), 2);
  EXPECT_EQ(size_of(boot.drives.at(0).layers.at(1)), 4);
  EXPECT_EQ(size_of(boot.drives.at(0).private_layer), 5);
  EXPECT_EQ(size_of(boot.taps.at(0)), 6);
  EXPECT_FALSE(boot.drives.at(1).private_layer);
  EXPECT_TRUE(boot.drives.at(1).read_only);
}

TEST_F(Control, TheOtherRequestsArriveWhole) {
  const Restore restore = as_request(Restore{file_of(1), files_of({2, 3})});
  EXPECT_EQ(size_of(restore.state), 1);
  EXPECT_EQ(size_of(restore.memory_layers.at(1)), 3);
  EXPECT_FALSE(restore.working_set);
  EXPECT_EQ(
      size_of(as_request(Restore{.state = file_of(1), .working_set = file_of(6)}).working_set), 6);
  EXPECT_EQ(size_of(as_request(Replug{files_of({4})}).taps.at(0)), 4);
  EXPECT_EQ(size_of(as_request(Spill{file_of(5)}).file), 5);
  const Save save = as_request(Save{file_of(1), file_of(2), true, files_of({3})});
  EXPECT_TRUE(save.diff);
  EXPECT_EQ(size_of(save.memory_layer), 2);
  EXPECT_EQ(size_of(save.next_private_layers.at(0)), 3);
  const Connect connect = as_request(Connect{52, file_of(4)});
  EXPECT_EQ(connect.port, 52);
  EXPECT_EQ(size_of(connect.stream), 4);
  as_request(Pause{});
  as_request(Resume{});
  as_request(Measure{});
}

TEST_F(Control, RepliesArriveWhole) {
  const Done done = as_reply(Done{{{"b", 2us}, {"a", 1us}}, {{"exits", 5}}});
  EXPECT_EQ(done.phases.at(0).name, "b");
  EXPECT_EQ(done.phases.at(1).duration, 1us);
  EXPECT_EQ(done.counters.at("exits"), 5);
  const Failure failure = as_reply(Failure{ErrorKind::kCorrupt, std::string(100'000, 'x')});
  EXPECT_EQ(failure.kind, ErrorKind::kCorrupt);
  EXPECT_THAT(failure.message, testing::StartsWith("xxx"));
  EXPECT_EQ(as_reply(Stopped{"rebooted"}).reason, "rebooted");
}

TEST_F(Control, ALastReplyArrivesThoughItsSenderLeftARequestUnread) {
  send(agent, Pause{});
  send(vmm, Stopped{"rebooted"});
  vmm = {};
  EXPECT_EQ(std::get<Stopped>(receive_reply(agent).value()).reason, "rebooted");
  EXPECT_FALSE(receive_reply(agent));
  EXPECT_THAT([&] { send(agent, Pause{}); }, fails_with(ErrorKind::kSystem, "broken pipe"));
}

TEST_F(Control, ABadPacketIsRefusedAndTheNextOneIsRead) {
  expect_refusal("\xa1", "malformed");
  expect_refusal("\xa2\x64type\x65pause\x67version\x02", "has version 2");
  expect_refusal("\xa2\x64type\x64jump\x67version\x01", "not a request that this release knows");
  expect_refusal(
      "\xa4\x64type\x67"
      "connect\x67version\x01\x64port\x01\x66stream\x01",
      "\"stream\" names a descriptor that was not sent");
  expect_refusal(std::string(40'000, 'x'), "longer than");
  base::write_all(agent.get(), "\xa2\x64type\x65pause\x67version\x01", "the socket");
  EXPECT_TRUE(std::holds_alternative<Pause>(receive_request(vmm).value()));
}

TEST_F(Control, RefusesToSendMoreDescriptorsThanAPacketHolds) {
  Restore restore{.state = file_of(1)};
  std::generate_n(std::back_inserter(restore.memory_layers), 253, [] { return file_of(1); });
  const Request request = std::move(restore);
  EXPECT_THAT([&] { send(agent, request); }, fails_with(ErrorKind::kTooLarge, "253 descriptors"));
}

}  // namespace
}  // namespace mayfly::protocol::control
