#include "agent/fleet/etcd.h"

#include <charconv>

#include <nlohmann/json.hpp>

#include "agent/base64.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent::fleet {
namespace {

using base::ErrorKind;
using base::Json;
using base::Value;

constexpr std::chrono::seconds kEtcdLimit{10};
/// Of values of up to 1.5 MiB, this many fit in a reply.
constexpr int kPageKeys = 100;

/// Without it, a member that is cut off from the others would keep a watch open, and silent.
constexpr const char* kNeedsLeader = "Grpc-Metadata-Hasleader: true\r\n";

/// The gateway writes 64-bit numbers as strings, and leaves out those that are zero.
std::uint64_t number_in(const Value& object, std::string_view key) {
  const auto value = object.find(key);
  std::uint64_t number = 0;
  if (value) {
    const std::string& text = value->string();
    std::from_chars(text.data(), text.data() + text.size(), number);
  }
  return number;
}

bool flag_in(const Value& object, std::string_view key) {
  return object.find(key).transform(&Value::boolean).value_or(false);
}

std::vector<Value> items_in(const Value& object, std::string_view key) {
  return object.find(key).transform(&Value::items).value_or(std::vector<Value>());
}

KeyValue key_value_in(const Value& pair) {
  const auto bytes = [&](std::string_view key) {
    const auto text = pair.find(key);
    return text ? from_base64(text->string()).value_or("") : "";
  };
  return {bytes("key"), bytes("value"), number_in(pair, "create_revision"),
          number_in(pair, "mod_revision")};
}

Json range_from(const std::string& first, std::string prefix) {
  ++prefix.back();
  return {{"key", to_base64(first)}, {"range_end", to_base64(prefix)}};
}

/// A stream wraps each message in "result", or sends an "error" in its place.
Value read_answer(std::string_view text, int status) {
  std::string reason = std::string(text);
  try {
    const Value answer = Value::parse_json(text, "its reply");
    const auto error = answer.find("error");
    if (status == 200 && !error) {
      return answer.find("result").value_or(answer);
    }
    reason = (error && error->json().is_object() ? *error : answer)["message"].string();
  } catch (const base::Error&) {
    reason = fmt::format("status {}: {}", status, text);
  }
  if (reason.contains("too large") || reason.contains("larger than max")) {
    base::fail(ErrorKind::kTooLarge,
               "the record is larger than etcd takes. Use less env or metadata");
  }
  base::fail(ErrorKind::kBusy, "etcd refuses: {}", base::printable(reason));
}

std::vector<KeyValue> changes_in(const Value& news) {
  if (flag_in(news, "canceled") || number_in(news, "compact_revision") != 0) {
    base::fail(ErrorKind::kBusy, "etcd has ended the watch");
  }
  std::vector<KeyValue> changes;
  for (const Value& event : items_in(news, "events")) {
    KeyValue& change = changes.emplace_back(key_value_in(event["kv"]));
    if (const auto type = event.find("type"); type && type->string() == "DELETE") {
      change.value.reset();
    }
  }
  return changes;
}

}  // namespace

Task<base::Fd> Etcd::dial() {
  for (std::size_t tries = 1;; ++tries) {
    const std::size_t member = current_;
    try {
      base::Fd socket = co_await client_.dial(members_[member]);
      current_ = member;
      co_return socket;
    } catch (const base::Error& error) {
      current_ = (member + 1) % members_.size();
      if (tries == members_.size()) {
        base::fail(ErrorKind::kBusy, "etcd is out of reach: {}", error.what());
      }
    }
  }
}

Task<Value> Etcd::call(const char* route, std::string body) {
  base::Fd socket = co_await dial();
  const std::size_t member = current_;
  const ServerUrl& url = members_[member];
  const HttpRequest request{"POST", url.path + route, kNeedsLeader, std::move(body)};
  try {
    const HttpReply reply = co_await HttpClient::ask(std::move(socket), url, request, kEtcdLimit);
    co_return read_answer(reply.body, reply.status);
  } catch (const base::Error& error) {
    current_ = (member + 1) % members_.size();
    base::fail(error.kind(), "a request to etcd failed: {}", error.what());
  }
}

