#include "api/cli/arguments.h"

#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

using base::ErrorKind;

constexpr std::size_t kDigits = 32;

/// The ids that `wanted` abbreviates, in the caller's tenant or in `tenant`.
std::vector<std::string> matching_ids(Client& client, std::string_view wanted,
                                      std::initializer_list<Collection> among,
                                      const std::optional<std::string>& tenant) {
  std::vector<std::string> found;
  try {
    for (const Collection& collection : among) {
      for (const base::Value& each :
           client.ask("GET", for_tenant(collection.path, tenant)).items()) {
        if (abbreviates(wanted, each["id"].string())) {
          found.push_back(each["id"].string());
        }
      }
    }
  } catch (const base::Error& error) {
    // Only the admin key may list other tenants.
    if (!tenant || error.kind() != ErrorKind::kForbidden) {
      throw;
    }
  }
  return found;
}

}  // namespace

std::map<std::string, std::string> read_pairs(const std::vector<std::string>& entries,
                                              std::string_view flag) {
  std::map<std::string, std::string> pairs;
  for (const std::string& entry : entries) {
    const std::size_t equals = entry.find('=');
    if (equals == std::string::npos) {
      base::fail(ErrorKind::kInvalid, "{} takes NAME=VALUE, not \"{}\"", flag,
                 base::printable(entry));
    }
    pairs[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  return pairs;
}

std::map<std::string, std::string> read_variables(std::vector<std::string> entries) {
  for (std::string& entry : entries) {
    if (!entry.contains('=')) {
      const char* value = std::getenv(entry.c_str());
      if (value == nullptr) {
        base::fail(ErrorKind::kInvalid,
                   "--env needs the variable {0}, which is unset. Export it, or give {0}=VALUE",
                   base::printable(entry));
      }
      entry += fmt::format("={}", value);
    }
    // JSON would silently replace the invalid bytes.
    if (!agent::is_utf8(entry)) {
      base::fail(ErrorKind::kInvalid, "the variable {} is not UTF-8",
                 base::printable(entry.substr(0, entry.find('='))));
    }
  }
  return read_pairs(entries, "--env");
}

std::uint64_t read_seconds(std::string_view text, std::string_view flag) {
  static const std::map<std::string_view, std::uint64_t> kUnits = {
      {"", 1}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
  const std::string folded = base::fold(text);
  std::string_view rest = folded;
  std::uint64_t seconds = 0;
  do {
    std::uint32_t count = 0;
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), count);
    rest = base::trim({end, rest.end()});
    const auto unit = kUnits.find(rest.substr(0, 1));
    if (error != std::errc() || unit == kUnits.end()) {
      base::fail(ErrorKind::kInvalid, "{} takes a time such as 90, 10m, 1h30m or 7d, not \"{}\"",
                 flag, base::printable(text));
    }
    seconds += count * unit->second;
    rest = base::trim(rest.substr(unit->first.size()));
  } while (!rest.empty());
  return seconds;
}

std::uint64_t read_mebibytes(std::string_view text, std::string_view flag) {
  static const std::map<std::string_view, double> kUnits = {
      {"", 1}, {"m", 1}, {"mb", 1}, {"mib", 1}, {"g", 1 << 10}, {"gb", 1 << 10}, {"gib", 1 << 10}};
  const std::string size = base::fold(text);
  double count = 0;
  const char* end = std::from_chars(size.data(), size.data() + size.size(), count).ptr;
  const auto unit = kUnits.find(base::trim(end));
  if (unit == kUnits.end() || !(count > 0 && count * unit->second <= UINT32_MAX)) {
    base::fail(ErrorKind::kInvalid, "{} takes a size such as 512M or 2G, not \"{}\"", flag,
               base::printable(text));
  }
  return static_cast<std::uint64_t>(std::ceil(count * unit->second));
}

double checked_timeout(double seconds) {
  if (!std::isfinite(seconds)) {
    base::fail(ErrorKind::kInvalid, "--timeout must be a number of seconds");
  }
  return seconds;
}

CopyPath read_copy_path(std::string_view text) {
  if (text.empty()) {
    base::fail(ErrorKind::kInvalid, "a path must not be empty");
  }
  const std::size_t colon = text.find(':');
  if (colon == text.npos || text.find('/') < colon) {
    return {.path = std::string(text)};
  }
  const std::string_view path = text.substr(colon + 1);
  return {std::string(text.substr(0, colon)), std::string(path.empty() ? "." : path)};
}

bool Collection::is_id(std::string_view text) const {
  return text.starts_with(prefix) && text.size() == prefix.size() + kDigits &&
         text.find_first_not_of("0123456789abcdef", prefix.size()) == text.npos;
}

std::string find_id(Client& client, std::string_view text,
                    std::initializer_list<Collection> among) {
  std::string wanted = base::fold(text);
  std::string nouns;
  std::string lists;
  for (const Collection& collection : among) {
    if (collection.is_id(wanted)) {
      return wanted;
    }
    nouns += fmt::format("{}{}", nouns.empty() ? "" : " or ", collection.noun);
    lists += fmt::format("{}{}", lists.empty() ? "" : " and ", collection.listed_by);
  }
  std::vector<std::string> found = matching_ids(client, wanted, among, std::nullopt);
  if (found.empty()) {
    found = matching_ids(client, wanted, among, "*");
  }
  if (found.empty()) {
    base::fail(ErrorKind::kNotFound, "there is no {} \"{}\". See {}", nouns, base::printable(text),
               lists);
  }
  if (found.size() > 1) {
    base::fail(ErrorKind::kInvalid, "\"{}\" fits {} ids, such as {} and {}. Give more of it",
               base::printable(text), found.size(), base::printable(found[0]),
               base::printable(found[1]));
  }
  return found.front();
}

std::string find_sandbox(Client& client, std::string_view text) {
  return kSandboxes.path_of(find_id(client, text, {kSandboxes}));
}

std::string for_tenant(std::string_view path, const std::optional<std::string>& tenant) {
  std::string target(path);
  if (tenant) {
    add_parameter(target, "tenant", *tenant);
  }
  return target;
}

}  // namespace mayfly::api::cli
