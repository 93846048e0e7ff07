#include "rootfs/guest/account.h"

#include <grp.h>
#include <pwd.h>

#include <charconv>
#include <cstdio>
#include <memory>
#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::rootfs {
namespace {

/// The usual calls would load the image's NSS modules, which a static program cannot.
template <typename Entry>
void for_each_entry(const std::string& path, Entry* (*next)(FILE*), const auto& visit) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  while (const Entry* entry = file ? next(file.get()) : nullptr) {
    visit(*entry);
  }
}

std::optional<id_t> as_number(std::string_view text) {
  id_t id = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), id);
  // To the kernel, the last one means "leave it as it is".
  const bool is_id = error == std::errc() && end == text.end() && id != static_cast<id_t>(-1);
  return is_id ? std::optional(id) : std::nullopt;
}

[[noreturn]] void fail_unknown(std::string_view kind, std::string_view name) {
  base::fail(base::ErrorKind::kInvalid, "the image runs as the {} \"{}\", which it does not have",
             kind, base::printable(name));
}

Account find_user(std::string_view name, const std::string& etc) {
  const std::optional<id_t> number = as_number(name);
  std::optional<Account> found;
  for_each_entry(etc + "/passwd", ::fgetpwent, [&](const passwd& entry) {
    if (!found && (number ? entry.pw_uid == *number : entry.pw_name == name)) {
      found = Account{entry.pw_uid, entry.pw_gid, {}, entry.pw_name, entry.pw_dir};
    }
  });
  if (found) {
    return *found;
  }
  if (name == "root" || number == 0) {
    return {};
  }
  if (!number) {
    fail_unknown("user", name);
  }
  return {.user = *number, .name = std::string(name), .home = "/"};
}

gid_t find_group(std::string_view name, const std::string& etc) {
  std::optional<id_t> found = as_number(name);
  for_each_entry(etc + "/group", ::fgetgrent, [&](const group& entry) {
    if (!found && entry.gr_name == name) {
      found = entry.gr_gid;
    }
  });
  if (!found && name != "root") {
    fail_unknown("group", name);
  }
  return found.value_or(0);
}

}  // namespace

Account find_account(std::string_view spec, const std::string& etc) {
  const std::string_view user = spec.substr(0, spec.find(':'));
  Account account = find_user(user.empty() ? "0" : user, etc);
  if (spec.size() > user.size() + 1) {
    account.group = find_group(spec.substr(user.size() + 1), etc);
    return account;
  }
  for_each_entry(etc + "/group", ::fgetgrent, [&](const group& entry) {
    for (char* const* member = entry.gr_mem; *member != nullptr; ++member) {
      if (*member == account.name) {
        account.other_groups.push_back(entry.gr_gid);
      }
    }
  });
  return account;
}

}  // namespace mayfly::rootfs
