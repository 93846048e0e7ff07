#include "agent/sandboxes/one_shot.h"

#include <nlohmann/json.hpp>

#include "agent/sandboxes/audited_call.h"
#include "agent/sandboxes/conversation.h"
#include "agent/templates/origin.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace guest = protocol::guest;

class OneShot {
 public:
  OneShot(Services& services, const Caller& caller, Call& call, Input& input, const Output& output)
      : services_(services), caller_(caller), call_(call), input_(input), output_(output) {}

  Task<> use_template() {
    policy_ = services_.config.default_policy;
    if (const OwnTemplate* own = find_own(services_, caller_.tenant, call_.template_name)) {
      if (call_.cold_boot) {
        base::fail(base::ErrorKind::kInvalid, "\"boot_mode\" is only for a built-in template");
      }
      model_ = own->model;
      stack_ = own->stack;
      details_["digest"] = stack_.digest;
      co_return;
    }
    const Progress progress = [&](std::string line) { return output_(Status{std::move(line)}); };
    template_ =
        co_await services_.templates.get(services_.templates.find(call_.template_name), progress);
    model_ = model_of(*template_);
    details_["digest"] = template_->digest;
  }

  void use(Snapshot snapshot) {
    model_ = snapshot.heritage.model;
    call_.run.env.merge(snapshot.heritage.env);
    policy_ = std::move(snapshot.heritage.policy);
    names_ = std::move(snapshot.heritage.names);
    details_["from_snapshot"] = snapshot.id;
    details_["digest"] = snapshot.stack.digest;
    stack_ = std::move(snapshot.stack);
  }

  Task<> run() {
    details_["sandbox"] = id_;
    details_["template"] = model_.template_name;
    policy_ = call_.reach.policy.value_or(policy_);
    if (!call_.reach.unplugged) {
      co_await services_.require_network_for(policy_);
    }
    add_reach(details_, policy_, call_.reach.secrets);
    const AuditedCall what{"run", call_.code, call_.run.env, call_.reach.secrets, details_};
    co_await run_audited(services_.audit, caller_, what, run_in_new_vm(), output_);
  }

 private:
  Task<Outcome> run_in_new_vm() {
    const Quotas::Share memory = services_.quotas.take_memory(caller_.tenant, model_.memory_bytes);
    vmm_ = co_await services_.launcher.launch(model_.vcpus, model_.memory_bytes);
    std::optional<Network> network;
    if (!call_.reach.unplugged) {
      network = co_await services_.networks.take();
    }
    start_vm(network);

    egress::Gateway gateway = make_gateway();
    const egress::Denials::Watch denials(gateway.denials());
    Waking waking{id_, link_after_restore(network, stack_), gateway.certificate()};
    Task<> serving = network ? gateway.serve(*std::move(network)) : until_cancelled();
    // The work is sent without waiting for the restore, so it is there when the guest wakes.
    co_await vmm_->supervise(
        first_of(both(converse(std::move(waking), gateway), note_start()), std::move(serving)));
    outcome_.denied = denials.seen();
    timings_.queue = vmm_->started_at() - received_;
    timings_.run = code_ended_at_ - vmm_->started_at() - timings_.start;
    timings_.artifacts = Clock::now() - code_ended_at_;
    outcome_.timings = std::move(timings_);
    co_return outcome_;
  }

  void start_vm(std::optional<Network>& network) {
    std::vector<base::Fd> taps;
    if (network) {
      taps.push_back(std::move(network->tap));
    }
    base::Fd scratch = base::open_file(services_.config.state_dir, O_TMPFILE | O_RDWR);
    if (call_.cold_boot) {
      protocol::control::Boot request = boot_request(*template_, std::move(scratch));
      request.unplugged -= taps.size();
      request.taps = std::move(taps);
      vmm_->send(std::move(request));
    } else {
      protocol::control::Restore request = template_
                                               ? restore_request(*template_, std::move(scratch))
                                               : stack_.restore_request(std::move(scratch));
      request.taps = std::move(taps);
      vmm_->send(std::move(request));
    }
  }

  egress::Gateway make_gateway() {
    return egress::Gateway({.config = services_.config,
                            .outside = services_.outside,
                            .authority = services_.authority,
                            .audit = services_.audit,
                            .tenant = caller_.tenant,
                            .sandbox_id = id_,
                            .policy = std::move(policy_),
                            .names = std::move(names_),
                            .secrets = call_.reach.secrets});
  }

  Task<> note_start() {
    try {
      protocol::control::Done done = co_await vmm_->done();
      timings_.start = Clock::now() - vmm_->started_at();
      timings_.phases = std::move(done.phases);
    } catch (const base::Error& error) {
      if (!template_ || error.kind() != base::ErrorKind::kCorrupt) {
        throw;
      }
      services_.templates.discard(*template_);
      base::fail(error.kind(), "cannot restore {}: {}. The next call will bake it again",
                 template_->snapshot_folder.string(), error.what());
    }
  }

  Task<> converse(Waking waking, egress::Gateway& gateway) {
    if (call_.cold_boot) {
      co_await until_booted(*vmm_);
    }
    Job job{.timeout = call_.run.timeout, .wants_artifacts = call_.wants_artifacts};
    for (std::size_t sent = 0; sent < call_.code.size(); sent += protocol::kChunkSize) {
      job.opening.emplace_back(guest::Code{call_.code.substr(sent, protocol::kChunkSize)});
    }
    job.opening.emplace_back(call_.run);
    Conversation conversation(GuestChannel(vmm_->connect(), std::move(waking)), job, input_,
                              output_, {.disk_bytes = model_.disk_bytes});
    const auto let_down = co_await conversation.hold();
    if (let_down) {
      // If the guest crashed, the VMM is about to say so, and that is the better message.
      co_await sleep_for(1s);
      vmm_->fail(*let_down);
    }
    outcome_ = conversation.outcome();
    code_ended_at_ = conversation.code_ended_at();
    co_await gateway.until_delivered();
  }

  Services& services_;
  const Caller& caller_;
  Call& call_;
  Input& input_;
  const Output& output_;

  const Clock::time_point received_ = Clock::now();
  const std::string id_ = new_id("sb");
  base::Json details_;
  Model model_;
  egress::Policy policy_;
  egress::StandIns names_;
  /// One or the other.
  std::shared_ptr<const Template> template_;
  Stack stack_;

  Launcher::Handle vmm_;
  Timings timings_;
  Outcome outcome_;
  Clock::time_point code_ended_at_;
};

}  // namespace

Task<> run_once(Services& services, const Snapshots& snapshots, const Caller& caller, Call call,
                Input& input, Output output) {
  call.reach.check(caller);
  call.reach.add_variables(call.run.env);
  OneShot shot(services, caller, call, input, output);
  if (call.from_snapshot) {
    shot.use(snapshots.find(caller, *call.from_snapshot));
  } else {
    co_await shot.use_template();
  }
  co_await shot.run();
}

}  // namespace mayfly::agent
