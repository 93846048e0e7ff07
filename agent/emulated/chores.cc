#include "agent/emulated/chores.h"

#include "agent/storage/keep.h"
#include "agent/templates/catalog.h"
#include "base/error.h"

namespace mayfly::agent::emulated {
namespace {

enum class Type : std::uint8_t { kBuild, kKeep, kProgress, kDone, kFailed };

std::string name_of(const Recipe& recipe) { return recipe.folder + " " + recipe.variant; }

Task<> send(Stream& stream, Type type, std::string text) {
  std::string frame;
  protocol::append_frame(frame, {std::to_underlying(type), text});
  co_await stream.write(frame);
}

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

Task<std::string> ask(Stream& stream, Type type, std::string request, Progress progress) {
  co_await send(stream, type, std::move(request));
  while (true) {
    const auto frame = co_await stream.read_frame();
    if (!frame) {
      base::fail(base::ErrorKind::kSystem, "the agent is stopping");
    }
    std::string text(frame->payload);
    if (frame->type == std::to_underlying(Type::kDone)) {
      co_return text;
    }
    if (frame->type == std::to_underlying(Type::kFailed)) {
      throw base::Error(base::ErrorKind::kSystem, text);
    }
    co_await progress(text);
  }
}

}  // namespace

Task<> serve_chore(base::Fd socket, Path state_folder) {
  Stream stream(std::move(socket));
  const auto request = co_await stream.read_frame();
  if (!request) {
    co_return;
  }
  const Progress progress = [&](std::string line) {
    return send(stream, Type::kProgress, std::move(line));
  };
  Type type = Type::kDone;
  std::string answer;
  try {
    if (request->type == std::to_underlying(Type::kKeep)) {
      co_await keep_as_asked(std::string(request->payload), state_folder);
    } else {
      const Path output = co_await build(recipe_named(request->payload), progress);
      answer = output.filename();
    }
  } catch (const std::exception& error) {
    type = Type::kFailed;
    answer = error.what();
  }
  co_await send(stream, type, answer);
}

Task<Path> request_build(Stream stream, Recipe recipe, Progress progress) {
  const std::string output = co_await ask(stream, Type::kBuild, name_of(recipe), progress);
  co_return cache_folder() / output;
}

Task<> request_keep(Stream stream, Path cached, Path kept) {
  const Path request = kept.filename() / cached.lexically_relative(cache_folder());
  co_await ask(stream, Type::kKeep, request, Progress());
}

}  // namespace mayfly::agent::emulated
