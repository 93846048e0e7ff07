#include "image/fetch.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <thread>

#include "base/file.h"
#include "base/text.h"
#include "image/docker_login.h"
#include "image/path.h"
#include "image/program.h"

namespace mayfly::image {
namespace {

constexpr std::string_view kRegistryTransport = "docker://";
constexpr std::array<std::string_view, 7> kTransports = {
    kRegistryTransport,   "oci:", "oci-archive:", "docker-archive:", "dir:", "docker-daemon:",
    "containers-storage:"};

constexpr int kFetchTries = 5;

/// skopeo's own --retry-times does not cover a body that is cut short, so its words have to do.
constexpr auto kPassingFaults = std::to_array<std::string_view>(
    {"EOF", "connection reset", "broken pipe", "i/o timeout", "handshake timeout", "timed out",
     "stream error", "GOAWAY", "Internal Server Error", "Bad Gateway", "Service Unavailable",
     "Gateway Timeout"});

std::string registry_of(std::string_view name) {
  // Without a slash, "localhost:5000" is an image and a tag in the default registry.
  const std::string_view host = name.contains('/') ? name.substr(0, name.find('/')) : "";
  const bool is_host = host == "localhost" || host.find_first_of(".:") != host.npos;
  return is_host && host != "index.docker.io" ? std::string(host) : "docker.io";
}

/// Beside a digest, a tag is only a reminder. Docker ignores it, and skopeo refuses it.
std::string without_tag_beside_digest(std::string name) {
  const std::size_t at = name.rfind('@');
  const std::size_t mark = name.find_last_of(":/", at);
  if (at != name.npos && mark != name.npos && name[mark] == ':') {
    name.erase(mark, at - mark);
  }
  return name;
}

bool is_loopback(std::string host) {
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

/// Has skopeo find the login in a copy of Docker's settings, which stays in memory.
base::Fd lend_login(const Source& source, const std::string& scratch, base::Command& skopeo) {
  const auto settings = with_helpers_login(docker_config_file(), source.registry);
  if (!settings) {
    return {};
  }
  base::Fd file = base::make_memory_file("login");
  base::write_all(file.get(), *settings, "the login");
  std::filesystem::create_symlink(fmt::format("/proc/self/fd/{}", skopeo.descriptors.size()),
                                  scratch + "/config.json");
  skopeo.descriptors.push_back(file.get());
  skopeo.env = {"DOCKER_CONFIG=" + scratch};
  for (char* const* each = environ; *each != nullptr; ++each) {
    if (!std::string_view(*each).starts_with("DOCKER_CONFIG=")) {
      skopeo.env->emplace_back(*each);
    }
  }
  return file;
}

}  // namespace

Source source_of(std::string_view reference) {
  if (reference.empty() || reference.starts_with('-')) {
    base::fail(base::ErrorKind::kInvalid, "{} is not the name of an image", in_quotes(reference));
  }
  const bool has_transport = std::ranges::any_of(
      kTransports, [&](std::string_view transport) { return reference.starts_with(transport); });
  if (reference.starts_with(kRegistryTransport)) {
    reference.remove_prefix(kRegistryTransport.size());
  } else if (has_transport) {
    return {.name = std::string(reference)};
  }
  const std::string name = without_tag_beside_digest(std::string(reference));
  const std::string registry = registry_of(name);
  return {fmt::format("{}{}", kRegistryTransport, name), registry, is_loopback(registry)};
}

std::string fetch(const Source& source, const std::string& scratch, Budget& budget,
                  const std::function<void(const std::string&)>& report) {
  std::string folder = scratch + "/blobs";
  std::vector<std::string> argv = {"skopeo",  "--tmpdir=" + scratch, "copy",
                                   "--quiet", "--override-os=linux", "--override-arch=amd64"};
  if (source.on_loopback) {
    argv.emplace_back("--src-tls-verify=false");
  }
  argv.insert(argv.end(), {"--", source.name, "dir:" + folder});

  base::Command skopeo{.argv = std::move(argv)};
  base::Fd login;
  try {
    login = source.registry.empty() ? base::Fd() : lend_login(source, scratch, skopeo);
  } catch (const base::Error& error) {
    // A public image needs none.
    report(fmt::format("Going on without Docker's login: {}", error.what()));
  }

  std::uint64_t paid = 0;
  const auto pay = [&] {
    const std::uint64_t fetched = std::max(paid, bytes_under(scratch));
    budget.fetched_bytes.spend(fetched - paid);
    paid = fetched;
  };
  for (int tries = 1; const auto complaint = complaint_of(skopeo, pay); ++tries) {
    const std::string cause = cause_in(*complaint);
    const std::string shown = base::printable(base::trim(cause), 1000);
    const bool may_pass = std::ranges::any_of(
        kPassingFaults, [&](std::string_view fault) { return cause.contains(fault); });
    if (source.registry.empty() || !may_pass || tries == kFetchTries) {
      base::fail(base::ErrorKind::kInvalid, "cannot fetch {}: {}", in_quotes(source.name), shown);
    }
    report("Trying again after: " + shown);
    std::this_thread::sleep_for(std::chrono::seconds(1 << (tries - 1)));
  }
  return folder;
}

}  // namespace mayfly::image