Task<Etcd::Outcome> Etcd::commit(const Transaction& transaction) {
  Json request = {{"compare", Json::array()}, {"success", Json::array()}};
  for (const auto& [key, revision, is_creation] : transaction.conditions) {
    request["compare"].push_back(
        {{"key", to_base64(key)},
         {"result", "EQUAL"},
         {"target", is_creation ? "CREATE" : "MOD"},
         {is_creation ? "create_revision" : "mod_revision", std::to_string(revision)}});
  }
  for (const auto& [key, value, lease] : transaction.writes) {
    Json write = {{"key", to_base64(key)}};
    if (value) {
      write["value"] = to_base64(*value);
      write["lease"] = std::to_string(lease);
    }
    request["success"].push_back({{value ? "request_put" : "request_delete_range", write}});
  }
  const Value reply = co_await call("/v3/kv/txn", base::to_json_text(request));
  const Outcome outcome{flag_in(reply, "succeeded"), number_in(reply["header"], "revision")};
  co_return outcome;
}

Task<Revision> Etcd::last_change_of(std::string key) {
  const Json request = {{"key", to_base64(key)}};
  const Value reply = co_await call("/v3/kv/range", base::to_json_text(request));
  const std::vector<Value> found = items_in(reply, "kvs");
  co_return found.empty() ? 0 : key_value_in(found.front()).changed;
}

Task<Etcd::Listing> Etcd::list(std::string prefix) {
  Listing listing;
  for (bool more = true; more;) {
    Json request =
        range_from(listing.entries.empty() ? prefix : listing.entries.back().key + '\0', prefix);
    request["limit"] = kPageKeys;
    request["revision"] = std::to_string(listing.revision);
    const Value page = co_await call("/v3/kv/range", base::to_json_text(request));
    if (listing.revision == 0) {
      listing.revision = number_in(page["header"], "revision");
    }
    const std::vector<Value> pairs = items_in(page, "kvs");
    std::ranges::transform(pairs, std::back_inserter(listing.entries), key_value_in);
    more = flag_in(page, "more") && !pairs.empty();
  }
  co_return listing;
}

Task<> Etcd::watch(std::string prefix, Revision revision,
                   std::function<void(std::vector<KeyValue>)> take) {
  Json range = range_from(prefix, prefix);
  range["start_revision"] = std::to_string(revision + 1);
  base::Fd socket = co_await dial();
  const ServerUrl& url = members_[current_];
  const HttpRequest request{"POST", url.path + "/v3/watch", kNeedsLeader,
                            base::to_json_text({{"create_request", range}})};
  std::string line;
  const HttpClient::Taker take_lines = [&](int status, std::string_view piece) {
    for (std::size_t end = 0; (end = piece.find('\n')) != piece.npos; line.clear()) {
      take(changes_in(read_answer(line.append(piece.substr(0, end)), status)));
      piece.remove_prefix(end + 1);
    }
    if (line.append(piece).size() > HttpClient::kMaxReply) {
      base::fail(ErrorKind::kBusy, "etcd sent too much at once");
    }
  };
  co_await HttpClient::converse(std::move(socket), url, request, take_lines);
  base::fail(ErrorKind::kBusy, "etcd has ended the watch");
}

Task<Lease> Etcd::grant(std::chrono::seconds lifetime) {
  const Value reply =
      co_await call("/v3/lease/grant", fmt::format(R"({{"TTL":{}}})", lifetime.count()));
  co_return number_in(reply, "ID");
}

Task<> Etcd::renew(Lease lease) {
  const Value reply = co_await call("/v3/lease/keepalive", fmt::format(R"({{"ID":"{}"}})", lease));
  if (number_in(reply, "TTL") == 0) {
    base::fail(ErrorKind::kBusy, "this host's lease in etcd has expired");
  }
}

Task<> Etcd::revoke(Lease lease) {
  co_await call("/v3/lease/revoke", fmt::format(R"({{"ID":"{}"}})", lease));
}

}  // namespace mayfly::agent::fleet
