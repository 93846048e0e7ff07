#include "image/fetch.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/text.h"
#include "image/path.h"
#include "image/program.h"

namespace mayfly::image {
namespace {

constexpr std::string_view kRegistryTransport = "docker://";
constexpr std::array<std::string_view, 7> kTransports = {
    kRegistryTransport,   "oci:", "oci-archive:", "docker-archive:", "dir:", "docker-daemon:",
    "containers-storage:"};

bool is_in_loopback_registry(std::string_view name) {
  // Without a slash, "localhost:5000" is an image and a tag in the default registry.
  if (!name.contains('/')) {
    return false;
  }
  std::string host(name.substr(0, name.find('/')));
  if (const auto colon = host.find_last_not_of("0123456789");
      colon != std::string::npos && host[colon] == ':') {
    host.resize(colon);
  }
  in_addr address{};
  return host == "localhost" || host == "[::1]" ||
         (::inet_pton(AF_INET, host.c_str(), &address) == 1 &&
          ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

/// skopeo's lines read: time="..." level=fatal msg="the \"cause\"".
std::string cause_in(std::string_view line) {
  constexpr std::string_view kField = " msg=\"";
  const std::size_t start = line.find(kField);
  if (start == std::string_view::npos) {
    return std::string(line);
  }
  std::string cause;
  for (std::size_t i = start + kField.size(); i < line.size() && line[i] != '"'; ++i) {
    const bool escaped = line[i] == '\\' && i + 1 < line.size();
    i += escaped ? 1 : 0;
    cause += escaped && line[i] == 'n' ? ' ' : line[i];
  }
  return cause;
}

/// Files come and go while this counts, so it may count too few.
std::uint64_t bytes_under(const std::string& folder) {
  std::uint64_t total = 0;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator each(folder, error), end; each != end;
       each.increment(error)) {
    const std::uint64_t size = each->file_size(error);
    total += error ? 0 : size;
  }
  return total;
}

}  // namespace

Source source_of(std::string_view reference) {
  if (reference.empty() || reference.starts_with('-')) {
    base::fail(base::ErrorKind::kInvalid, "{} is not the name of an image", in_quotes(reference));
  }
  const bool has_transport = std::ranges::any_of(
      kTransports, [&](std::string_view transport) { return reference.starts_with(transport); });
  const std::string name = fmt::format("{}{}", has_transport ? "" : kRegistryTransport, reference);
  return {.name = name,
          .on_loopback = name.starts_with(kRegistryTransport) &&
                         is_in_loopback_registry(name.substr(kRegistryTransport.size()))};
}

std::string fetch(const Source& source, const std::string& scratch, Budget& budget) {
  std::string folder = scratch + "/blobs";
  std::vector<std::string> argv = {"skopeo",  "--tmpdir=" + scratch, "copy",
                                   "--quiet", "--override-os=linux", "--override-arch=amd64"};
  if (source.on_loopback) {
    argv.emplace_back("--src-tls-verify=false");
  }
  argv.insert(argv.end(), {"--", source.name, "dir:" + folder});

  std::uint64_t paid = 0;
  const auto complaint = complaint_of(argv, [&] {
    const std::uint64_t fetched = std::max(paid, bytes_under(scratch));
    budget.fetched_bytes.spend(fetched - paid);
    paid = fetched;
  });
  if (complaint) {
    base::fail(base::ErrorKind::kInvalid, "cannot fetch {}: {}", in_quotes(source.name),
               base::printable(base::trim(cause_in(*complaint)), 1000));
  }
  return folder;
}

}  // namespace mayfly::image
