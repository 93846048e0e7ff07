// The SandboxService of a host in a fleet. It decides which host serves each operation, and then
// either lets the local service do it or throws ServedElsewhere with a voucher.
#pragma once

#include <string>
#include <string_view>

#include "agent/fleet/fleet.h"
#include "agent/sandbox/service.h"

namespace mayfly::agent::fleet {

struct VouchedRequest {
  /// The id of the host that receives it.
  std::string_view host_id;
  std::string_view method;
  std::string_view target;
};

/// A voucher proves to one host that another host of its fleet has sent a request. It is an HMAC of
/// the request's method and target, under the fleet's key.
std::string make_voucher(const std::string& key, const VouchedRequest& request, bool is_operator);

/// Returns whether the request is the operator's. Throws kUnauthorized for a wrong voucher.
bool check_voucher(const std::string& key, const VouchedRequest& request, std::string_view voucher);

class FleetService : public SandboxService {
 public:
  FleetService(HostState& host, Fleet& fleet) : SandboxService(host), fleet_(fleet) {}

  Task<> authenticate(RequestContext& context, std::optional<std::string> key) override;

  Task<SandboxHandle> create(RequestContext& context, NewSandbox wanted) override;
  Task<SandboxHandle> open(RequestContext& context, std::string id, Intent intent) override;
  Task<SandboxInfo> describe(RequestContext& context, std::string id) override;
  Task<> remove(RequestContext& context, std::string id, std::string reason) override;
  Task<std::unique_ptr<FleetHandle>> fleet(RequestContext& context,
                                           std::optional<std::string> host_name) override;

  Task<> catch_up() override { return fleet_.catch_up(); }
  Task<> take_over(const RequestContext& context, std::string id) override;
  std::vector<std::string> other_hosts() const override;
  void locate_wanted_host(const RequestContext& context) override;
  std::string id_prefix() const override { return fleet_.hosts.id() + "-"; }
  void locate_id(const RequestContext& context, const std::string& id) override;
  void locate_name(const RequestContext& context, const std::string& name) override;
  Task<> locate_preview(const RequestContext& context, std::string sandbox_id) override;

 private:
  void add_remote(const SandboxFilter& wanted, SandboxInfos& found) const override;

  /// Returns only if `host` is this one, or is missing.
  void send_to(const RequestContext& context, const std::optional<Member>& host);
  /// Throws kNotFound.
  Member host_named(const std::string& name) const;
  std::optional<Member> wanted_host(const RequestContext& context) const;
  Needs needs_of(const Caller& caller, const NewSandbox& wanted) const;

  std::optional<Member> host_of(const std::string& sandbox_id) const;

  Task<std::optional<SandboxInfo>> find_remote(std::string id);
  Task<std::optional<SandboxInfo>> find_remote_for(const RequestContext& context, std::string id);
  Task<std::optional<SandboxInfo>> locate_record(RequestContext& context, std::string id);
  Task<> follow(const RequestContext& context, const SandboxInfo& remote);
  Task<> rescue(const RequestContext& context, const SandboxInfo& remote);

  Fleet& fleet_;
};

}  // namespace mayfly::agent::fleet
