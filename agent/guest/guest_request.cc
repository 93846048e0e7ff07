#include "agent/guest/guest_request.h"

#include "agent/guest/reply_checker.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace guest = protocol::guest;

constexpr std::size_t kMaxEntries = 100'000;
constexpr std::size_t kMaxNameBytes = 32 * base::kMiB;

/// One request, on a connection of its own.
class GuestRequest {
 public:
  static constexpr std::chrono::seconds kAnswerLimit{60};

  explicit GuestRequest(Vm& vm, std::optional<WakeInfo> wake_info = std::nullopt)
      : vm_(vm), channel_(vm.connect(), std::move(wake_info)), deadline_(vm.clock()) {}

  /// Runs `steps`, which are made of the calls below. Throws if the VM ends, or if the guest does
  /// not answer in time.
  Task<> run(Task<> steps) { return vm_.during(first_of(std::move(steps), watch())); }

  /// If the guest stops reading, receive() finds out why.
  Task<> send(guest::Message message) {
    channel_.queue(message);
    start_deadline();
    co_await channel_.flush();
    deadline_.clear();
  }

  /// Throws the guest's Failure.
  Task<guest::Message> receive() {
    start_deadline();
    return receive_without_deadline();
  }

  /// The same, for an answer that is not due until the caller has called start_deadline().
  Task<guest::Message> receive_without_deadline() {
    auto message = co_await channel_.receive();
    if (!message) {
      co_await vm_.blame_guest("closed its connection before it had answered");
    }
    deadline_.clear();
    co_return *std::move(message);
  }

  /// See GuestChannel::hand_over().
  Task<RawChannel> hand_over() {
    start_deadline();
    auto raw = co_await channel_.hand_over();
    if (!raw) {
      co_await vm_.blame_guest("closed its connection before it had answered");
    }
    co_return *std::move(raw);
  }

  void start_deadline() { deadline_.set(kAnswerLimit); }

  /// Throws kGuestFailed for any other message.
  template <typename T>
  static T expect(guest::Message message) {
    if (!std::holds_alternative<T>(message)) {
      fail_protocol("it sent a message out of order");
    }
    return std::get<T>(std::move(message));
  }

 private:
  Task<> watch() {
    while (deadline_.left() > 0s) {
      co_await sleep_for(1s);
      if (deadline_.left() < kAnswerLimit - 5s) {
        vm_.require_room();
      }
    }
    co_await vm_.blame_guest("did not answer");
  }

  Vm& vm_;
  GuestChannel channel_;
  GuestDeadline deadline_;
};

/// Runs `steps(request, args...)` as a GuestRequest of its own, and returns its result.
template <typename T, typename... Params>
Task<T> run_in_guest(Vm& vm, Task<T> (*steps)(GuestRequest&, Params...),
                     std::type_identity_t<Params>... args) {
  GuestRequest request(vm);
  std::optional<T> result;
  co_await request.run(into(result, steps(request, std::move(args)...)));
  co_return *std::move(result);
}

Task<> send_and_confirm(GuestRequest& operation, guest::Message request) {
  co_await operation.send(std::move(request));
  guest::Message answer = co_await operation.receive();
  GuestRequest::expect<guest::Done>(std::move(answer));
}

Task<RawChannel> send_and_hand_over(GuestRequest& operation, guest::Message request) {
  co_await operation.send(std::move(request));
  co_return co_await operation.hand_over();
}

std::uint64_t largest_file(const Vm& vm) { return vm.spec().disk_bytes + vm.spec().memory_bytes; }

Task<> send_content(GuestRequest& operation, guest::Message put, const Source& content) {
  co_await operation.send(std::move(put));
  for (bool more = true; more;) {
    std::string bytes = co_await content();
    more = !bytes.empty();
    guest::Message message = more ? guest::Message(guest::Data{std::move(bytes)}) : guest::Done();
    co_await operation.send(std::move(message));
  }
  operation.start_deadline();
}

Task<Entry> receive_entry(GuestRequest& operation) {
  guest::Message message = co_await operation.receive_without_deadline();
  co_return GuestRequest::expect<Entry>(std::move(message));
}

Task<Entry> fetch_entry(GuestRequest& operation, guest::Message request) {
  co_await operation.send(std::move(request));
  operation.start_deadline();
  co_return co_await receive_entry(operation);
}

/// Returns an empty string at the end of the file.
Task<std::string> receive_content(GuestRequest& operation) {
  guest::Message message = co_await operation.receive();
  if (std::holds_alternative<guest::Done>(message)) {
    co_return "";
  }
  std::string bytes = GuestRequest::expect<guest::Data>(std::move(message)).bytes;
  if (bytes.empty()) {
    fail_protocol("it sent content that is empty");
  }
  co_return bytes;
}

