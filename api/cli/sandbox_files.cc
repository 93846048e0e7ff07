#include "api/cli/sandbox_files.h"

#include <unistd.h>

#include <array>
#include <thread>

#include <nlohmann/json.hpp>

#include "api/cli/arguments.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "protocol/frame.h"

namespace mayfly::api::cli {
namespace {

using base::ErrorKind;

constexpr std::size_t kPathsInBatch = 200;
constexpr int kMaxRetries = 3;

/// A folder of small files can use up the tenant's requests for the second.
template <typename Request>
auto retry_over_limit(Request request, bool repeatable = true) {
  for (int retries = 0;; ++retries) {
    try {
      return request();
    } catch (const base::Error& error) {
      if (error.kind() != ErrorKind::kOverLimit || !repeatable || retries == kMaxRetries) {
        throw;
      }
    }
    std::this_thread::sleep_for(std::chrono::seconds(1));
  }
}

GuestEntry read_entry(const base::Json& json) {
  const auto mode = std::strtoul(json.at("mode").get_ref<const std::string&>().c_str(), nullptr, 8);
  return {.name = json.at("name"),
          .is_folder = json.at("is_dir"),
          .is_link = json.at("is_link"),
          .mode = static_cast<mode_t>(mode & 0777),
          .size = json.at("size"),
          .modified = json.at("mtime").get<std::uint64_t>() * std::nano::den +
                      json.at("mtime_nanoseconds").get<std::uint64_t>(),
          .target = json.value("target", "")};
}

/// A word for bash in plain ASCII, because JSON cannot carry a name that is not UTF-8.
std::string escaped(std::string_view word) {
  std::string text = "$'";
  for (const unsigned char byte : word) {
    const bool plain = byte >= ' ' && byte < 0x7f && byte != '\'' && byte != '\\';
    text += plain ? std::string(1, static_cast<char>(byte)) : fmt::format("\\x{:02x}", byte);
  }
  return text + "' ";
}

}  // namespace

SandboxFiles::SandboxFiles(Client client, std::string_view sandbox)
    : client_(std::move(client)), sandbox_(find_sandbox(client_, sandbox)) {}

GuestEntry SandboxFiles::stat(const std::string& path) {
  return read_entry(
      retry_over_limit([&] { return client_.ask("GET", route("fs/stat", path)); }).json());
}

std::optional<GuestEntry> SandboxFiles::find(const std::string& path) {
  try {
    return stat(path);
  } catch (const base::Error& error) {
    if (error.kind() != ErrorKind::kFileNotFound) {
      throw;
    }
    return std::nullopt;
  }
}

std::vector<GuestEntry> SandboxFiles::list(const std::string& path, bool recursive) {
  const std::string target = route("fs/dir", path) + (recursive ? "&recursive=1" : "");
  // A large folder has more values than base::Value takes.
  const auto reply = base::Json::parse(request("GET", target));
  std::vector<GuestEntry> entries;
  std::ranges::transform(reply.at("entries"), std::back_inserter(entries), read_entry);
  return entries;
}

void SandboxFiles::read(const std::string& path,
                        const std::function<void(std::string_view)>& take) {
  std::string piece = retry_over_limit([&] {
    client_.start_request("GET", route("fs", path));
    return client_.receive_piece();
  });
  for (; !piece.empty(); piece = client_.receive_piece()) {
    take(piece);
  }
}

void SandboxFiles::write(const std::string& path, const WriteOptions& options, int fd,
                         std::string_view what) {
  std::string target = route("fs", path) + (options.as_root ? "&as_root=1" : "");
  if (options.mode) {
    add_parameter(target, "mode", fmt::format("{:03o}", *options.mode));
  }
  if (options.modified) {
    add_parameter(target, "mtime_ns", std::to_string(*options.modified));
  }
  const off_t start = ::lseek(fd, 0, SEEK_CUR);
  const auto put = [&] {
    ::lseek(fd, start, SEEK_SET);
    client_.start_stream("PUT", target, "application/octet-stream");
    std::array<char, protocol::kChunkSize> buffer;
    std::string_view bytes;
    while (!(bytes = base::read_some(fd, buffer, what)).empty() && client_.send_piece(bytes)) {
    }
    if (bytes.empty()) {
      client_.send_end();
    }
    client_.receive_all();
  };
  retry_over_limit(put, start >= 0);
}

void SandboxFiles::make_folder(const std::string& path, bool as_root) {
  request("PUT", fmt::format("{}&folder=1&as_root={}", route("fs", path), as_root));
}

void SandboxFiles::make_link(const std::string& path, const std::string& text, bool as_root) {
  request("PUT",
          fmt::format("{}&link={}&as_root={}", route("fs", path), url_encoded(text), as_root));
}

void SandboxFiles::remove(const std::string& path, bool as_root) {
  request("DELETE", fmt::format("{}&as_root={}", route("fs", path), as_root));
}

std::string SandboxFiles::request(std::string_view method, const std::string& target) {
  return retry_over_limit([&] { return client_.request(method, target); });
}

void SandboxFiles::apply(const std::vector<std::string>& command,
                         const std::vector<std::string>& paths) {
  for (std::size_t first = 0; first < paths.size(); first += kPathsInBatch) {
    std::string line;
    for (const std::string& word : command) {
      line += escaped(word);
    }
    for (std::size_t at = first; at < std::min(first + kPathsInBatch, paths.size()); ++at) {
      line += escaped(paths[at]);
    }
    const std::string body = base::to_json_text({{"cmd", line}});
    const auto reply =
        retry_over_limit([&] { return client_.ask("POST", sandbox_ + "/exec", body); });
    if (reply["exit_code"].integer<unsigned>() != 0) {
      base::fail(ErrorKind::kSystem, "{} failed in the sandbox: {}", command.front(),
                 base::printable(base::trim(reply["stderr"].string()), 1000));
    }
  }
}

std::string SandboxFiles::route(std::string_view name, const std::string& path) const {
  return fmt::format("{}/{}?path={}", sandbox_, name, url_encoded(path));
}

}  // namespace mayfly::api::cli
