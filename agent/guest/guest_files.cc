#include "agent/guest/guest_files.h"

#include "agent/guest/guest_request.h"
#include "agent/guest/reply_checker.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

namespace guest = protocol::guest;

constexpr std::size_t kMaxEntries = 100'000;
constexpr std::size_t kMaxNameBytes = 32 * base::kMiB;

Task<> send_content(GuestRequest& guest_request, guest::Message put, const Source& content) {
  co_await guest_request.send(std::move(put));
  for (bool more = true; more;) {
    std::string bytes = co_await content();
    more = !bytes.empty();
    guest::Message message = more ? guest::Message(guest::Data{std::move(bytes)}) : guest::Done();
    co_await guest_request.send(std::move(message));
  }
  guest_request.start_waiting();
}

Task<> receive_entry(GuestRequest& guest_request, Entry& entry) {
  guest::Message message = co_await guest_request.receive_whenever();
  entry = GuestRequest::expect<Entry>(std::move(message));
}

Task<> fetch_entry(GuestRequest& guest_request, guest::Message request, Entry& entry) {
  co_await guest_request.send(std::move(request));
  guest_request.start_waiting();
  co_await receive_entry(guest_request, entry);
}

/// Empty at the end.
Task<std::string> receive_content(GuestRequest& guest_request) {
  guest::Message message = co_await guest_request.receive();
  if (std::holds_alternative<guest::Done>(message)) {
    co_return "";
  }
  std::string bytes = GuestRequest::expect<guest::Data>(std::move(message)).bytes;
  if (bytes.empty()) {
    broken("it sent content that is empty");
  }
  co_return bytes;
}

Task<> fetch_part(GuestRequest& guest_request, const guest::Get& get, std::size_t length,
                  std::uint64_t limit, FilePart& part) {
  Entry entry;
  guest::Message request = get;
  co_await fetch_entry(guest_request, std::move(request), entry);
  // The guest of an older template knows no offsets, and sends the file from its start.
  std::uint64_t unwanted = get.offset - std::min(get.offset, entry.skipped);
  if (entry.skipped > get.offset || std::min(unwanted, entry.size) > limit) {
    broken("it sent another part of a file than was asked for");
  }
  part.file_size = entry.skipped + entry.size;
  while (unwanted < entry.size && part.bytes.size() < length) {
    const std::string bytes = co_await receive_content(guest_request);
    if (bytes.empty()) {
      break;
    }
    const std::size_t dropped = std::min<std::uint64_t>(unwanted, bytes.size());
    unwanted -= dropped;
    part.bytes.append(bytes, dropped, length - part.bytes.size());
  }
}

Task<> fetch_content(GuestRequest& guest_request, guest::Message get, std::uint64_t limit,
                     const Sink& content) {
  Entry entry;
  co_await fetch_entry(guest_request, std::move(get), entry);
  for (std::uint64_t size = 0; std::max(size, entry.size) <= limit;) {
    std::string bytes = co_await receive_content(guest_request);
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

Task<> fetch_entries(GuestRequest& guest_request, const guest::List& list,
                     std::vector<Entry>& entries) {
  guest::Message request = list;
  co_await guest_request.send(std::move(request));
  for (std::size_t bytes = 0; entries.size() <= kMaxEntries && bytes <= kMaxNameBytes;) {
    guest::Message message = co_await guest_request.receive();
    if (std::holds_alternative<guest::Done>(message)) {
      co_return;
    }
    const std::string& name =
        entries.emplace_back(GuestRequest::expect<Entry>(std::move(message))).name;
    bytes += name.size() + entries.back().target.size();
    if (!is_confined(name) || (!list.recursive && name.contains('/'))) {
      broken(fmt::format("it named a file \"{}\"", base::printable(name)));
    }
  }
  base::fail(base::ErrorKind::kTooLarge, "the folder has more than {} entries, or {} MiB of names",
             kMaxEntries, kMaxNameBytes / base::kMiB);
}

}  // namespace

Task<Entry> write_guest_file(Vm& vm, guest::Put put, Source content) {
  GuestRequest guest_request(vm);
  Entry entry;
  guest::Message request = std::move(put);
  // A refusal is heard at once, not after the whole upload.
  co_await guest_request.carry_out(both(send_content(guest_request, std::move(request), content),
                                        receive_entry(guest_request, entry)));
  co_return entry;
}

Task<> read_guest_file(Vm& vm, std::string path, Sink content) {
  GuestRequest guest_request(vm);
  guest::Message request = guest::Get{std::move(path)};
  const std::uint64_t limit = vm.spec().disk_bytes + vm.spec().memory_bytes;
  co_await guest_request.carry_out(
      fetch_content(guest_request, std::move(request), limit, content));
}

Task<FilePart> read_guest_file_part(Vm& vm, std::string path, std::uint64_t offset,
                                    std::size_t length) {
  GuestRequest guest_request(vm);
  const guest::Get request{std::move(path), offset};
  const std::uint64_t limit = vm.spec().disk_bytes + vm.spec().memory_bytes;
  FilePart part;
  co_await guest_request.carry_out(fetch_part(guest_request, request, length, limit, part));
  co_return part;
}

Task<Entry> describe_guest_file(Vm& vm, std::string path) {
  GuestRequest guest_request(vm);
  Entry entry;
  guest::Message request = guest::Stat{std::move(path)};
  co_await guest_request.carry_out(fetch_entry(guest_request, std::move(request), entry));
  co_return entry;
}

Task<std::vector<Entry>> list_guest_folder(Vm& vm, guest::List list) {
  GuestRequest guest_request(vm);
  std::vector<Entry> entries;
  co_await guest_request.carry_out(fetch_entries(guest_request, list, entries));
  co_return entries;
}

Task<> remove_guest_file(Vm& vm, guest::Remove remove) { return ask_guest(vm, std::move(remove)); }

Task<> make_guest_link(Vm& vm, guest::Symlink link) { return ask_guest(vm, std::move(link)); }

}  // namespace mayfly::agent
