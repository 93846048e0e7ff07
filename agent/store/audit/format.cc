#include "agent/store/audit/format.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include <nlohmann/json.hpp>

#include "agent/async/clock.h"
#include "agent/net/digest.h"
#include "agent/store/audit/redact.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/time.h"

namespace mayfly::agent::audit {
namespace {

constexpr std::string_view kLineStart = R"({"version":1,"seq":)";
constexpr std::string_view kBeforePrevious = R"(,"previous":")";
constexpr std::string_view kBeforeHash = R"(,"hash":")";
constexpr std::string_view kLineEnd = "\"}\n";
constexpr std::size_t kSealSize = kBeforeHash.size() + kHashSize + kLineEnd.size();

constexpr std::array<std::string_view, 9> kOwnMembers = {
    "version", "seq", "time", "tenant", "key_id", "action", "omitted", "previous", "hash"};
constexpr std::size_t kMaxDetailsBytes = kMaxLineBytes - 4 * base::kKiB;

/// A disk writes one sector whole or not at all.
constexpr std::size_t kAnchorSize = 512;

/// Closes an open JSON object with the hash of all its bytes so far.
std::string seal(std::string_view start) {
  return fmt::format("{}{}{}{}", start, kBeforeHash, sha256(start), kLineEnd);
}

bool is_sealed(std::string_view line) {
  return line.size() > kSealSize && line == seal(line.substr(0, line.size() - kSealSize));
}

std::string_view hash_in(std::string_view line) {
  return line.substr(line.size() - kLineEnd.size() - kHashSize, kHashSize);
}

/// Returns zero if the text does not start with a number.
std::uint64_t leading_number(std::string_view text) {
  std::uint64_t number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

/// Writes a comma before each member.
std::string members_of(const base::Json& details) {
  std::map<std::string, std::string> members;
  std::size_t size = 0;
  for (const auto& [name, value] : details.items()) {
    if (std::ranges::find(kOwnMembers, name) == kOwnMembers.end()) {
      members[name] = fmt::format(",{}:{}", base::to_json_text(name), base::to_json_text(value));
      size += members[name].size();
    }
  }
  std::vector<std::string> omitted;
  while (size > kMaxDetailsBytes) {
    const auto largest =
        std::ranges::max_element(members, {}, [](const auto& each) { return each.second.size(); });
    size -= largest->second.size();
    omitted.push_back(members.extract(largest).key());
  }
  std::string text = omitted.empty() ? "" : R"(,"omitted":)" + base::to_json_text(omitted);
  for (const auto& [name, member] : members) {
    text += member;
  }
  return without_keys(text);
}

}  // namespace

std::string make_entry(std::string_view tenant, std::string_view key_id, std::string_view action,
                       const base::Json& details) {
  return fmt::format(R"("time":"{}","tenant":{},"key_id":{},"action":{}{})",
                     base::time_text(Clock::wall()), base::to_json_text(tenant),
                     base::to_json_text(key_id), base::to_json_text(action), members_of(details));
}

std::string make_line(std::string_view entry, Position& end) {
  std::string line =
      seal(fmt::format("{}{},{}{}{}\"", kLineStart, ++end.seq, entry, kBeforePrevious, end.hash));
  end.hash = hash_in(line);
  end.offset += line.size();
  return line;
}

