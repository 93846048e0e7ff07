#include "agent/emulated/host_calls.h"

#include <array>
#include <bit>

#include "agent/async/failure.h"
#include "agent/emulated/machine.h"
#include "agent/fleet/aws_credentials.h"
#include "agent/store/file_jobs.h"
#include "agent/store/files.h"
#include "agent/templates/catalog.h"
#include "agent/templates/pruning.h"
#include "base/bytes.h"
#include "base/error.h"

namespace mayfly::agent::emulated {
namespace {

std::string name_of(const Recipe& recipe) { return recipe.folder + " " + recipe.variant; }

/// The emulated host chooses among our recipes, and never names a program to run out here.
Recipe recipe_named(std::string_view name) {
  std::vector<Recipe> recipes = {guest_kernel_recipe()};
  for (const Definition& definition : read_catalog()) {
    recipes.push_back(image_recipe(definition.name));
  }
  for (const Recipe& recipe : recipes) {
    if (name_of(recipe) == name) {
      return recipe;
    }
  }
  base::fail(base::ErrorKind::kNotFound, "there is no such recipe");
}

/// The request is a name in the templates' folder, a slash, and a path in the cache.
Task<> keep_requested_file(std::string request, const Path& state_folder) {
  const std::size_t slash = request.find('/');
  const Path cache = canonical(cache_folder()) / "";
  std::error_code missing;
  const Path cached = canonical(cache / request.substr(slash + 1), missing);
  if (request.starts_with('.') || !cached.string().starts_with(cache.string())) {
    base::fail(base::ErrorKind::kNotFound, "the template's files are no longer in the cache");
  }
  co_await link_or_copy(cached, state_folder / kKeptFolder / request.substr(0, slash));
}

/// The request is a size, a space, and the file's path inside.
Task<std::string> checksum_requested_file(std::string request, const Path& state_folder) {
  const Path inside = request.substr(request.find(' ') + 1);
  const bool is_kept = inside.parent_path() == Path(kDiskFolder) / kTemplatesFolder;
  const Path folder = canonical(is_kept ? state_folder / kKeptFolder : cache_folder()) / "";
  std::error_code missing;
  const Path file = canonical(is_kept ? folder / inside.filename() : inside, missing);
  if (!file.string().starts_with(folder.string()) || !is_regular_file(file)) {
    base::fail(base::ErrorKind::kNotFound, "the template's files are no longer there");
  }
  const std::uint64_t sum = co_await compute_checksum(file, std::stoull(request));
  co_return std::to_string(sum);
}

/// Answers kBuild, kKeep or kChecksum.
Task<> answer_file_call(Stream& caller, HostCall type, std::string request,
                        const Path& state_folder) {
  const Progress progress = std::bind_front(send_frame, std::ref(caller), HostCall::kProgress);
  Path output;
  try {
    if (type == HostCall::kKeep) {
      co_await keep_requested_file(request, state_folder);
    } else if (type == HostCall::kChecksum) {
      output = co_await checksum_requested_file(request, state_folder);
    } else {
      output = co_await build(recipe_named(request), progress);
    }
  } catch (const std::exception& error) {
    // The API's client is not at fault, whatever kind the error had.
    throw base::Error(base::ErrorKind::kSystem, error.what());
  }
  co_await send_frame(caller, HostCall::kDone, output.filename());
}

Task<> answer_credentials(Stream& caller, const Dialer& dialer, bool is_in_fleet) {
  if (!is_in_fleet) {
    base::fail(base::ErrorKind::kInvalid, "this agent is in no fleet");
  }
  const CredentialReader read = fleet::aws_credentials_here(dialer);
  const S3Credentials credentials = co_await read();
  co_await send_frame(caller, HostCall::kDone, fleet::credentials_text(credentials));
}

/// The request is the cache's limit. Both ends are the same program, so the answer is the struct.
Task<> answer_disk_measurement(Stream& caller, std::string request, const Path& state_folder) {
  const HostDisk disk = co_await measure_host_disk(state_folder, kKeptFolder, std::stoull(request));
  co_await send_frame(caller, HostCall::kDone, std::string(base::as_text(base::bytes_of(disk))));
}

}  // namespace

Task<> send_frame(Stream& stream, HostCall type, std::string text) {
  std::string frame;
  protocol::append_frame(frame, {std::to_underlying(type), text});
  co_await stream.write(frame);
}

Task<std::string> call_host(Stream& stream, HostCall type, std::string request, Progress progress) {
  co_await send_frame(stream, type, std::move(request));
  while (true) {
    const auto frame = co_await stream.read_frame();
    if (!frame) {
      base::fail(base::ErrorKind::kSystem, "the agent is stopping");
    }
    std::string text(frame->payload);
    if (frame->type == std::to_underlying(HostCall::kDone)) {
      co_return text;
    }
    if (frame->type == std::to_underlying(HostCall::kFailed)) {
      const std::size_t space = text.find(' ');
      throw base::Error(base::error_kind_named(text.substr(0, space)), text.substr(space + 1));
    }
    co_await progress(text);
  }
}

Task<> serve_host_call(Stream stream, Path state_folder, const Dialer& dialer, Tunnel& tunnel,
                       bool is_in_fleet) {
  const auto request = co_await stream.read_frame();
  if (!request) {
    co_return;
  }
  const auto type = static_cast<HostCall>(request->type);
  const std::string text(request->payload);
  Failure failure;
  if (type == HostCall::kNoteActivity) {
    note_activity();
  } else if (type == HostCall::kCredentials) {
    co_await attempt(answer_credentials(stream, dialer, is_in_fleet), failure);
  } else if (type == HostCall::kMeasureDisk) {
    co_await attempt(answer_disk_measurement(stream, text, state_folder), failure);
  } else if (type == HostCall::kBuild || type == HostCall::kKeep || type == HostCall::kChecksum) {
    co_await attempt(answer_file_call(stream, type, text, state_folder), failure);
  } else {
    co_await attempt(answer_network_call(stream, type, text, dialer, tunnel), failure);
  }
  if (failure) {
    const std::string reply = fmt::format("{} {}", base::name_of(failure->kind()), failure->what());
    co_await send_frame(stream, HostCall::kFailed, reply);
  }
}

Task<Path> request_build(Tunnel& tunnel, Recipe recipe, Progress progress) {
  Stream stream = tunnel.dial();
  const std::string output =
      co_await call_host(stream, HostCall::kBuild, name_of(recipe), progress);
  co_return cache_folder() / output;
}

Task<> pass_activity_on(Tunnel& tunnel) {
  while (true) {
    co_await until_activity();
    try {
      Stream stream = tunnel.dial();
      co_await send_frame(stream, HostCall::kNoteActivity, "");
    } catch (const base::Error&) {
      // The tunnel is full of a busy guest's connections. The next measurement tries again.
    }
  }
}

Task<> request_keep(Tunnel& tunnel, Path cached, Path kept) {
  Stream stream = tunnel.dial();
  const Path request = kept.filename() / cached.lexically_relative(cache_folder());
  co_await call_host(stream, HostCall::kKeep, request);
}

Task<std::uint64_t> request_checksum(Tunnel& tunnel, Path file, std::uint64_t size) {
  if (file.parent_path() == Path(kDiskFolder) / kLayersFolder) {
    co_return co_await compute_checksum(file, size);
  }
  Stream stream = tunnel.dial();
  const std::string request = fmt::format("{} {}", size, file.string());
  const std::string sum = co_await call_host(stream, HostCall::kChecksum, request);
  co_return std::stoull(sum);
}

Task<HostDisk> request_disk_measurement(Tunnel& tunnel, std::uint64_t cache_limit_bytes) {
  Stream stream = tunnel.dial();
  const std::string answer =
      co_await call_host(stream, HostCall::kMeasureDisk, std::to_string(cache_limit_bytes));
  std::array<char, sizeof(HostDisk)> bytes{};
  answer.copy(bytes.data(), bytes.size());
  co_return std::bit_cast<HostDisk>(bytes);
}

Task<S3Credentials> request_credentials(Tunnel& tunnel) {
  Stream stream = tunnel.dial();
  const std::string text = co_await call_host(stream, HostCall::kCredentials, "");
  co_return fleet::parse_credentials(text, "the real machine");
}

}  // namespace mayfly::agent::emulated
