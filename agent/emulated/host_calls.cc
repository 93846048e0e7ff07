#include "agent/emulated/host_calls.h"

#include "agent/async/failure.h"
#include "agent/emulated/machine.h"
#include "agent/emulated/network_calls.h"
#include "agent/fleet/aws_credentials.h"
#include "agent/store/files.h"
#include "agent/store/keep.h"
#include "agent/templates/catalog.h"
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
Task<> keep_as_asked(std::string request, const Path& state_folder) {
  const std::size_t slash = request.find('/');
  const Path cache = canonical(cache_folder()) / "";
  std::error_code missing;
  const Path cached = canonical(cache / request.substr(slash + 1), missing);
  if (request.starts_with('.') || !cached.string().starts_with(cache.string())) {
    base::fail(base::ErrorKind::kNotFound, "the template's files are no longer in the cache");
  }
  co_await keep_file(cached, state_folder / kKeptFolder / request.substr(0, slash));
}

Task<> answer_credentials(Stream& asker, const Dialer& dialer, bool is_in_fleet) {
  if (!is_in_fleet) {
    base::fail(base::ErrorKind::kInvalid, "this agent is in no fleet");
  }
  const CredentialReader read = fleet::aws_credentials_here(dialer);
  const S3Credentials credentials = co_await read();
  co_await send_frame(asker, HostCall::kDone, fleet::credentials_text(credentials));
}

Task<S3Credentials> request_credentials(Tunnel& tunnel) {
  Stream stream = tunnel.dial();
  const std::string text = co_await ask(stream, HostCall::kCredentials, "", Progress());
  co_return fleet::parse_credentials(text, "the real machine");
}

/// The request is a size, a space, and the file's path inside.
Task<std::string> checksum_as_asked(std::string request, const Path& state_folder) {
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

}  // namespace

Task<> serve_host_call(Stream stream, Path state_folder, const Dialer& dialer, Tunnel& tunnel,
                       bool is_in_fleet) {
  const auto request = co_await stream.read_frame();
  if (!request) {
    co_return;
  }
  const auto type = static_cast<HostCall>(request->type);
  const std::string text(request->payload);
  if (type == HostCall::kNoteActivity) {
    note_activity();
    co_return;
  }
  if (type == HostCall::kCredentials) {
    const Failure failure = co_await failure_of(answer_credentials(stream, dialer, is_in_fleet));
    if (failure) {
      co_await send_failure(stream, *failure);
    }
    co_return;
  }
  if (type != HostCall::kBuild && type != HostCall::kKeep && type != HostCall::kChecksum) {
    co_await serve_network_call(stream, type, text, dialer, tunnel);
    co_return;
  }
  const Progress progress = [&](std::string line) {
    return send_frame(stream, HostCall::kProgress, std::move(line));
  };
  Path output;
  std::optional<base::Error> failure;
  try {
    if (type == HostCall::kKeep) {
      co_await keep_as_asked(text, state_folder);
    } else if (type == HostCall::kChecksum) {
      output = co_await checksum_as_asked(text, state_folder);
    } else {
      output = co_await build(recipe_named(text), progress);
    }
  } catch (const std::exception& error) {
    failure.emplace(base::ErrorKind::kSystem, error.what());
  }
  if (failure) {
    co_await send_failure(stream, *failure);
  } else {
    co_await send_frame(stream, HostCall::kDone, output.filename());
  }
}

Task<Path> request_build(Stream stream, Recipe recipe, Progress progress) {
  const std::string output = co_await ask(stream, HostCall::kBuild, name_of(recipe), progress);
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

Task<> request_keep(Stream stream, Path cached, Path kept) {
  const Path request = kept.filename() / cached.lexically_relative(cache_folder());
  co_await ask(stream, HostCall::kKeep, request, Progress());
}

Task<std::uint64_t> request_checksum(Tunnel& tunnel, Path file, std::uint64_t size) {
  if (file.parent_path() == Path(kDiskFolder) / kLayersFolder) {
    co_return co_await compute_checksum(file, size);
  }
  Stream stream = tunnel.dial();
  const std::string request = fmt::format("{} {}", size, file.string());
  const std::string sum = co_await ask(stream, HostCall::kChecksum, request, Progress());
  co_return std::stoull(sum);
}

std::optional<FleetConfig> renewing_through(Tunnel& tunnel, std::optional<FleetConfig> fleet) {
  if (fleet) {
    fleet->read_credentials = std::bind_front(request_credentials, std::ref(tunnel));
  }
  return fleet;
}

}  // namespace mayfly::agent::emulated