Task<FilePart> fetch_part(GuestRequest& operation, guest::Get get, std::size_t length,
                          std::uint64_t limit) {
  guest::Message request = get;
  const Entry entry = co_await fetch_entry(operation, std::move(request));
  // The guest of an older template knows no offsets, and sends the file from its start.
  std::uint64_t unwanted = get.offset - std::min(get.offset, entry.skipped);
  if (entry.skipped > get.offset || std::min(unwanted, entry.size) > limit) {
    fail_protocol("it sent another part of a file than was asked for");
  }
  FilePart part{.file_size = entry.skipped + entry.size};
  while (unwanted < entry.size && part.bytes.size() < length) {
    const std::string bytes = co_await receive_content(operation);
    if (bytes.empty()) {
      break;
    }
    const std::size_t dropped = std::min<std::uint64_t>(unwanted, bytes.size());
    unwanted -= dropped;
    part.bytes.append(bytes, dropped, length - part.bytes.size());
  }
  co_return part;
}

Task<> fetch_content(GuestRequest& operation, guest::Message get, std::uint64_t limit,
                     const Sink& content) {
  const Entry entry = co_await fetch_entry(operation, std::move(get));
  for (std::uint64_t size = 0; std::max(size, entry.size) <= limit;) {
    std::string bytes = co_await receive_content(operation);
    if (bytes.empty()) {
      co_return;
    }
    size += bytes.size();
    co_await content(std::move(bytes));
  }
  base::fail(base::ErrorKind::kTooLarge,
             "the file is larger than the sandbox's disk and memory together, {} MiB",
             limit / base::kMiB);
}

Task<std::vector<Entry>> fetch_entries(GuestRequest& operation, guest::List list) {
  std::vector<Entry> entries;
  guest::Message request = list;
  co_await operation.send(std::move(request));
  for (std::size_t bytes = 0; entries.size() <= kMaxEntries && bytes <= kMaxNameBytes;) {
    guest::Message message = co_await operation.receive();
    if (std::holds_alternative<guest::Done>(message)) {
      co_return entries;
    }
    const std::string& name =
        entries.emplace_back(GuestRequest::expect<Entry>(std::move(message))).name;
    bytes += name.size() + entries.back().target.size();
    if (!is_confined(name) || (!list.recursive && name.contains('/'))) {
      fail_protocol(fmt::format("it named a file \"{}\"", base::printable(name)));
    }
  }
  base::fail(base::ErrorKind::kTooLarge, "the folder has more than {} entries, or {} MiB of names",
             kMaxEntries, kMaxNameBytes / base::kMiB);
}

}  // namespace

Task<RawChannel> dial_guest(Vm& vm, std::uint16_t port) {
  return run_in_guest(vm, send_and_hand_over, guest::Dial{port});
}

Task<> ask_guest(Vm& vm, guest::Message request, std::optional<WakeInfo> wake_info) {
  GuestRequest operation(vm, std::move(wake_info));
  co_await operation.run(send_and_confirm(operation, std::move(request)));
}

Task<Entry> write_guest_file(Vm& vm, guest::Put put, Source content) {
  GuestRequest operation(vm);
  Entry entry;
  guest::Message request = std::move(put);
  // Receiving while sending means that a refusal arrives at once, not after the whole upload.
  co_await operation.run(both(send_content(operation, std::move(request), content),
                              into(entry, receive_entry(operation))));
  co_return entry;
}

Task<> read_guest_file(Vm& vm, std::string path, Sink content) {
  GuestRequest operation(vm);
  guest::Message request = guest::Get{std::move(path)};
  co_await operation.run(fetch_content(operation, std::move(request), largest_file(vm), content));
}

Task<FilePart> read_guest_file_part(Vm& vm, std::string path, std::uint64_t offset,
                                    std::size_t length) {
  return run_in_guest(vm, fetch_part, {std::move(path), offset}, length, largest_file(vm));
}

Task<Entry> describe_guest_file(Vm& vm, std::string path) {
  return run_in_guest(vm, fetch_entry, guest::Stat{std::move(path)});
}

Task<std::vector<Entry>> list_guest_folder(Vm& vm, guest::List list) {
  return run_in_guest(vm, fetch_entries, std::move(list));
}

Task<> remove_guest_file(Vm& vm, guest::Remove remove) { return ask_guest(vm, std::move(remove)); }

Task<> make_guest_link(Vm& vm, guest::Symlink link) { return ask_guest(vm, std::move(link)); }

}  // namespace mayfly::agent
