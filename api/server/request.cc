#include "api/server/request.h"

#include <charconv>

#include <nlohmann/json.hpp>

#include "agent/async/worker.h"
#include "api/wire/query.h"
#include "base/text.h"

namespace mayfly::api {

using base::ErrorKind;

std::vector<std::pair<std::string, std::string>> Request::query() const {
  return parse_query(exchange.head().query);
}

std::optional<std::string> Request::query(std::string_view name) const {
  std::optional<std::string> last;
  for (auto& [key, value] : query()) {
    if (key == name) {
      last = std::move(value);
    }
  }
  return last;
}

bool Request::flag(std::string_view name) const {
  const std::string word = base::fold(query(name).value_or("0"));
  if (word != "1" && word != "true" && word != "0" && word != "false") {
    base::fail(ErrorKind::kInvalid, "\"{}\" must be 1, true, 0 or false", name);
  }
  return word == "1" || word == "true";
}

std::optional<std::uint64_t> Request::number(std::string_view name, std::uint64_t min,
                                             std::uint64_t max) const {
  return query(name).transform([&](const std::string& given) {
    const std::string_view text = base::trim(given);
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end() || value < min || value > max) {
      base::fail(ErrorKind::kInvalid, "\"{}\" must be a whole number from {} to {}", name, min,
                 max);
    }
    return value;
  });
}

std::string_view Request::key() const {
  constexpr std::size_t kSchemeSize = std::string_view("bearer ").size();
  const std::string_view value = exchange.head().field("authorization");
  const bool is_bearer =
      value.size() > kSchemeSize && base::fold(value.substr(0, kSchemeSize)) == "bearer";
  return is_bearer ? base::trim(value.substr(kSchemeSize)) : "";
}

Task<base::Value> Request::json() {
  json_text = co_await text();
  co_return co_await parse(*json_text);
}

Task<base::Value> Request::parse(std::string_view body) const {
  std::optional<base::Value> value;
  std::function<void()> job = [&] {
    value = base::Value::parse_json(body.empty() ? "{}" : body, "the request's JSON",
                                    kMaxRequestValues);
  };
  co_await agent::run_off_loop(caller().tenant, body.size(), std::move(job));
  co_return *std::move(value);
}

Task<std::string> Request::text() {
  const std::size_t limit = config().limits.request_bytes;
  std::string body;
  // Growing would copy it again and again. Memory is taken only as the bytes come.
  body.reserve(exchange.head().content_length <= limit ? exchange.head().content_length : 0);
  std::size_t counted = 0;
  while (std::max<std::uint64_t>(body.size(), exchange.head().content_length) <= limit) {
    const std::string piece = co_await exchange.read_some_in_time();
    body += piece;
    // Only what has come is counted, so a client that stalls takes nothing from the others.
    if (piece.empty() || body.size() >= counted + protocol::kChunkSize) {
      hold(body.size() - std::exchange(counted, body.size()));
    }
    if (piece.empty()) {
      co_return body;
    }
  }
  base::fail(ErrorKind::kTooLarge,
             "the request is larger than the limit of {} bytes. `mayfly run --put` and PUT .../fs "
             "take files of any size",
             limit);
}

}  // namespace mayfly::api
