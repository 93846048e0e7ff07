#include "agent/gateway/filters/part_codec.h"

#include "agent/net/http_parser.h"

namespace mayfly::agent::gateway {

Part read_part(Parser& parser, std::string_view& bytes, bool joins_chunks) {
  const bool had_head = parser.has_head();
  Part part;
  try {
    while (!bytes.empty() && !parser.is_done() && parser.has_head() == had_head &&
           (joins_chunks || part.body.empty())) {
      part.body += parser.take(bytes);
    }
  } catch (const base::Error& error) {
    refuse("{}", error.what());
  }
  if (parser.has_head() && !had_head) {
    part.head = parser.take_head();
  }
  if (parser.is_done()) {
    part.trailers = parser.trailers();
    part.state = Part::State::kComplete;
  }
  return part;
}

bool ends_with_connection(const Head& reply) {
  return reply.folded("transfer-encoding").empty() && reply.folded("content-length").empty();
}

void fail_unsearchable_reply(const base::Error& why) {
  base::fail(base::ErrorKind::kSystem, "the server's reply cannot be cleared of secrets: {}",
             why.what());
}

std::string head_text(const Head& head) {
  const std::string_view version = head.is_http_1_0 ? "HTTP/1.0" : "HTTP/1.1";
  const std::string fields = fields_text(head.fields);
  return head.method.empty()
             ? fmt::format("{} {:03} {}\r\n{}", version, head.status, head.reason, fields)
             : fmt::format("{} {} {}\r\n{}", head.method, head.target, version, fields);
}

void PartWriter::write(Part& part, std::string& out, bool has_body) {
  if (part.head) {
    is_chunked_ = has_body && part.head->folded("transfer-encoding").ends_with("chunked");
    out += head_text(*part.head);
  }
  if (is_chunked_ && !part.body.empty()) {
    part.body = chunk_of(part.body);
  }
  if (out.empty()) {
    out = std::move(part.body);
  } else {
    out += part.body;
  }
  if (is_chunked_ && part.state == Part::State::kComplete) {
    out += "0\r\n" + fields_text(part.trailers);
  }
}

}  // namespace mayfly::agent::gateway
