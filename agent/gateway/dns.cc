#include "agent/gateway/dns.h"

// The format is RFC 1035's, section 4.1. Debian 12's c-ares reads only answers and writes only
// questions, which is the wrong way round for a server.
namespace mayfly::agent::gateway {
namespace {

constexpr std::size_t kDnsHeaderBytes = 12;
constexpr std::size_t kMaxWireNameBytes = 255;
constexpr std::size_t kMaxLabelBytes = 63;

constexpr std::uint16_t kIsResponse = 0x8000;
constexpr std::uint16_t kOpcodeBits = 0x7800;
constexpr std::uint16_t kIsAuthoritative = 0x0400;
constexpr std::uint16_t kWantsRecursion = 0x0100;
constexpr std::uint16_t kHasRecursion = 0x0080;
constexpr std::uint16_t kNoSuchName = 3;

constexpr std::uint16_t kTypeA = 1;
constexpr std::uint16_t kTypeAaaa = 28;
constexpr std::uint16_t kClassInternet = 1;
constexpr std::uint16_t kPointerToQuestion = 0xc000 | kDnsHeaderBytes;
constexpr std::uint16_t kTtlSeconds = 60;

std::uint16_t dns_word_at(std::string_view packet, std::size_t offset) {
  return static_cast<std::uint8_t>(packet[offset]) << 8 |
         static_cast<std::uint8_t>(packet[offset + 1]);
}

void append_dns_words(std::string& packet, std::initializer_list<unsigned> words) {
  for (const unsigned word : words) {
    packet += static_cast<char>(word >> 8);
    packet += static_cast<char>(word);
  }
}

std::string dns_response(const Question& question, unsigned code, unsigned answers) {
  const unsigned flags = kIsResponse | kIsAuthoritative | kHasRecursion |
                         (dns_word_at(question.wire, 2) & kWantsRecursion);
  std::string packet = question.wire.substr(0, 2);
  append_dns_words(packet, {flags | code, 1, answers, 0, 0});
  return packet + question.wire.substr(kDnsHeaderBytes);
}

}  // namespace

std::optional<Question> read_question(std::string_view packet) {
  if (packet.size() <= kDnsHeaderBytes ||
      (dns_word_at(packet, 2) & (kIsResponse | kOpcodeBits)) != 0 || dns_word_at(packet, 4) != 1) {
    return std::nullopt;
  }
  std::string dotted;
  bool hides_a_dot = false;
  std::size_t offset = kDnsHeaderBytes;
  while (const std::size_t size = static_cast<std::uint8_t>(packet[offset++])) {
    // A greater size is a pointer, and a packet's first name has nothing to point at.
    if (size > kMaxLabelBytes || offset + size >= packet.size() ||
        offset + size >= kDnsHeaderBytes + kMaxWireNameBytes) {
      return std::nullopt;
    }
    const std::string_view label = packet.substr(offset, size);
    hides_a_dot = hides_a_dot || label.contains('.');
    dotted.append(label).push_back('.');
    offset += size;
  }
  if (offset + 4 > packet.size()) {
    return std::nullopt;
  }
  // The sizes differ if blank space was trimmed.
  const auto host = canonical_host(dotted);
  const bool is_name =
      host && !hides_a_dot && host->size() + 1 == dotted.size() && !Address::parse(*host);
  const std::uint16_t type = dns_word_at(packet, offset);
  return Question{.name = is_name ? *host : "",
                  .wants_ipv4 = type == kTypeA && dns_word_at(packet, offset + 2) == kClassInternet,
                  .wants_address = type == kTypeA || type == kTypeAaaa,
                  .wire = std::string(packet.substr(0, offset + 4))};
}

std::string host_in_question(const Question& question) {
  std::string_view host = question.name;
  while (!question.wants_address && host.starts_with('_') && host.contains('.')) {
    host.remove_prefix(host.find('.') + 1);
  }
  return std::string(host);
}

std::string answer(const Question& question, const Address& address) {
  const auto v4 = address.v4();
  if (!question.wants_ipv4 || !v4) {
    return dns_response(question, 0, 0);
  }
  std::string packet = dns_response(question, 0, 1);
  append_dns_words(packet, {kPointerToQuestion, kTypeA, kClassInternet, 0, kTtlSeconds, 4,
                            *v4 >> 16, *v4 & 0xffff});
  return packet;
}

std::string deny(const Question& question) { return dns_response(question, kNoSuchName, 0); }

}  // namespace mayfly::agent::gateway
