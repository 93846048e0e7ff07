#include "agent/store/audit/redact.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>

#include <nlohmann/json.hpp>

#include "agent/net/digest.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

constexpr std::size_t kMinCredentialBytes = 6;
/// The shortest value that is hidden if its variable's name does not suggest a secret.
constexpr std::size_t kMinUnnamedBytes = 12;
constexpr std::size_t kMinRandomBytes = 16;
/// Only this much of a value is compared.
constexpr std::size_t kMaxComparedBytes = 512;
/// How much of the text before a word is examined. The limit keeps the cost of a value linear.
constexpr std::size_t kMaxContextBytes = 32;

constexpr std::string_view kWordBreaks = " \t\r\n;|&$`(){}<>'\"\\";

enum class Hide : std::uint8_t {
  kNever,
  /// Ordinary words, which are a password only where they are quoted or assigned.
  kAsAValue,
  kUnlessRun,
  /// Random characters, which would tell a reader nothing.
  kAlways,
};

bool is_alnum(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }

bool holds_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  const std::string folded = base::fold(text);
  return std::ranges::any_of(parts, [&](std::string_view part) { return folded.contains(part); });
}

bool names_a_secret(std::string_view name) {
  return holds_any(name, {"auth", "cookie", "cred", "key", "pass", "pw", "secret", "token"});
}

/// Random text changes between digits, capitals and small letters far more often than a name does.
bool looks_random(std::string_view word) {
  std::size_t changes = 0;
  for (std::size_t at = 1; at < word.size(); ++at) {
    const char one = word[at - 1];
    const char next = word[at];
    if (is_alnum(one) && is_alnum(next) &&
        (is_digit(one) != is_digit(next) || is_upper(one) != is_upper(next))) {
      ++changes;
    }
  }
  return word.size() >= kMinRandomBytes && 4 * changes >= word.size() &&
         std::ranges::any_of(word, is_digit) && !word.contains("..");
}

Hide judge_word(std::string_view word, bool is_named_secret) {
  const bool is_path_or_option = std::string_view("/.~-").contains(word.front());
  const std::string_view first_step = word.substr(0, word.find('/'));
  const bool is_host_or_file =
      first_step.contains('.') && std::ranges::none_of(first_step, is_upper);
  if (looks_random(word)) {
    return is_path_or_option || is_host_or_file ? Hide::kUnlessRun : Hide::kAlways;
  }
  if (is_path_or_option) {
    return Hide::kNever;
  }
  const auto is_letter = [](char c) { return is_alnum(c) && !is_digit(c); };
  const bool is_ordinary = is_host_or_file || std::ranges::all_of(word, is_letter);
  if (is_named_secret) {
    const bool could_be_a_name = is_host_or_file || (is_ordinary && word.size() < kMinUnnamedBytes);
    return could_be_a_name ? Hide::kAsAValue : Hide::kUnlessRun;
  }
  const bool is_mixed = std::ranges::any_of(word, is_digit) && std::ranges::any_of(word, is_letter);
  return !is_ordinary && is_mixed && word.size() >= kMinUnnamedBytes ? Hide::kUnlessRun
                                                                     : Hide::kNever;
}

/// Whether a shell or an interpreter could take what follows `before` for the thing to run.
bool leads_to_a_command(std::string_view before) {
  before = before.substr(0, before.find_last_not_of(" \t'\"[\\") + 1);
  if (before.empty() || std::string_view("\n;|&`{!").contains(before.back())) {
    return true;
  }
  before.remove_prefix(before.size() - std::min(before.size(), kMaxContextBytes));
  const std::string_view previous = before.substr(before.find_last_of(" \t\n;|&=") + 1);
  if (previous.ends_with('(')) {
    return previous.size() == 1 || previous.ends_with("$(") ||
           holds_any(previous, {"call", "eval", "exec", "output", "popen", "run", "shell", "spawn",
                                "system"});
  }
  const std::initializer_list<std::string_view> runners = {
      "-m",    "command", "do",     "else", "env",  "eval", "exec",  "if",   "nice",
      "nohup", "setsid",  "source", "sudo", "then", "time", "while", "xargs"};
  return std::ranges::find(runners, previous) != runners.end() ||
         (previous.starts_with('-') && !previous.starts_with("--") && previous.ends_with('c'));
}

/// `part` lies in `text`.
bool is_to_hide(Hide hide, std::string_view text, std::string_view part) {
  if (hide == Hide::kNever || hide == Hide::kAlways) {
    return hide == Hide::kAlways;
  }
  const std::string_view before(text.begin(), part.begin());
  const std::string_view after(part.end(), text.end());
  const bool splits_a_word =
      (!before.empty() && is_alnum(before.back())) || (!after.empty() && is_alnum(after.front()));
  if (leads_to_a_command(before) || after.starts_with('(')) {
    return false;
  }
  // Database clients take a password straight after -p.
  return hide == Hide::kUnlessRun || before.ends_with(" -p") ||
         (!splits_a_word && std::string_view("'\"=:").contains(before.back()));
}

/// A password is hidden, and so is a random path or query. The host is not.
void add_parts_of_url(std::string_view url, std::vector<std::string_view>& parts) {
  url.remove_prefix(url.find("://") + 3);
  const std::string_view authority = url.substr(0, url.find_first_of("/?"));
  if (const std::size_t at = authority.rfind('@'); at != authority.npos) {
    const std::string_view user = authority.substr(0, at);
    parts.push_back(user.substr(user.find(':') + 1));
  }
  for (std::string_view rest = url.substr(authority.size()); !rest.empty();) {
    const std::string_view step = rest.substr(0, rest.find_first_of("/?="));
    if (looks_random(step)) {
      parts.push_back(step);
    }
    rest.remove_prefix(std::min(step.size() + 1, rest.size()));
  }
}

