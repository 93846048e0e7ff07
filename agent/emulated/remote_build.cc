#include "agent/emulated/remote_build.h"

#include "agent/templates/catalog.h"
#include "base/error.h"

namespace mayfly::agent::emulated {
namespace {

enum class Type : std::uint8_t { kRequest, kProgress, kBuilt, kFailed };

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

}  // namespace

Task<> serve_build(base::Fd socket) {
  Stream stream(std::move(socket));
  const auto request = co_await stream.read_frame();
  if (!request) {
    co_return;
  }
  const Progress progress = [&](std::string line) {
    return send(stream, Type::kProgress, std::move(line));
  };
  Type type = Type::kBuilt;
  std::string answer;
  try {
    const Path output = co_await build(recipe_named(request->payload), progress);
    answer = output.filename();
  } catch (const std::exception& error) {
    type = Type::kFailed;
    answer = error.what();
  }
  co_await send(stream, type, answer);
}

Task<Path> request_build(Stream stream, Recipe recipe, Progress progress) {
  co_await send(stream, Type::kRequest, name_of(recipe));
  while (true) {
    const auto frame = co_await stream.read_frame();
    if (!frame) {
      base::fail(base::ErrorKind::kSystem, "the agent is stopping");
    }
    const std::string text(frame->payload);
    if (frame->type == std::to_underlying(Type::kBuilt)) {
      co_return cache_folder() / text;
    }
    if (frame->type == std::to_underlying(Type::kFailed)) {
      throw base::Error(base::ErrorKind::kSystem, text);
    }
    co_await progress(text);
  }
}

}  // namespace mayfly::agent::emulated
