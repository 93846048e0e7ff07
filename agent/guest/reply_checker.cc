#include "agent/guest/reply_checker.h"

#include <climits>
#include <ranges>

#include "agent/guest/guest_channel.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

namespace guest = protocol::guest;

/// What an entry costs us beyond its text, so that many empty ones reach the limit too.
constexpr std::size_t kEntryOverhead = 128;

}  // namespace

bool is_confined(std::string_view path) {
  if (path.empty() || path.size() >= PATH_MAX || path.contains('\0')) {
    return false;
  }
  for (const auto part : std::views::split(path, '/')) {
    const std::string_view name(part.begin(), part.end());
    if (name.empty() || name == "." || name == "..") {
      return false;
    }
  }
  return true;
}

Event as_event(guest::Message message) {
  return std::visit(
      []<typename T>(T& each) -> Event {
        if constexpr (std::is_constructible_v<Event, T>) {
          return std::move(each);
        }
        throw std::bad_variant_access();
      },
      message);
}

bool ReplyChecker::accept(const guest::Message& message) {
  if (std::holds_alternative<guest::Stdout>(message) ||
      std::holds_alternative<guest::Stderr>(message)) {
    expect(Stage::kRunning);
    return true;
  }
  if (const auto* result = std::get_if<guest::Result>(&message)) {
    return accept_result(*result);
  }
  if (const auto* file = std::get_if<guest::File>(&message)) {
    return accept_file(*file);
  }
  if (const auto* data = std::get_if<guest::Data>(&message)) {
    return accept_data(*data);
  }

  if (std::holds_alternative<guest::Started>(message)) {
    expect(Stage::kStarting);
    stage_ = Stage::kRunning;
  } else if (std::holds_alternative<guest::Exit>(message)) {
    expect(Stage::kRunning);
    stage_ = Stage::kArtifacts;
  } else if (std::holds_alternative<guest::Done>(message)) {
    expect(Stage::kArtifacts);
    stage_ = Stage::kFinished;
  } else {
    fail_protocol("it sent a message that only the agent sends");
  }
  return false;
}

void ReplyChecker::expect(Stage stage) const {
  if (stage_ != stage) {
    fail_protocol("it sent a message out of order");
  }
}

bool ReplyChecker::accept_result(const guest::Result& result) {
  expect(Stage::kRunning);
  ++results_;
  for (const auto& [type, content] : result.formats) {
    result_bytes_ += type.size() + content.size() + kEntryOverhead;
  }
  if (results_ <= kMaxResults && result_bytes_ <= kMaxResultBytes) {
    return true;
  }
  if (omissions_.empty()) {
    omissions_ = fmt::format("mayfly: results past the first {} or {} MiB were left out\n",
                             kMaxResults, kMaxResultBytes / base::kMiB);
  }
  return false;
}

bool ReplyChecker::accept_file(const guest::File& file) {
  expect(Stage::kArtifacts);
  if (!is_confined(file.path)) {
    fail_protocol(fmt::format("it named a file \"{}\"", base::printable(file.path)));
  }
  if (++artifacts_ <= kMaxArtifacts) {
    return true;
  }
  omissions_ += fmt::format("mayfly: files past the first {} were left out\n", kMaxArtifacts);
  stage_ = Stage::kFinished;
  return false;
}

bool ReplyChecker::accept_data(const guest::Data& data) {
  expect(Stage::kArtifacts);
  if (artifacts_ == 0 || data.bytes.empty()) {
    fail_protocol("it sent content that is empty, or for no file");
  }
  artifact_bytes_ += data.bytes.size();
  if (artifact_bytes_ > disk_bytes_) {
    base::fail(base::ErrorKind::kTooLarge,
               "the files in /workspace add up to more than the disk's {} MiB. Sparse files and "
               "hard links count in full",
               disk_bytes_ / base::kMiB);
  }
  return true;
}

}  // namespace mayfly::agent
