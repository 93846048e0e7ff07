#include "agent/fleet/registry.h"

#include "agent/async/log.h"
#include "agent/store/keys.h"
#include "agent/store/vault.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent::fleet {
namespace {

constexpr std::string_view kRoot = "/mayfly/";

/// Every transaction writes it, so its revision is what a copy has to reach. etcd's own also counts
/// the writes of its other users, which no watch of ours would report.
constexpr const char* kClockKey = "/mayfly/clock";

constexpr std::size_t kSignatureSize = 64;
constexpr std::chrono::seconds kWatchLimit{10};
/// How long a watch may be silent before etcd is asked whether it has reason to be.
constexpr std::chrono::seconds kQuietTime{2};
constexpr std::chrono::milliseconds kPauseBetweenWatches{50};

std::string key_of(const std::string& kind, const std::string& id) {
  return fmt::format("{}{}/{}", kRoot, kind, id);
}

std::pair<std::string, std::string> kind_and_id_of(const std::string& key) {
  const std::string rest = key.substr(std::min(kRoot.size(), key.size()));
  const std::size_t slash = std::min(rest.find('/'), rest.size());
  return {rest.substr(0, slash), rest.substr(std::min(slash + 1, rest.size()))};
}

}  // namespace

const Registry::Records& Registry::all(const std::string& kind) const {
  static const Records kNone;
  const auto found = records_.find(kind);
  return found == records_.end() ? kNone : found->second;
}

const Record* Registry::find(const std::string& kind, const std::string& id) const {
  const Records& records = all(kind);
  const auto found = records.find(id);
  return found == records.end() ? nullptr : &found->second;
}

bool Registry::is_taken(const std::string& kind, const std::string& id) const {
  return find(kind, id) != nullptr || foreign_.contains(key_of(kind, id));
}

std::string Registry::signature(std::string_view key, std::string_view json) const {
  return to_hex(hmac(key_, fmt::format("record\n{}\n{}", key, json)));
}

void Registry::apply(const KeyValue& entry) {
  const auto [kind, id] = kind_and_id_of(entry.key);
  records_[kind].erase(id);
  foreign_.erase(entry.key);
  if (!entry.value || entry.key == kClockKey) {
    return;
  }
  const std::string_view value = *entry.value;
  const std::string_view json = value.substr(std::min(kSignatureSize + 1, value.size()));
  if (!is_same_key(value.substr(0, kSignatureSize), signature(entry.key, json))) {
    foreign_[entry.key] = entry.changed;
    return;
  }
  const auto stored = base::Value::parse_json(json, "a record in etcd");
  records_[kind].emplace(id, Record{open_env(stored, vault_, entry.key), entry.created,
                                    entry.changed, has_clear_env(stored)});
}

void Registry::tell_follower(const std::string& kind, const std::string& id) const {
  const Record* record = find(kind, id);
  try {
    if (followers_.contains(kind)) {
      followers_.at(kind)(id, record != nullptr ? &record->json : nullptr);
    }
  } catch (const base::Error& error) {
    log_warning(
        fmt::format("cannot use the fleet's {} {}: {}", kind, base::printable(id), error.what()));
  }
}

Task<> Registry::load(std::function<void()> check) {
  const Etcd::Range listing = co_await etcd_.list(std::string(kRoot));
  auto before = std::exchange(records_, {});
  foreign_.clear();
  try {
    for (const KeyValue& entry : listing.entries) {
      apply(entry);
    }
    check();
  } catch (...) {
    records_ = std::move(before);
    throw;
  }
  if (!foreign_.empty()) {
    log_warning(fmt::format("etcd holds records that this fleet did not sign, such as {}",
                            base::printable(foreign_.begin()->first)));
  }
  revision_ = listing.revision;
  outage_.clear();
  for (const auto& [kind, follower] : followers_) {
    Records& gone = before[kind];
    for (const auto& [id, record] : all(kind)) {
      const auto old = gone.extract(id);
      if (!old || old.mapped().changed != record.changed) {
        tell_follower(kind, id);
      }
    }
    for (const auto& [id, record] : gone) {
      tell_follower(kind, id);
    }
  }
}

