// Gets sandboxes for one client and one spec, and keeps its shared folders in step with them.
#pragma once

#include <memory>

#include "api/mcp/hub.h"

namespace mayfly::agent::hosting {

using api::mcp::Hub;

class SessionContext : public std::enable_shared_from_this<SessionContext> {
 public:
  using Make = SharedTask<Sandbox>::Make;

  /// Throws kForbidden if the client's key lacks a scope that the spec needs.
  SessionContext(Hub& hub, Spec spec, std::shared_ptr<Client> client);

  Hub& hub() const { return hub_; }
  Services& services() const { return hub_.agent().services(); }
  const Spec& spec() const { return spec_; }
  const std::shared_ptr<Client>& client() const { return client_; }

  /// As whom the sandboxes are made and used.
  const Caller& owner() const { return owner_; }

  /// Null if the spec names a built-in one. Good until the next co_await.
  const TenantTemplate* own_template();

  /// As lists of sandboxes and snapshots show it.
  std::string server_name() const;
  /// For a snapshot of the server. Lists show what comes before the digest.
  std::string purpose_of(std::string_view kind, std::string_view digest) const;

  /// Whether the client has had a lasting sandbox, which is only then checked against the spec.
  bool has_joined() const { return has_joined_; }
  void note_joined() { has_joined_ = true; }

  Task<SandboxLease> create(NewSandbox wanted);

  /// A fork of what `make` gave the first time, which lies paused for as long as this lasts.
  Task<SandboxLease> copy_of_original(Make make);

  /// The id of the owner's snapshot for that purpose and version. If there is none, it is taken of
  /// what `make` gives, in place of other versions.
  Task<std::string> snapshot_for(std::string purpose, std::string version, Make make);
  /// Also the oldest for any purpose, if there are many.
  Task<> drop_snapshots_for(std::string purpose, std::string but_for_id = {});

  /// Before and after each call. Both return notes for the model.
  Task<std::string> sync_in(const Sandbox& sandbox);
  Task<std::string> sync_out(const Sandbox& sandbox);

 private:
  SandboxLease lease(SandboxRef sandbox);
  std::string find_snapshot(const std::string& purpose) const;

  static Task<SandboxLease> make_and_pause(std::shared_ptr<SessionContext> self, Make make);
  static Task<std::shared_ptr<std::string>> make_and_save(std::shared_ptr<SessionContext> self,
                                                          std::string purpose, std::string version,
                                                          Make make);

  Hub& hub_;
  const Spec spec_;
  std::shared_ptr<Client> client_;
  Caller owner_;
  SharedTask<Sandbox> original_;
  /// The client that last brought the shared folders in for this one.
  std::weak_ptr<Client> syncer_;
  bool has_joined_ = false;
};

}  // namespace mayfly::agent::hosting
