#include "agent/sandbox/one_shot.h"

#include <nlohmann/json.hpp>

#include "agent/guest/guest_call.h"
#include "agent/sandbox/audited_call.h"
#include "agent/sandbox/origin.h"
#include "agent/store/full_disk.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace control = protocol::control;
namespace guest = protocol::guest;

base::Fd scratch_in(const Path& folder) { return base::open_file(folder, O_TMPFILE | O_RDWR); }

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
    spec_ = spec_of(*template_);
    details_["digest"] = template_->digest;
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
    const Quotas::Share memory = services_.quotas.take_memory(caller_.tenant, spec_.memory_bytes);
    bool is_plugged = false;
    if (!call_.network.unplugged) {
      is_plugged = co_await services_.networks.are_possible();
    }
    co_await start_vm();

    gateway::Gateway gateway = make_gateway();
    const gateway::Denials::Collector denials(gateway.denials());
    WakeInfo wake_info{id_, link_after_restore(is_plugged, stack_), gateway.certificate()};
    // The work is sent without waiting for the restore, so it is there when the guest wakes.
    co_await vmm_->supervise(first_of(converse(std::move(wake_info), gateway), attend(gateway)));
    outcome_.denied = denials.seen();
    timings_.queue = vmm_->started_at() - received_;
    timings_.run = code_ended_at_ - vmm_->started_at() - timings_.start;
    timings_.artifacts = Clock::now() - code_ended_at_;
    outcome_.timings = std::move(timings_);
    co_return outcome_;
  }

  Standby kind() const {
    const auto request = [source = template_, stack = stack_, folder = services_.config.state_dir] {
      control::Restore restore = source ? restore_request(*source, scratch_in(folder))
                                        : stack.restore_request(scratch_in(folder));
      restore.track_writes = false;
      restore.taps_on_demand = true;
      return restore;
    };
    return {.name = template_ ? template_->digest : stack_.state->name(),
            .vcpus = spec_.vcpus,
            .memory_bytes = spec_.memory_bytes,
            .is_built_in = template_ != nullptr,
            .request = request};
  }

  Task<> start_vm() {
    Launcher& launcher = services_.launcher;
    if (!template_) {
      co_await services_.bring(stack_);
    }
    if (call_.uses_pool && !call_.cold_boot && (vmm_ = launcher.take_ready(kind()))) {
      timings_.pooled = true;
      if (!template_) {
        vmm_->send(control::Resume());
      }
      co_return;
    }
    Task<Launcher::Handle> launch = call_.uses_pool
                                        ? launcher.launch(spec_.vcpus, spec_.memory_bytes)
                                        : launcher.launch_new(spec_.vcpus, spec_.memory_bytes);
    vmm_ = co_await std::move(launch);
    if (call_.cold_boot) {
      vmm_->send(boot_request(*template_, scratch_in(services_.config.state_dir)));
    } else {
      control::Restore request = kind().request();
      if (call_.run.language == guest::Language::kPython) {
        request.paging = control::Paging::kForCall;
      }
      vmm_->send(std::move(request));
    }
  }

  /// Most code sends no packet, and is then spared the making and the ending of a network.
  Task<> attend(gateway::Gateway& gateway) {
    co_await note_start();
    if (!call_.cold_boot) {
      co_await vmm_->until_it_wants_taps();
    }
    std::optional<Network> network;
    if (!call_.network.unplugged) {
      network = co_await services_.networks.take();
    }
    control::Replug replug;
    if (network) {
      replug.taps.push_back(std::move(network->tap));
    }
    co_await ask(std::move(replug));
    Task<> serving =
        network ? gateway.serve(std::move(network->connections), std::move(network->queries))
                : until_cancelled();
    co_await std::move(serving);
  }

  Task<control::Done> ask(control::Request request) {
    const AsyncMutex::Lock lock = co_await asking_.lock();
    vmm_->send(std::move(request));
    co_return co_await vmm_->done();
  }

  gateway::Gateway make_gateway() {
    return gateway::Gateway({.options = services_.config.gateway,
                             .dialer = services_.dialer,
                             .authority = services_.authority,
                             .audit = services_.audit,
                             .tenant = caller_.tenant,
                             .sandbox_id = id_,
                             .policy = std::move(policy_),
                             .names = std::move(names_),
                             .secrets = call_.network.secrets});
  }

  Task<> note_start() {
    try {
      const AsyncMutex::Lock lock = co_await asking_.lock();
      control::Done done = co_await vmm_->done();
      if (!timings_.pooled) {
        timings_.phases = std::move(done.phases);
      } else if (!template_) {
        co_await vmm_->done();
      }
      timings_.start = Clock::now() - vmm_->started_at();
    } catch (const base::Error& error) {
      if (error.kind() != base::ErrorKind::kCorrupt) {
        throw;
      }
      if (!template_) {
        services_.distrust(stack_);
        throw;
      }
      services_.templates.discard(*template_);
      base::fail(error.kind(), "cannot restore {}: {}. The next call will bake it again",
                 template_->snapshot_folder.string(), error.what());
    }
  }

  Task<> converse(WakeInfo wake_info, gateway::Gateway& gateway) {
    if (call_.cold_boot) {
      co_await until_booted(*vmm_);
    }
    Job job{.timeout = call_.run.timeout, .wants_artifacts = call_.wants_artifacts};
    for (std::size_t sent = 0; sent < call_.code.size(); sent += protocol::kChunkSize) {
      job.opening.emplace_back(guest::Code{call_.code.substr(sent, protocol::kChunkSize)});
    }
    job.opening.emplace_back(call_.run);
    GuestCall guest_call(GuestChannel(vmm_->connect(), std::move(wake_info)), job, input_, output_,
                         {.disk_bytes = spec_.disk_bytes});
    const auto let_down = co_await guest_call.hold();
    if (let_down) {
      // If the guest crashed, the VMM is about to say so, and that is the better message.
      co_await sleep_for(1s);
      vmm_->fail(*let_down);
    }
    outcome_ = guest_call.outcome();
    if (outcome_.timed_out && vmm_->is_disk_full()) {
      fail_for_full_disk();
    }
    code_ended_at_ = guest_call.code_ended_at();
    co_await gateway.until_delivered();
    if (call_.wants_counters) {
      auto counters = (co_await ask(control::Measure())).counters;
      timings_.counters = {counters["page_faults.minor"] + counters["page_faults.major"],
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
  Stack stack_;

  Launcher::Handle vmm_;
  /// Answers come in the order of the requests.
  AsyncMutex asking_;
  Timings timings_;
  Outcome outcome_;
  Clock::time_point code_ended_at_;
};

}  // namespace

Task<> run_once(Services& services, const Snapshots& snapshots, const Caller& caller, Call call,
                Input& input, Output output) {
  call.network.check(caller);
  call.network.add_variables(call.run.env);
  // A call on what this host knows of does not wait for etcd, or need it.
  const std::string name = base::fold(call.template_name);
  if (call.from_snapshot ? !snapshots.has(*call.from_snapshot)
                         : !services.templates.has(name) &&
                               services.tenant_templates.find(caller.tenant, name) == nullptr) {
    co_await services.catch_up();
  }
  OneShot shot(services, caller, call, input, output);
  if (call.from_snapshot) {
    shot.use(snapshots.find(caller, *call.from_snapshot));
  } else {
    co_await shot.use_template();
  }
  co_await shot.run();
}

}  // namespace mayfly::agent
