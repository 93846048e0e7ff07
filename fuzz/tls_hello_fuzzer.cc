// A guest's TLS hello. Whatever name OpenSSL finds in what went on must have been checked.
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "fuzz/inspected.h"
#include "tests/agent/gateway/hellos.h"

namespace mayfly::fuzz {
namespace {

int note_names(SSL* ssl, int*, void*) {
  const unsigned char* bytes = nullptr;
  std::size_t size = 0;
  if (::SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &bytes, &size) == 1) {
    static_cast<std::string*>(SSL_get_app_data(ssl))->assign(bytes, bytes + size);
  }
  return SSL_CLIENT_HELLO_ERROR;
}

/// The content of the server name extension, if a real server gets as far as that.
std::string names_seen_by_server(std::string_view wire) {
  static SSL_CTX* const kContext = ::SSL_CTX_new(::TLS_server_method());
  ::SSL_CTX_set_client_hello_cb(kContext, note_names, nullptr);
  const std::shared_ptr<SSL> ssl(::SSL_new(kContext), ::SSL_free);
  std::string names;
  SSL_set_app_data(ssl.get(), &names);
  ::SSL_set_bio(ssl.get(), ::BIO_new_mem_buf(wire.data(), static_cast<int>(wire.size())),
                ::BIO_new(::BIO_s_null()));
  ::SSL_accept(ssl.get());
  ::ERR_clear_error();
  return names;
}

std::string make_hello(Input& input) {
  std::string extensions;
  for (auto count = input.below(4); count > 0; --count) {
    if (input.flag()) {
      extensions += input.ConsumeBytesAsString(2);
      extensions += tests::with_length(2, input.bytes(8));
    } else {
      std::string entries = tests::name_entry(input.one_in(4) ? input.bytes(8) : "a.test");
      entries += input.one_in(8) ? tests::name_entry("b.test") : "";
      extensions += tests::name_extension(entries);
    }
  }
  std::string message = tests::hello_message(extensions);
  input.damage(message);
  std::string wire = tests::in_records(message, 200 - input.below(200));
  input.damage(wire);
  return wire;
}

}  // namespace

void fuzz(Input& input) {
  std::string wire = input.one_in(8) ? input.bytes(64) : "";
  wire += make_hello(input);
  wire += input.bytes(16);
  const std::string answer = input.bytes(48);
  const Inspected seen = inspect_whole_and_split(input, wire, answer);
  if (seen.protocol != agent::gateway::Protocol::kHttp) {
    require(wire.starts_with(seen.passed), "what is not HTTP goes on untouched");
  }
  if (const std::string names = names_seen_by_server(seen.passed); !names.empty()) {
    require(!seen.hosts.empty() && names == tests::with_length(2, tests::name_entry(seen.hosts[0])),
            "the server sees only the name that was checked");
  }
}

}  // namespace mayfly::fuzz
