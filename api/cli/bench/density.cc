// The part of mayfly bench on many idle sandboxes: what each costs the host, and what they cost a
// call beside them.

#include <array>
#include <deque>
#include <thread>

#include <nlohmann/json.hpp>

#include "api/cli/bench/bench.h"
#include "api/cli/local_agent.h"
#include "api/cli/output.h"
#include "base/error.h"
#include "base/units.h"

namespace mayfly::api::cli {
namespace {

constexpr unsigned kIdleTtlSeconds = 3600;
/// For guests to finish what their start left them, and for the agent to have measured them.
constexpr std::chrono::seconds kTimeToGoIdle{10};

/// A tenant's key, which is revoked with this object.
class TenantKey {
 public:
  explicit TenantKey(const std::string& tenant)
      : made_(post("/v1/keys", base::to_json_text({{"tenant", tenant}}))) {}
  TenantKey(const TenantKey&) = delete;

  ~TenantKey() {
    try {
      connect_to_agent().request("DELETE", "/v1/keys/" + made_["id"].string());
    } catch (const std::exception& error) {
      show_message(fmt::format("cannot revoke the benchmark's key: {}", error.what()));
    }
  }

  base::Value ask(std::string_view path, const base::Json& body) const {
    if (PostponedSignals::is_pending()) {
      base::fail(base::ErrorKind::kSystem, "interrupted");
    }
    Client client = connect_to_agent();
    client.use_key(made_["key"].string());
    return client.ask("POST", path, base::to_json_text(body));
  }

 private:
  base::Value made_;
};

Series time_calls(std::string name, const TenantKey& tenant, unsigned runs) {
  // Asking the agent whether it has settled would cost more with more sandboxes, and disturb it.
  constexpr std::chrono::milliseconds kTimeToRefillPool{500};
  constexpr unsigned kWarmUps = 3;
  Series times{std::move(name)};
  for (unsigned round = 0; round < kWarmUps + runs; ++round) {
    show_round(times.name, round, kWarmUps + runs);
    std::this_thread::sleep_for(kTimeToRefillPool);
    const auto start = std::chrono::steady_clock::now();
    const base::Value reply = tenant.ask("/v1/run", {{"code", "print(1)"}});
    if (round >= kWarmUps) {
      times.samples.push_back(milliseconds_since(start));
    }
    if (reply["stdout"].string() != "1\n") {
      base::fail(base::ErrorKind::kSystem, "a call of the benchmark did not print 1");
    }
  }
  return times;
}

struct HostMebibytes {
  double of_vms;
  double available;
  unsigned sandboxes;
};

HostMebibytes memory_once_idle() {
  std::this_thread::sleep_for(kTimeToGoIdle);
  const base::Value usage = connect_to_agent().ask("GET", "/v1/usage");
  return {usage["vm_memory_bytes"].number() / base::kMiB,
          usage["available_bytes"].number() / base::kMiB, usage["sandboxes"].integer<unsigned>()};
}

}  // namespace

void bench_density(unsigned runs, unsigned count, base::Json& report) {
  const PostponedSignals signals;
  const std::array<TenantKey, 2> tenants = {TenantKey("mayfly-bench-1"),
                                            TenantKey("mayfly-bench-2")};
  const base::Json wanted = {{"template", "code-interpreter"},
                             {"ttl_seconds", kIdleTtlSeconds},
                             {"metadata", {{"made_by", "mayfly bench"}}}};
  const auto answer = [&](unsigned index, const Resource& sandbox) {
    const base::Value reply =
        tenants.at(index % 2).ask(sandbox.path() + "/exec", {{"cmd", "echo ready"}});
    if (reply["stdout"].string() != "ready\n") {
      base::fail(base::ErrorKind::kSystem, "{} did not answer", sandbox.id());
    }
  };
  show_status("warming up; the template is baked on first use");
  // This brings into the page cache what all will share.
  answer(0, Resource(tenants[0].ask(kSandboxes.path, wanted)));
  const Series alone = time_calls("a call on an empty host", tenants[0], runs);
  const HostMebibytes before = memory_once_idle();

  std::deque<Resource> sandboxes;
  for (unsigned index = 0; index < count; ++index) {
    show_round("creating sandboxes", index, count);
    sandboxes.emplace_back(tenants.at(index % 2).ask(kSandboxes.path, wanted));
  }
  for (unsigned index = 0; index < count; ++index) {
    show_round("a command in each", index, count);
    answer(index, sandboxes[index]);
  }
  const HostMebibytes after = memory_once_idle();
  if (after.sandboxes < count) {
    base::fail(base::ErrorKind::kBusy, "the host keeps only {} of {} sandboxes running",
               after.sandboxes, count);
  }
  const Series beside = time_calls("a call beside them", tenants[0], runs);

  report["density"] = {alone, beside};
  report["idle_sandboxes"] = {{"count", count},
                              {"charged_mib_each", (after.of_vms - before.of_vms) / count},
                              {"host_mib_each", (before.available - after.available) / count}};
  report["times_as_long"]["call_beside_idle_sandboxes"] = beside.median() / alone.median();
  show_status("deleting the sandboxes");
}

}  // namespace mayfly::api::cli