Task<> Registry::watch(std::function<void()> check) {
  const Etcd::OnChanges apply_all = [this](const std::vector<KeyValue>& changes) {
    for (const KeyValue& change : changes) {
      apply(change);
      revision_ = std::max(revision_, change.changed);
    }
    for (const KeyValue& change : changes) {
      std::apply(std::bind_front(&Registry::tell_follower, this), kind_and_id_of(change.key));
    }
    changed_.notify();
  };
  while (true) {
    bool can_go_on = true;
    Task<bool> watch = etcd_.watch(std::string(kRoot), revision_, apply_all);
    co_await first_of(into(can_go_on, std::move(watch)), until_watch_lags());
    co_await sleep_for(kPauseBetweenWatches);
    if (!can_go_on) {
      co_await load(check);
      changed_.notify();
    }
  }
}

/// A watch whose member has stopped, or whose packets are dropped, looks like one with no news.
Task<> Registry::until_watch_lags() {
  for (bool lags = false; !lags;) {
    const Revision before = revision_;
    co_await sleep_for(kQuietTime);
    if (revision_ != before) {
      continue;
    }
    const Revision latest = co_await etcd_.last_change_of(kClockKey);
    if (latest > revision_) {
      co_await sleep_for(Failover::kHeadStart);
      lags = revision_ == before;
    }
  }
}

void Registry::disconnect(std::string reason) {
  outage_ = std::move(reason);
  changed_.notify();
}

void Registry::require_connected() const {
  if (!is_connected()) {
    base::fail(base::ErrorKind::kBusy, "this needs etcd, and {}. Try again", outage_);
  }
}

Task<> Registry::until_revision(Revision revision) {
  const Clock::time_point give_up = Clock::now() + kWatchLimit;
  while (revision_ < revision) {
    if (Clock::now() >= give_up) {
      disconnect("its watch has fallen silent");
    }
    require_connected();
    co_await within(give_up - Clock::now(), changed_.wait());
  }
}

Task<> Registry::catch_up() {
  const std::uint64_t earlier = asked_;
  const AsyncMutex::Lock lock = co_await asking_.lock();
  require_connected();
  if (answered_ <= earlier) {
    const std::uint64_t number = ++asked_;
    const Revision latest = co_await etcd_.last_change_of(kClockKey);
    co_await until_revision(latest);
    answered_ = number;
  }
}

Task<bool> Registry::commit(Update update) {
  require_connected();
  update.transaction_.writes.push_back({kClockKey, ""});
  const Etcd::CommitResult outcome = co_await etcd_.commit(update.transaction_);
  Task<> wait = outcome.succeeded ? until_revision(outcome.revision) : catch_up();
  co_await std::move(wait);
  co_return outcome.succeeded;
}

Task<> Registry::seal_clear_env() {
  std::vector<Update> changes;
  for (const auto& [kind, records] : records_) {
    for (const auto& [id, record] : records) {
      if (record.has_clear_env) {
        changes.emplace_back(*this).if_unchanged(kind, id).put(
            kind, id, base::to_json_text(record.json.json()));
      }
    }
  }
  for (const Update& change : changes) {
    co_await commit(change);
  }
}

Registry::Update& Registry::Update::if_unchanged(const std::string& kind, const std::string& id) {
  const Record* record = registry_.find(kind, id);
  const auto foreign = registry_.foreign_.find(key_of(kind, id));
  const Revision other = foreign == registry_.foreign_.end() ? 0 : foreign->second;
  transaction_.conditions.push_back(
      {key_of(kind, id), record != nullptr ? record->changed : other});
  return *this;
}

Registry::Update& Registry::Update::if_kept(const std::string& kind, const std::string& id) {
  transaction_.conditions.push_back({key_of(kind, id), registry_.all(kind).at(id).created, true});
  return *this;
}

Registry::Update& Registry::Update::put(const std::string& kind, const std::string& id,
                                        std::string_view json, LeaseId lease) {
  const std::string key = key_of(kind, id);
  const std::string sealed = seal_env(json, registry_.vault_, key);
  transaction_.writes.push_back(
      {key, fmt::format("{} {}", registry_.signature(key, sealed), sealed), lease});
  return *this;
}

Registry::Update& Registry::Update::erase(const std::string& kind, const std::string& id) {
  transaction_.writes.push_back({key_of(kind, id)});
  return *this;
}

}  // namespace mayfly::agent::fleet
