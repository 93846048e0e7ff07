#include "vmm/firecracker/http.h"

#include <utility>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "base/error.h"
#include "vmm/firecracker/documents.h"

namespace mayfly::vmm::firecracker {
namespace {

namespace http = boost::beast::http;
using base::ErrorKind;

constexpr std::string_view kLastChunk = "0\r\n\r\n";

std::string render(std::string_view status, std::string_view json, bool is_last) {
  const std::string content =
      json.empty()
          ? ""
          : fmt::format("Content-Type: application/json\r\nContent-Length: {}\r\n", json.size());
  return fmt::format("HTTP/1.1 {}\r\nServer: mayfly-vmm\r\nConnection: {}\r\n{}\r\n{}", status,
                     is_last ? "close" : "keep-alive", content, json);
}

}  // namespace

struct HttpExchange::Parser {
  http::request_parser<http::string_body> beast;
  /// All that the request has taken, the framing of chunks included.
  std::size_t size = 0;
  bool has_invited_body = false;
};

HttpExchange::HttpExchange(Handler handler, std::size_t max_body_size)
    : handler_(std::move(handler)), max_body_size_(max_body_size) {}

HttpExchange::HttpExchange(HttpExchange&&) noexcept = default;
HttpExchange::~HttpExchange() = default;

std::optional<std::string> HttpExchange::next_reply() {
  if (finished_) {
    return std::nullopt;
  }
  try {
    if (parse()) {
      return serve();
    }
  } catch (const std::exception& error) {
    // After a request that is malformed, there is no telling where the next one starts.
    finished_ = finished_ || parser_ != nullptr;
    return render("400 Bad Request", describe_fault(error.what()), finished_);
  }
  if (parser_->beast.is_header_done() && !std::exchange(parser_->has_invited_body, true) &&
      boost::beast::iequals(parser_->beast.get()[http::field::expect], "100-continue")) {
    return "HTTP/1.1 100 Continue\r\n\r\n";
  }
  return std::nullopt;
}

/// Returns whether a whole request is there.
bool HttpExchange::parse() {
  if (!parser_) {
    parser_ = std::make_unique<Parser>();
    parser_->beast.header_limit(kMaxHeaderSize);
    parser_->beast.body_limit(max_body_size_);
  }
  // Beast asserts that it sees at least this much of a chunked body's end, which is always due.
  const auto least_input = [&] {
    return parser_->beast.is_header_done() && parser_->beast.chunked() ? kLastChunk.size() : 1;
  };
  boost::beast::error_code error;
  while (!error && !parser_->beast.is_done() && input_.size() >= least_input()) {
    const std::size_t taken = parser_->beast.put(boost::asio::buffer(input_), error);
    input_.erase(0, taken);
    parser_->size += taken;
  }
  // Beast counts only the part of a header that it has yet to take, and no chunk's framing.
  const bool is_waiting = error == http::error::need_more;
  const std::size_t framing =
      parser_->size - parser_->beast.get().body().size() + (is_waiting ? input_.size() : 0);
  if (error == http::error::header_limit || framing > kMaxHeaderSize) {
    base::fail(ErrorKind::kTooLarge, "the request's headers are larger than the limit of {} bytes",
               kMaxHeaderSize);
  }
  if (error == http::error::body_limit) {
    base::fail(ErrorKind::kTooLarge,
               "the request's body is larger than the limit of {} bytes. "
               "--http-api-max-payload-size sets it",
               max_body_size_);
  }
  if (error && !is_waiting) {
    base::fail(ErrorKind::kInvalid, "the request is not valid HTTP: {}", error.message());
  }
  return parser_->beast.is_done();
}

std::string HttpExchange::serve() {
  auto message = std::exchange(parser_, nullptr)->beast.release();
  // The client of a HEAD would take our fault's body for the start of the next reply.
  finished_ = !message.keep_alive() || message.method() == http::verb::head;
  const std::string json = handler_({.method = std::string(message.method_string()),
                                     .path = std::string(message.target()),
                                     .body = std::move(message.body())});
  return render(json.empty() ? "204 No Content" : "200 OK", json, finished_);
}

}  // namespace mayfly::vmm::firecracker
