#include "tests/vmm/vmm_process.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"

namespace mayfly::tests {
namespace {

using base::ErrorKind;
using base::Fd;

constexpr int kPatienceMilliseconds = 120'000;

std::vector<Fd> duplicates(const std::vector<Fd>& files) {
  std::vector<Fd> copies;
  for (const Fd& file : files) {
    copies.push_back(file.duplicate());
  }
  return copies;
}

const std::vector<control::Drive>* drives_of(const control::Request& request) {
  if (const auto* boot = std::get_if<control::Boot>(&request)) {
    return &boot->drives;
  }
  const auto* restore = std::get_if<control::Restore>(&request);
  return restore != nullptr ? &restore->drives : nullptr;
}

}  // namespace

std::string built(std::string_view path) {
  static const auto kFolder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  return kFolder / path;
}

Fd file_with(std::string_view content) {
  Fd file = base::make_memory_file("test");
  base::write_at(file, 0, base::bytes_in(content), "a test's file");
  return file;
}

std::string content_of(const Fd& file) {
  std::string content(base::file_size(file, "a test's file"), '\0');
  base::read_at(file, 0, std::as_writable_bytes(std::span(content)), "a test's file");
  return content;
}

void await_readable(const Fd& fd) {
  pollfd state{.fd = fd.get(), .events = POLLIN};
  if (base::retry_interrupted([&] { return ::poll(&state, 1, kPatienceMilliseconds); }) <= 0) {
    base::fail(ErrorKind::kGuestFailed, "the VM fell silent");
  }
}

bool Lines::fill() {
  std::array<char, 4096> bytes;
  await_readable(source_);
  const std::string_view part = base::read_some(source_.get(), bytes, "the VM's output");
  buffer_ += part;
  return !part.empty();
}

std::string Lines::next() {
  while (!buffer_.contains('\n')) {
    if (!fill()) {
      base::fail(ErrorKind::kGuestFailed, "the VM's output ended with \"{}\"", buffer_);
    }
  }
  std::string line = buffer_.substr(0, buffer_.find('\n'));
  buffer_.erase(0, line.size() + 1);
  std::erase(line, '\r');
  return line;
}

std::string Lines::rest() {
  while (fill()) {
  }
  return std::exchange(buffer_, {});
}

control::Boot tiny_guest(std::string job, std::uint32_t vcpus, std::uint64_t memory_bytes) {
  return {.vcpus = vcpus,
          .memory_bytes = memory_bytes,
          .kernel = base::open_file(built("tiny-guest")),
          .command_line = std::move(job)};
}

control::Restore Snapshot::request() const {
  control::Restore restore{.state = state.duplicate(), .memory_layers = duplicates(memory)};
  if (image) {
    restore.drives.push_back(
        {.image = image.duplicate(), .layers = duplicates(disk), .private_layer = file_with("")});
  }
  return restore;
}

VmmProcess::VmmProcess() : VmmProcess(base::make_socket_pair(SOCK_SEQPACKET), base::make_pipe()) {}

VmmProcess::VmmProcess(std::pair<Fd, Fd> sockets, base::Pipe console)
    : socket_(std::move(sockets.first)),
      console_(std::move(console.reader)),
      process_({.argv = {built("../../bin/mayfly-vmm"), "--control-fd", "3"},
                .descriptors = {-1, console.writer.get(), STDERR_FILENO, sockets.second.get()},
                .own_pid_namespace = true}) {}

control::Reply VmmProcess::await_reply() {
  await_readable(socket_);
  auto reply = control::receive_reply(socket_);
  if (!reply) {
    base::fail(ErrorKind::kSystem, "the VMM ended with status {}", process_.wait());
  }
  return *std::move(reply);
}

control::Done VmmProcess::await_done() {
  const control::Reply reply = await_reply();
  if (const auto* failure = std::get_if<control::Failure>(&reply)) {
    throw base::Error(failure->kind, failure->message);
  }
  if (const auto* stopped = std::get_if<control::Stopped>(&reply)) {
    base::fail(ErrorKind::kGuestFailed, "the guest {}: {}", stopped->reason, console_.rest());
  }
  return std::get<control::Done>(reply);
}

control::Done VmmProcess::ask(const control::Request& request) {
  control::send(socket_, request);
  control::Done done = await_done();
  if (const auto* drives = drives_of(request); drives != nullptr && !drives->empty()) {
    private_layer_ = drives->front().private_layer.duplicate();
  }
  return done;
}

Fd VmmProcess::connect(std::uint32_t port) {
  auto [ours, theirs] = base::make_socket_pair();
  control::send(socket_, control::Connect{.port = port, .stream = std::move(theirs)});
  return std::move(ours);
}

control::Done VmmProcess::save(Snapshot& snapshot, bool diff) {
  ask(control::Pause{});
  control::Request request =
      control::Save{.state = file_with(""), .memory_layer = file_with(""), .diff = diff};
  auto& files = std::get<control::Save>(request);
  if (private_layer_) {
    files.next_private_layers.push_back(file_with(""));
  }
  control::Done done = ask(request);

  snapshot.state = std::move(files.state);
  if (!diff) {
    snapshot.memory.clear();
  }
  snapshot.memory.push_back(std::move(files.memory_layer));
  if (private_layer_) {
    snapshot.disk.push_back(std::exchange(private_layer_, std::move(files.next_private_layers[0])));
  }
  return done;
}

std::string VmmProcess::await_stop() { return std::get<control::Stopped>(await_reply()).reason; }

}  // namespace mayfly::tests
