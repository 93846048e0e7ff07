// A guest's DNS queries, and the answers that the gateway makes up for them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "agent/net/address.h"

namespace mayfly::agent::gateway {

struct Question {
  /// In the form of Destination::host; empty if the query holds bytes that no name may have.
  std::string name;
  bool wants_ipv4 = false;
  /// Of either family.
  bool wants_address = false;
  /// The query's header and question, as they came.
  std::string wire;
};

/// Nothing for a packet that deserves no answer.
std::optional<Question> read_question(std::string_view packet);

/// The host that a question is about: example.org for one about a service there, such as the SRV
/// record of _http._tcp.example.org. Otherwise it is the question's name.
std::string host_in_question(const Question& question);

/// The name exists. Only a question for IPv4 is told the address.
std::string answer(const Question& question, const Address& address);

/// There is no such name. Resolvers and installers retry any other kind of refusal.
std::string deny(const Question& question);

}  // namespace mayfly::agent::gateway
