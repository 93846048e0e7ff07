// A guest's DNS queries, and the names that they lead the gateway to decide on and remember.
#include "agent/gateway/decision.h"
#include "agent/gateway/dns.h"
#include "agent/gateway/fake_ips.h"
#include "fuzz/input.h"

namespace mayfly::fuzz {
namespace {

namespace gateway = agent::gateway;

std::string some_query(Input& input) {
  std::string packet("id\1\0\0\1\0\0\0\0\0\0", 12);
  for (std::uint64_t labels = input.below(6); labels > 0; --labels) {
    const std::string label =
        input.one_in(4) ? input.bytes(70)
                        : input.PickValueInArray({"a", "Example", "org", "1", "example.org"});
    packet += static_cast<char>(input.mostly(label.size())) + label;
  }
  packet.append({'\0', '\0', static_cast<char>(input.mostly(1)), '\0', '\1'});
  packet += input.bytes(16);
  input.damage(packet);
  packet.resize(input.one_in(8) ? input.below(packet.size()) : packet.size());
  return packet;
}

}  // namespace

void fuzz(Input& input) {
  const std::string packet = some_query(input);
  const auto question = gateway::read_question(packet);
  if (!question) {
    return;
  }
  require(packet.starts_with(question->wire), "a question is the start of its packet");
  const std::string refusal = gateway::deny(*question);
  require(refusal.size() == question->wire.size(), "a refusal adds nothing to the question");
  require(!gateway::read_question(refusal), "a reply is never replied to");
  if (question->name.empty()) {
    return;
  }
  require(agent::canonical_host(question->name) == question->name, "a name has one form");

  const gateway::Policy policy{.allow = {gateway::Rule::parse("*.example.org")}};
  require(gateway::decide(policy, {}, {.host = question->name}).allowed ==
              question->name.ends_with(".example.org"),
          "exactly the allowed names can be looked up");
  gateway::FakeIps names;
  const agent::Address address = names.address_for(question->name);
  require(names.name_at(address) == question->name, "a fake IP leads back to its name");
  require(gateway::answer(*question, address).size() <= 512, "an answer fits a plain UDP packet");
}

}  // namespace mayfly::fuzz
