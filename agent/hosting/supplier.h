// Gets sandboxes for one client and one spec, and keeps its shared folders in step with them.
#pragma once

#include <memory>

#include "api/mcp/hub.h"

namespace mayfly::api::mcp {

class Supplier : public std::enable_shared_from_this<Supplier> {
 public:
  using Make = Lazy<agent::Sandbox>::Make;

  /// Throws kForbidden if the client's key lacks a scope that the spec needs.
  Supplier(Hub& hub, Spec spec, std::shared_ptr<Client> client);

  Hub& hub() const { return hub_; }
  agent::Services& services() const { return hub_.agent().services(); }
  const Spec& spec() const { return spec_; }
  const std::shared_ptr<Client>& client() const { return client_; }

  /// As whom the sandboxes are made and used.
  const agent::Caller& owner() const { return owner_; }

  /// Null if the spec names a built-in one. Good until the next co_await.
  const agent::TenantTemplate* own_template();

  /// As lists of sandboxes and snapshots show it.
  std::string server_name() const;
  /// For a snapshot of the server. Lists show what comes before the digest.
  std::string purpose_of(std::string_view kind, std::string_view digest) const;

  /// Whether the client has had a lasting sandbox, which is only then checked against the spec.
  bool has_joined() const { return has_joined_; }
  void note_joined() { has_joined_ = true; }

  Task<Lease> create(agent::NewSandbox wanted);

  /// A fork of what `make` gave the first time, which lies paused for as long as this lasts.
  Task<Lease> copy_of_original(Make make);

  /// The id of the owner's snapshot for that purpose and version. If there is none, it is taken of
  /// what `make` gives, in place of other versions.
  Task<std::string> snapshot_for(std::string purpose, std::string version, Make make);
  /// Also the oldest for any purpose, if there are many.
  Task<> drop_snapshots_for(std::string purpose, std::string but_for_id = {});

  /// Before and after each call. Both return notes for the model.
  Task<std::string> bring_in(const agent::Sandbox& sandbox);
  Task<std::string> take_back(const agent::Sandbox& sandbox);

 private:
  Lease lease(agent::SandboxRef sandbox);
  std::string find_snapshot(const std::string& purpose) const;

  static Task<Lease> make_and_pause(std::shared_ptr<Supplier> self, Make make);
  static Task<std::shared_ptr<std::string>> make_and_save(std::shared_ptr<Supplier> self,
                                                          std::string purpose, std::string version,
                                                          Make make);

  Hub& hub_;
  const Spec spec_;
  std::shared_ptr<Client> client_;
  agent::Caller owner_;
  Lazy<agent::Sandbox> original_;
  /// The client that last brought the shared folders in for this one.
  std::weak_ptr<Client> syncer_;
  bool has_joined_ = false;
};

}  // namespace mayfly::api::mcp
