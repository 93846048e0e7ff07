#include "agent/fleet/etcd.h"

#include <charconv>

#include <nlohmann/json.hpp>

#include "agent/net/base64.h"
#include "base/error.h"
#include "base/random.h"

namespace mayfly::agent::fleet {
namespace {

using base::ErrorKind;
using base::Json;
using base::Value;

/// Of values of up to 1.5 MiB, this many fit in a reply.
constexpr int kPageKeys = 100;

/// Beside the records, so that no watch reports them.
constexpr std::string_view kReceiptPrefix = "/mayfly-receipts/";
constexpr std::chrono::seconds kReceiptLifetime{60};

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

std::vector<KeyValue> changes_in(const Value& news) {
  std::vector<KeyValue> changes;
  for (const Value& event : items_in(news, "events")) {
    KeyValue& change = changes.emplace_back(key_value_in(event["kv"]));
    if (const auto type = event.find("type"); type && type->string() == "DELETE") {
      change.value.reset();
    }
  }
  return changes;
}

Task<> follow_watch(EtcdGateway::Reply& reply, const Etcd::OnChanges& take, bool& can_go_on) {
  while (can_go_on) {
    const Value& news = reply.message.value();
    if (flag_in(news, "canceled") || number_in(news, "compact_revision") != 0) {
      can_go_on = false;
      break;
    }
    take(changes_in(news));
    try {
      can_go_on = co_await reply.advance();
    } catch (const base::Error&) {
      // Only the connection has failed.
      break;
    }
  }
}

Json request_for(const Transaction& transaction) {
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
  return request;
}

/// A member that was slow or stopped may act on its copy of a request at any later time. So the
/// first copy leaves a receipt with the outcome, and the others only read that. Once the receipt's
/// lease has expired, etcd refuses them for naming it.
Json at_most_once(Json request, LeaseId lease) {
  const std::string key = to_base64(fmt::format("{}{}", kReceiptPrefix, base::random_hex(16)));
  for (const char* outcome : {"success", "failure"}) {
    const Json receipt = {
        {"key", key}, {"value", to_base64(outcome)}, {"lease", std::to_string(lease)}};
    request[outcome].push_back({{"request_put", receipt}});
  }
  Json once;
  once["compare"].push_back(
      {{"key", key}, {"result", "EQUAL"}, {"target", "CREATE"}, {"create_revision", "0"}});
  once["success"][0]["request_txn"] = std::move(request);
  once["failure"][0]["request_range"]["key"] = key;
  return once;
}

Etcd::CommitResult outcome_in(const Value& reply) {
  for (const Value& response : items_in(reply, "responses")) {
    if (const auto inner = response.find("response_txn")) {
      return {flag_in(*inner, "succeeded"), number_in(reply["header"], "revision")};
    }
    if (const auto pairs = items_in(response["response_range"], "kvs"); !pairs.empty()) {
      const KeyValue receipt = key_value_in(pairs.front());
      return {receipt.value == "success", receipt.changed};
    }
  }
  base::fail(ErrorKind::kBusy, "etcd did not say how a transaction ended");
}

}  // namespace

/// One lease serves the transactions of half its lifetime.
Task<LeaseId> Etcd::receipt_lease() {
  if (const Clock::time_point now = Clock::now(); now >= receipt_lease_due_) {
    receipt_lease_ = co_await grant(kReceiptLifetime);
    receipt_lease_due_ = now + kReceiptLifetime / 2;
  }
  co_return receipt_lease_;
}

Task<Etcd::CommitResult> Etcd::commit(const Transaction& transaction) {
  const LeaseId lease = co_await receipt_lease();
  std::string request = base::to_json_text(at_most_once(request_for(transaction), lease));
  try {
    const Value reply = co_await gateway_.call("/v3/kv/txn", std::move(request));
    co_return outcome_in(reply);
  } catch (const base::Error&) {
    // An etcd that was restored from its backup does not know the lease.
    receipt_lease_due_ = {};
    throw;
  }
}

Task<Revision> Etcd::last_change_of(std::string key) {
  const Json request = {{"key", to_base64(key)}};
  const Value reply = co_await gateway_.call("/v3/kv/range", base::to_json_text(request));
  const std::vector<Value> found = items_in(reply, "kvs");
  co_return found.empty() ? 0 : key_value_in(found.front()).changed;
}

Task<Etcd::Range> Etcd::list(std::string prefix) {
  Range listing;
  for (bool more = true; more;) {
    Json request =
        range_from(listing.entries.empty() ? prefix : listing.entries.back().key + '\0', prefix);
    request["limit"] = kPageKeys;
    request["revision"] = std::to_string(listing.revision);
    const Value page = co_await gateway_.call("/v3/kv/range", base::to_json_text(request));
    if (listing.revision == 0) {
      listing.revision = number_in(page["header"], "revision");
    }
    const std::vector<Value> pairs = items_in(page, "kvs");
    std::ranges::transform(pairs, std::back_inserter(listing.entries), key_value_in);
    more = flag_in(page, "more") && !pairs.empty();
  }
  co_return listing;
}

Task<bool> Etcd::watch(std::string prefix, Revision revision, OnChanges take) {
  Json request;
  request["create_request"] = range_from(prefix, prefix);
  request["create_request"]["start_revision"] = std::to_string(revision + 1);
  const auto reply = co_await gateway_.open("/v3/watch", base::to_json_text(request));
  bool can_go_on = true;
  co_await first_of(follow_watch(*reply, take, can_go_on), gateway_.until_passed_over(*reply));
  co_return can_go_on;
}

Task<LeaseId> Etcd::grant(std::chrono::seconds lifetime) {
  const Value reply =
      co_await gateway_.call("/v3/lease/grant", fmt::format(R"({{"TTL":{}}})", lifetime.count()));
  co_return number_in(reply, "ID");
}

Task<> Etcd::renew(LeaseId lease) {
  const Value reply =
      co_await gateway_.call("/v3/lease/keepalive", fmt::format(R"({{"ID":"{}"}})", lease));
  if (number_in(reply, "TTL") == 0) {
    base::fail(ErrorKind::kBusy, "this host's lease in etcd has expired");
  }
}

Task<> Etcd::revoke(LeaseId lease) {
  co_await gateway_.call("/v3/lease/revoke", fmt::format(R"({{"ID":"{}"}})", lease));
}

}  // namespace mayfly::agent::fleet