std::optional<RecordHead> read_head(std::string_view line) {
  // A quote inside a string is escaped, so no value can pose as one of these members.
  const auto text_after = [&](std::string_view mark) {
    const std::size_t at = line.find(mark);
    const std::string_view rest = at == line.npos ? "" : line.substr(at + mark.size());
    return rest.substr(0, rest.find('"'));
  };
  if (!line.starts_with(kLineStart)) {
    return std::nullopt;
  }
  return RecordHead{.seq = leading_number(line.substr(kLineStart.size())),
                    .time = text_after(R"(,"time":")"),
                    .action = text_after(R"(,"action":")")};
}

std::optional<ChainFields> read_chain_fields(std::string_view line) {
  constexpr std::size_t kFromPrevious = kHashSize + 1 + kSealSize;
  if (!line.starts_with(kLineStart) || line.size() < kFromPrevious || !is_sealed(line)) {
    return std::nullopt;
  }
  return ChainFields{.seq = leading_number(line.substr(kLineStart.size())),
                     .previous = line.substr(line.size() - kFromPrevious, kHashSize),
                     .hash = hash_in(line)};
}

Path anchor_path(const Path& folder) { return folder / "anchor.json"; }

std::optional<Anchor> read_anchor(const Path& folder) {
  const Path path = anchor_path(folder);
  if (!is_regular_file(path)) {
    return std::nullopt;
  }
  const base::Fd file = base::open_file(path);
  forget_cached(file);
  std::array<char, kAnchorSize> buffer{};
  const std::string_view padded = base::read_some(file.get(), buffer, path.string());
  const std::string line = std::string(base::trim(padded)) + "\n";
  if (!is_sealed(line)) {
    return std::nullopt;
  }
  const auto anchor = base::Value::parse_json(line, path.string());
  if (const auto version = anchor["version"].integer<unsigned>(); version > kVersion) {
    base::fail(base::ErrorKind::kCorrupt,
               "{} has format version {}, and this release reads only up to {}", path.string(),
               version, kVersion);
  }
  return Anchor{.first_seq = anchor["first_seq"].integer<std::uint64_t>(),
                .end = {.seq = anchor["last_seq"].integer<std::uint64_t>(),
                        .hash = anchor["last_hash"].string(),
                        .file = anchor["last_file"].integer<std::uint64_t>(),
                        .offset = anchor["last_file_bytes"].integer<std::uint64_t>()}};
}

void write_anchor(const Path& folder, const Anchor& anchor) {
  const Path path = anchor_path(folder);
  const Position& end = anchor.end;
  std::string text = seal(fmt::format(
      R"({{"version":{},"first_seq":{},"last_seq":{},"last_hash":"{}","last_file":{},"last_file_bytes":{})",
      kVersion, anchor.first_seq, end.seq, end.hash, end.file, end.offset));
  text.insert(text.size() - 1, kAnchorSize - text.size(), ' ');
  if (!exists(path)) {
    base::replace_file(path, text);
    return;
  }
  // In place, which takes one sync and no free space.
  const base::Fd file = base::open_file(path, O_RDWR);
  base::write_all(file.get(), text, path.string());
  base::check(::fdatasync(file.get()), "cannot sync {}", path.string());
}

Path file_path(const Path& folder, std::uint64_t file) {
  return folder / fmt::format("{:016}.jsonl", file);
}

LogFiles list_files(const Path& folder) {
  LogFiles listing;
  for (const auto& each : std::filesystem::directory_iterator(folder)) {
    const std::uint64_t file = leading_number(each.path().filename().string());
    if (file > 0 && file <= INT64_MAX && each.path() == file_path(folder, file) &&
        each.is_regular_file()) {
      listing.files.push_back(file);
    } else if (each.path().extension() == ".jsonl") {
      listing.stray = each.path();
    }
  }
  std::ranges::sort(listing.files);
  return listing;
}

void forget_cached(const base::Fd& file) { ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED); }

LineReader::LineReader(base::Fd file, Path path, std::uint64_t offset)
    : file_(std::move(file)), path_(std::move(path)) {
  base::check(::lseek(file_.get(), static_cast<off_t>(offset), SEEK_SET), "cannot read {}",
              path_.string());
}

std::string_view LineReader::next() {
  std::size_t newline = buffer_.find('\n', start_);
  for (bool more = true; more && newline == buffer_.npos;) {
    buffer_.erase(0, std::exchange(start_, 0));
    const std::size_t held = buffer_.size();
    buffer_.resize(kMaxLineBytes);
    const auto read =
        base::read_some(file_.get(), std::span(buffer_).subspan(held), path_.string());
    buffer_.resize(held + read.size());
    newline = buffer_.find('\n', held);
    more = !read.empty();
  }
  const std::size_t end = newline == buffer_.npos ? buffer_.size() : newline + 1;
  const std::size_t start = std::exchange(start_, end);
  return std::string_view(buffer_).substr(start, end - start);
}

}  // namespace mayfly::agent::audit
