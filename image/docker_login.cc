#include "image/docker_login.h"

#include <cstdlib>
#include <filesystem>

#include <nlohmann/json.hpp>
#include <openssl/evp.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "image/budget.h"
#include "image/path.h"

namespace mayfly::image {
namespace {

std::string in_base64(const std::string& bytes) {
  std::string text(bytes.size() / 3 * 4 + 5, '\0');
  text.resize(::EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                                reinterpret_cast<const unsigned char*>(bytes.data()),
                                static_cast<int>(bytes.size())));
  return text;
}

std::string helper_for(const base::Value& config, const std::string& server) {
  const auto helpers = config.find("credHelpers");
  auto name = helpers ? helpers->find(server) : std::nullopt;
  name = name ? name : config.find("credsStore");
  return name ? name->string() : "";
}

std::optional<base::Value> ask_helper(const std::string& program, const std::string& server) {
  const base::Fd question = base::make_memory_file("registry");
  base::write_at(question, 0, base::bytes_in(server), program);
  base::Pipe answer = base::make_pipe();
  base::Process helper(
      {.argv = {program, "get"}, .descriptors = {question.get(), answer.writer.get(), -1}});
  answer.writer = {};
  const std::string text = base::read_all(answer.reader.get(), kMaxDocumentBytes, program);
  if (helper.wait() == 0) {
    return base::Value::parse_json(text, "the answer of " + program);
  }
  if (!text.contains("credentials not found")) {
    base::fail(base::ErrorKind::kInvalid, "{} failed: {}", program, in_quotes(base::trim(text)));
  }
  return std::nullopt;
}

}  // namespace

std::string docker_config_file() {
  const char* folder = std::getenv("DOCKER_CONFIG");
  const char* home = std::getenv("HOME");
  return folder != nullptr && *folder != '\0'
             ? fmt::format("{}/config.json", folder)
             : fmt::format("{}/.docker/config.json", home != nullptr ? home : "");
}

std::optional<std::string> with_helpers_login(const std::string& config_file,
                                              const std::string& registry) {
  if (std::error_code ignored; !std::filesystem::exists(config_file, ignored)) {
    return std::nullopt;
  }
  const auto config =
      base::Value::parse_json(base::read_file(config_file, kMaxDocumentBytes), config_file);
  const std::string server = registry == "docker.io" ? "https://index.docker.io/v1/" : registry;
  const std::string helper = helper_for(config, server);
  const auto login =
      helper.empty() ? std::nullopt : ask_helper("docker-credential-" + helper, server);
  if (!login || (*login)["Secret"].string().empty()) {
    return std::nullopt;
  }
  const std::string user = (*login)["Username"].string();
  const std::string secret = (*login)["Secret"].string();
  base::Json whole = config.json();
  whole["auths"][registry] =
      user == "<token>" ? base::Json{{"auth", in_base64(user + ":")}, {"identitytoken", secret}}
                        : base::Json{{"auth", in_base64(user + ":" + secret)}};
  if (config.find("credHelpers")) {
    whole["credHelpers"].erase(registry);
  }
  return base::to_json_text(whole);
}

}  // namespace mayfly::image
