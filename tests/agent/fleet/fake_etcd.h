// An etcd in memory, with the part of its JSON gateway that a fleet uses. Its leases expire by the
// agent's clock. etcd_test.cc checks the client against the real one.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "agent/net/base64.h"
#include "agent/net/stream.h"
#include "base/json.h"

namespace mayfly::agent::fleet {

class FakeEtcd {
 public:
  base::Json answer(const std::string& route, const base::Json& request) {
    base::Json reply;
    if (route == "/v3/kv/range") {
      reply = range(request);
    } else if (route == "/v3/kv/txn") {
      reply = transact(request);
    } else if (route == "/v3/lease/grant") {
      const std::chrono::seconds lifetime(request["TTL"].get<int>());
      reply["ID"] = std::to_string(++last_lease_);
      leases_[reply["ID"]] = {lifetime, Clock::now() + lifetime};
    } else if (route == "/v3/lease/revoke") {
      revoke(request["ID"]);
    } else if (const auto found = leases_.find(request["ID"]); found != leases_.end()) {
      found->second.ends_at = Clock::now() + found->second.lifetime;
      reply["TTL"] = std::to_string(found->second.lifetime.count());
    }
    end_revision();
    reply["header"]["revision"] = std::to_string(history_.size());
    return reply;
  }

  /// Writes one line for each revision, until the client has gone.
  Task<> watch(base::Json request, Stream& client) {
    const base::Json wanted = request["create_request"];
    std::size_t next = std::stoul(wanted["start_revision"].get<std::string>());
    bool is_open = co_await client.write("HTTP/1.1 200 OK\r\n\r\n{\"result\":{}}\n");
    while (is_open) {
      while (next > history_.size()) {
        co_await changed_.wait();
      }
      base::Json message;
      message["result"]["events"] = base::Json::array();
      for (const base::Json& event : history_[next++ - 1]) {
        if (is_in_range(decoded(event["kv"]["key"]), wanted)) {
          message["result"]["events"].push_back(event);
        }
      }
      const std::string line = message.dump() + "\n";
      is_open = co_await client.write(line);
    }
  }

  Task<> expire_leases() {
    while (true) {
      co_await sleep_for(std::chrono::seconds(1));
      for (const auto& [id, lease] : std::map(leases_)) {
        if (lease.ends_at <= Clock::now()) {
          revoke(id);
        }
      }
      end_revision();
    }
  }

  /// The value as it is stored, or nothing if there is no such key.
  std::string get(const std::string& key) const {
    return keys_.contains(key) ? decoded(keys_.at(key)["value"]) : "";
  }

 private:
  struct GrantedLease {
    std::chrono::seconds lifetime{};
    Clock::time_point ends_at;
  };

  static std::string decoded(const base::Json& text) {
    return from_base64(text.get<std::string>()).value();
  }

  static bool is_in_range(const std::string& key, const base::Json& range) {
    const std::string first = decoded(range["key"]);
    return range.contains("range_end") ? key >= first && key < decoded(range["range_end"])
                                       : key == first;
  }

  base::Json range(const base::Json& request) const {
    base::Json reply;
    for (const auto& [key, pair] : keys_) {
      if (is_in_range(key, request)) {
        reply["kvs"].push_back(pair);
      }
    }
    return reply;
  }

  base::Json transact(const base::Json& request) {
    bool succeeded = true;
    for (const base::Json& condition : request["compare"]) {
      const char* field = condition["target"] == "CREATE" ? "create_revision" : "mod_revision";
      const auto found = keys_.find(decoded(condition["key"]));
      succeeded &= condition[field] == (found == keys_.end() ? "0" : found->second[field]);
    }
    base::Json reply = {{"succeeded", succeeded}, {"responses", base::Json::array()}};
    for (const base::Json& step : request[succeeded ? "success" : "failure"]) {
      if (step.contains("request_txn")) {
        reply["responses"].push_back({{"response_txn", transact(step["request_txn"])}});
      } else if (step.contains("request_range")) {
        reply["responses"].push_back({{"response_range", range(step["request_range"])}});
      } else if (step.contains("request_put")) {
        put(step["request_put"]);
      } else {
        erase(decoded(step["request_delete_range"]["key"]));
      }
    }
    return reply;
  }

  std::string next_revision() const { return std::to_string(history_.size() + 1); }

  void put(base::Json pair) {
    const std::string key = decoded(pair["key"]);
    pair["mod_revision"] = next_revision();
    pair["create_revision"] =
        keys_.contains(key) ? keys_[key]["create_revision"].get<std::string>() : next_revision();
    keys_[key] = pair;
    events_.push_back({{"kv", pair}});
  }

  void erase(const std::string& key) {
    if (keys_.erase(key) > 0) {
      events_.push_back({{"type", "DELETE"},
                         {"kv", {{"key", to_base64(key)}, {"mod_revision", next_revision()}}}});
    }
  }

  void revoke(const std::string& lease) {
    leases_.erase(lease);
    for (const auto& [key, pair] : std::map(keys_)) {
      if (pair["lease"] == lease) {
        erase(key);
      }
    }
  }

  void end_revision() {
    if (!events_.empty()) {
      history_.push_back(std::exchange(events_, {}));
      changed_.notify();
    }
  }

  /// Each as a range or a watch reports it.
  std::map<std::string, base::Json> keys_;
  std::map<std::string, GrantedLease> leases_;
  int last_lease_ = 0;
  /// The events of each revision, from the first, and those of the one that is being made.
  std::vector<std::vector<base::Json>> history_{1};
  std::vector<base::Json> events_;
  Signal changed_;
};

}  // namespace mayfly::agent::fleet
