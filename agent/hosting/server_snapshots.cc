#include "agent/hosting/server_snapshots.h"

#include <ranges>

#include "agent/hosting/hosting.h"
#include "base/text.h"

namespace mayfly::agent::hosting {
namespace {

/// Of one tenant. Every change to a server's command or variables makes another.
constexpr std::size_t kMaxSnapshots = 64;

Task<std::shared_ptr<std::string>> make_and_save(SessionContextRef context, std::string purpose,
                                                 std::string version, MakeSandbox make) {
  const SandboxLease made = co_await make();
  const Snapshot snapshot = co_await made->snapshot(purpose + " " + version);
  co_await drop_snapshots_for(*context, purpose, snapshot.id);
  co_return std::make_shared<std::string>(snapshot.id);
}

}  // namespace

std::string snapshot_purpose(const Spec& spec, std::string_view kind, std::string_view digest) {
  return fmt::format("mcp-{} {} [{}]", kind, base::printable(label_of(spec)), digest);
}

Task<std::string> snapshot_for(SessionContextRef context, std::string purpose, std::string version,
                               MakeSandbox make) {
  const std::string whole = purpose + " " + version;
  for (const Snapshot* snapshot : context->local().snapshots().list()) {
    if (snapshot->purpose == whole) {
      co_return snapshot->id;
    }
  }
  Hosting& hosting = context->hosting();
  auto& pending = hosting.pending_snapshots[context->owner().tenant + " " + whole];
  if (!pending.is_running()) {
    pending.reset();
  }
  SharedTask<std::string>::Make saved =
      std::bind_front(make_and_save, context, purpose, version, std::move(make));
  const auto id = co_await pending.get(hosting.background, std::move(saved));
  co_return *id;
}

Task<> drop_snapshots_for(SessionContext& context, std::string purpose, std::string except_id) {
  const SnapshotsHandle snapshots = context.local().snapshots();
  const auto all = snapshots.list();
  std::vector<std::string> ids;
  for (std::size_t kept = 0; const Snapshot* snapshot : all | std::views::reverse) {
    // Nothing looks for one that names no server.
    const bool is_nameless =
        snapshot->purpose.starts_with("mcp-") && !snapshot->purpose.contains('[');
    if (is_nameless ||
        (snapshot->purpose.starts_with(purpose + " ") && snapshot->id != except_id) ||
        (!snapshot->purpose.empty() && ++kept > kMaxSnapshots)) {
      ids.push_back(snapshot->id);
    }
  }
  for (const std::string& id : ids) {
    co_await snapshots.remove(id);
  }
}

}  // namespace mayfly::agent::hosting