/// Whether the value fills a string that is not run, and could not act from inside it.
bool is_quoted_password(std::string_view text, std::string_view value) {
  const std::string_view before(text.begin(), value.begin());
  const std::string_view after(value.end(), text.end());
  const bool is_quoted = (before.ends_with('\'') && after.starts_with('\'')) ||
                         (before.ends_with('"') && after.starts_with('"'));
  const bool expands = value.contains('`') || value.contains("${") || value.contains("$IFS") ||
                       (value.contains('(') && value.find_first_of("${") != value.npos);
  const bool is_location = value.contains("://") ||
                           (value.contains('/') && std::string_view("/.~").contains(value.front()));
  const bool is_command_line =
      value.contains(' ') && (value.find_first_of("/;|&<>$") != value.npos || value.contains(" -"));
  return is_quoted && value.find_first_of("'\"\t\n") == value.npos && !expands && !is_location &&
         !is_command_line && !leads_to_a_command(before);
}

void add_parts(std::string_view text, std::string_view value, bool is_named_secret,
               std::vector<std::string_view>& parts) {
  const bool has_blanks = value.find_first_of(" \t\n") != value.npos;
  if (is_named_secret && is_quoted_password(text, value)) {
    parts.push_back(value);
    return;
  }
  while (!value.empty()) {
    const std::string_view word = value.substr(0, value.find_first_of(kWordBreaks));
    value.remove_prefix(std::min(word.size() + 1, value.size()));
    if (word.contains("://")) {
      add_parts_of_url(word, parts);
    } else if (!word.empty() &&
               is_to_hide(judge_word(word, is_named_secret && !has_blanks), text, word)) {
      parts.push_back(word);
    }
  }
}

/// The parts of `text` to hide, for the occurrences of one variable that start before `limit`.
///
/// The caller chooses both, and may want a command kept off the record. So what gives a command its
/// meaning stays: operators, paths, options, hosts, short values, and the name of what is run.
std::vector<std::string_view> find_credential(std::string_view text, std::size_t limit,
                                              std::string_view name, std::string_view value) {
  std::vector<std::string_view> parts;
  value = base::trim(value).substr(0, kMaxComparedBytes);
  if (value.size() < kMinCredentialBytes) {
    return parts;
  }
  const std::string_view searched = text.substr(0, limit + value.size() - 1);
  for (std::size_t at = 0; (at = searched.find(value, at)) != searched.npos; at += value.size()) {
    add_parts(text, text.substr(at, value.size()), names_a_secret(name), parts);
  }
  return parts;
}

using Env = std::map<std::string, std::string>;

constexpr std::string_view kHidden = "[hidden]";
constexpr std::string_view kKeyStart = "mf-";

constexpr std::size_t kStartBytes = 256;

/// This much of a key is hidden even without the rest, which the cut may have taken.
constexpr std::size_t kTellingBytes = 8;

/// Where the first key at or after `from` starts and ends. Both are text.size() if there is none.
std::pair<std::size_t, std::size_t> find_key(std::string_view text, std::size_t from) {
  for (std::size_t at = from; (at = text.find(kKeyStart, at)) != text.npos; ++at) {
    const std::size_t digits = at + kKeyStart.size();
    const std::size_t end =
        std::min(text.find_first_not_of("0123456789abcdef", digits), text.size());
    if (end - digits >= kTellingBytes) {
      return {at, end};
    }
  }
  return {text.size(), text.size()};
}

std::string safe_start(std::string_view text, const Env& env) {
  // Keys are looked for a little past the cut, so that one which spans it is known.
  std::array<bool, kStartBytes + kKeyStart.size() + kTellingBytes> hidden{};
  for (const auto& [name, value] : env) {
    for (const std::string_view part : find_credential(text, kStartBytes, name, value)) {
      const auto place = [&](const char* byte) {
        return hidden.begin() + std::min<std::size_t>(byte - text.data(), hidden.size());
      };
      std::fill(place(part.data()), place(part.data() + part.size()), true);
    }
  }
  text = text.substr(0, hidden.size());
  for (std::size_t at = 0; at < text.size();) {
    const auto [start, end] = find_key(text, at);
    std::fill(hidden.begin() + start, hidden.begin() + end, true);
    at = end;
  }

  std::size_t cut = std::min(text.size(), kStartBytes);
  while (cut < text.size() && cut > kStartBytes - 3 && (text[cut] & 0xc0) == 0x80) {
    --cut;
  }
  std::string shown;
  for (std::size_t at = 0; at < cut; ++at) {
    if (!hidden[at]) {
      shown += text[at];
    } else if (at == 0 || !hidden[at - 1]) {
      shown += kHidden;
    }
  }
  return shown;
}

}  // namespace

base::Json describe_code(std::string_view code, const Env& env) {
  return {{"bytes", code.size()}, {"sha256", sha256(code)}, {"start", safe_start(code, env)}};
}

std::string without_keys(std::string_view text) {
  std::string shown;
  for (std::size_t at = 0; at < text.size();) {
    const auto [start, end] = find_key(text, at);
    shown.append(text.substr(at, start - at)).append(start == end ? "" : kHidden);
    at = end;
  }
  return shown;
}

}  // namespace mayfly::agent
