// CallsHandle::run(): the life of a VM that serves one call. What the guest writes to its disk goes
// to a file with no name.

#include <nlohmann/json.hpp>

#include "agent/guest/guest_call.h"
#include "agent/sandbox/audited_call.h"
#include "agent/sandbox/handles.h"
#include "agent/sandbox/host_state.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

namespace guest = protocol::guest;

class OneShot {
 public:
  OneShot(Services& services, const Caller& caller, Call& call, Input& input, const Output& output)
      : services_(services), caller_(caller), call_(call), input_(input), output_(output) {}

  Task<> use_template() {
    policy_ = services_.config.default_policy;
    if (const TenantTemplate* own = find_own(services_, caller_.tenant, call_.template_name)) {
      if (call_.cold_boot) {
        base::fail(base::ErrorKind::kInvalid, "\"boot_mode\" is only for a built-in template");
      }
      spec_ = own->spec;
      stack_ = own->stack;
      details_["digest"] = stack_.digest;
      co_return;
    }
    const Progress progress = [&](std::string line) { return output_(Status{std::move(line)}); };
    template_ =
        co_await services_.templates.get(services_.templates.find(call_.template_name), progress);
    spec_ = template_->spec;
    details_["digest"] = template_->files->digest;
  }

  void use(Snapshot snapshot) {
    spec_ = snapshot.config.spec;
    call_.run.env.merge(snapshot.config.env);
    policy_ = std::move(snapshot.config.policy);
    names_ = std::move(snapshot.config.names);
    details_["from_snapshot"] = snapshot.id;
    details_["digest"] = snapshot.stack.digest;
    stack_ = std::move(snapshot.stack);
  }

  Task<> run() {
    details_["sandbox"] = id_;
    details_["template"] = spec_.template_name;
    policy_ = call_.network.policy.value_or(policy_);
    if (!call_.network.unplugged) {
      co_await services_.require_network_for(policy_);
    }
    add_network_details(details_, policy_, call_.network.secrets);
    const AuditedCall what{"run", call_.code, call_.run.env, call_.network.secrets, details_};
    co_await run_audited(services_.audit, caller_, what, run_in_new_vm(), output_);
  }

 private:
  Task<Outcome> run_in_new_vm() {
    const auto gateway = std::make_shared<gateway::Gateway>(
        gateway::Gateway::Parts{.options = services_.config.gateway,
                                .dialer = services_.dialer,
                                .authority = services_.authority,
                                .audit = services_.audit,
                                .tenant = caller_.tenant,
                                .sandbox_id = id_,
                                .policy = std::move(policy_),
                                .names = std::move(names_),
                                .secrets = call_.network.secrets,
                                .connections = &services_.quotas.egress_connections()});
    const gateway::Denials::Collector denials(gateway->denials());
    VmOptions options = vm_options();
    if (!call_.network.unplugged) {
      options.gateway = gateway;
    }
    if (!template_) {
      co_await services_.fetch_and_verify(stack_);
    }
    vm_ = co_await services_.runtime.start(std::move(options));
    try {
      co_await vm_->supervise(run_code(*gateway));
    } catch (const base::Error& error) {
      if (error.kind() == base::ErrorKind::kCorrupt && !vm_->has_started()) {
        discard_source(error);
      }
      throw;
    }
    outcome_.denied = denials.seen();
    Timings& timings = outcome_.timings;
    timings.pooled = vm_->startup().is_pooled;
    timings.phases = vm_->startup().phases;
    timings.queue = vm_->started_at() - received_;
    timings.start = vm_->startup().duration;
    timings.run = code_ended_at_ - vm_->started_at() - timings.start;
    timings.artifacts = Clock::now() - code_ended_at_;
    co_return outcome_;
  }

  VmOptions vm_options() const {
    VmOptions options{.spec = spec_,
                      .uses_pool = call_.uses_pool,
                      .quota = services_.quotas.take_memory(caller_.tenant, spec_.memory_bytes),
                      .tenant = caller_.tenant};
    if (!template_) {
      options.source = stack_;
    } else if (call_.cold_boot) {
      options.source = ColdBoot{template_->files};
    } else {
      options.source = BakedTemplate{template_->files};
    }
    if (call_.run.language == guest::Language::kPython) {
      options.paging = protocol::control::Paging::kForCall;
    }
    return options;
  }

  /// For a source that the VMM could not restore.
  void discard_source(const base::Error& error) {
    if (!template_) {
      services_.distrust(stack_);
      return;
    }
    services_.templates.discard(*template_);
    base::fail(error.kind(), "cannot restore {}: {}. The next call will bake it again",
               template_->snapshot_folder.string(), error.what());
  }

  /// The code is sent without waiting for the restore, so that it is there when the guest wakes.
  Task<> run_code(gateway::Gateway& gateway) {
    WakeInfo wake_info{id_, vm_->link(), gateway.certificate()};
    if (call_.cold_boot) {
      co_await vm_->until_booted();
    }
    services_.running_calls.emplace(id_, vm_);
    const base::ScopeExit leave([this] { services_.running_calls.erase(id_); });
    Job job{.timeout = call_.run.timeout, .wants_artifacts = call_.wants_artifacts};
    for (std::size_t sent = 0; sent < call_.code.size(); sent += protocol::kChunkSize) {
      job.opening.emplace_back(guest::Code{call_.code.substr(sent, protocol::kChunkSize)});
    }
    job.opening.emplace_back(call_.run);
    GuestCall guest_call(GuestChannel(vm_->connect_until_killed(), std::move(wake_info)), job,
                         input_, output_,
                         {.disk_bytes = spec_.disk_bytes,
                          .now = vm_->clock(),
                          .time_held = std::bind_front(&Vm::time_held, vm_.get())});
    const auto fault = co_await guest_call.run();
    if (fault) {
      co_await vm_->blame_guest(*fault);
    }
    outcome_ = guest_call.outcome();
    if (outcome_.timed_out) {
      vm_->require_room();
    }
    code_ended_at_ = guest_call.code_ended_at();
    co_await gateway.until_delivered();
    if (call_.wants_counters) {
      auto counters = (co_await vm_->measure()).counters;
      outcome_.timings.counters = {counters["page_faults.minor"] + counters["page_faults.major"],
                                   counters["kvm.exits"]};
    }
  }

  Services& services_;
  const Caller& caller_;
  Call& call_;
  Input& input_;
  const Output& output_;

  const Clock::time_point received_ = Clock::now();
  const std::string id_ = new_id("sb");
  base::Json details_;
  VmSpec spec_;
  gateway::Policy policy_;
  gateway::FakeIps names_;
  /// One or the other.
  std::shared_ptr<const Template> template_;
  LayerStack stack_;

  /// It is killed only after the Outcome has been delivered, so the client does not wait for that.
  std::shared_ptr<Vm> vm_;
  Outcome outcome_;
  Clock::time_point code_ended_at_;
};

}  // namespace

Task<> CallsHandle::run(Call call, Input& input, Output output) const {
  call.network.check(caller());
  call.network.add_variables(call.run.env);
  // A call on what this host knows of does not wait for etcd, or need it.
  const bool is_known = call.from_snapshot
                            ? host_.snapshots.has(*call.from_snapshot)
                            : TemplatesHandle(host_, context_).has(base::fold(call.template_name));
  if (!is_known) {
    co_await host_.services.catch_up();
  }
  OneShot shot(host_.services, caller(), call, input, output);
  if (call.from_snapshot) {
    shot.use(host_.snapshots.find(caller(), *call.from_snapshot));
  } else {
    co_await shot.use_template();
  }
  co_await shot.run();
}

}  // namespace mayfly::agent
