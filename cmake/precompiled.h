// Library headers that the sanitized build and clang-tidy parse once, instead of once for each
// unit.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <ranges>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <variant>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

// Nothing calls this. It makes the compiler instantiate the templates that most units need.
inline std::string instantiate_json(const std::string& text) {
  nlohmann::json json = nlohmann::json::parse(text);
  json["a"] = {{"b", 1}, {"c", text}, {"d", true}};
  return fmt::format("{} {} {}", json.dump(), json.value("b", 1), json.at("c").get<std::string>());
}

#ifdef MAYFLY_PRECOMPILE_TEST
#include <gmock/gmock.h>
#include <rapidcheck.h>
#endif

#ifdef MAYFLY_PRECOMPILE_ASIO
#include <boost/asio/awaitable.hpp>
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/url/parse.hpp>
#include <boost/url/url.hpp>
#endif
