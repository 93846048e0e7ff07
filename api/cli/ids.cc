#include "api/cli/ids.h"

#include "api/cli/client.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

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
    if (!tenant || error.kind() != base::ErrorKind::kForbidden) {
      throw;
    }
  }
  return found;
}

}  // namespace

bool Collection::is_id(std::string_view text) const {
  return text.starts_with(prefix) && text.size() == prefix.size() + kDigits &&
         text.find_first_not_of("0123456789abcdef", prefix.size()) == text.npos;
}

std::string Collection::path_of(std::string_view id) const {
  return fmt::format("{}/{}", path, url_encoded(id));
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
    base::fail(base::ErrorKind::kNotFound, "there is no {} \"{}\". See {}", nouns,
               base::printable(text), lists);
  }
  if (found.size() > 1) {
    base::fail(base::ErrorKind::kInvalid, "\"{}\" fits {} ids, such as {} and {}. Give more of it",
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
