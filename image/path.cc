#include "image/path.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "image/budget.h"

namespace mayfly::image {

std::vector<std::string_view> split_path(std::string_view path) {
  std::vector<std::string_view> names;
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(name.size() + 1, path.size()));
    if (!name.empty() && name != ".") {
      names.push_back(name);
    }
  }
  return names;
}

std::vector<std::string_view> names_from_root(std::string_view path) {
  if (path.size() > kMaxPathBytes) {
    base::fail(base::ErrorKind::kTooLarge, "{} is longer than the limit of {} bytes",
               in_quotes(path), kMaxPathBytes);
  }
  std::vector<std::string_view> names;
  for (const std::string_view name : split_path(path)) {
    if (name != "..") {
      names.push_back(name);
    } else if (!names.empty()) {
      names.pop_back();
    } else {
      base::fail(base::ErrorKind::kInvalid, "{} leads outside the image's root", in_quotes(path));
    }
  }
  return names;
}

std::string in_quotes(std::string_view text) {
  std::string line = "\"";
  for (const char each : base::printable(text)) {
    line += each == '\n' ? std::string("\\x0a") : std::string(1, each);
  }
  return line + '"';
}

}  // namespace mayfly::image
