// mayfly template. An image is fetched and unpacked here, with the user's own credentials and
// files, so the agent never opens a path or a registry that a client names.

#include <unistd.h>

#include <csignal>

#include <nlohmann/json.hpp>

#include "api/cli/arguments.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/network.h"
#include "api/cli/output.h"
#include "api/cli/sandbox_files.h"
#include "api/cli/uploads.h"
#include "api/wire/run_stream.h"
#include "base/bytes.h"
#include "base/file.h"
#include "base/process.h"
#include "base/random.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr std::string_view kTemplatesPath = "/v1/templates";

/// A build that was interrupted leaves its sandbox for this long.
constexpr int kBuildTtlSeconds = 120;

struct TemplateOptions {
  Command& command;
  std::string& name = command.add<std::string>("NAME", "It replaces any template of this name");
  OptionalText& image =
      command.add<OptionalText>("--image REF", "An image's name, oci:DIR or docker-archive:FILE");
  OptionalText& from =
      command.add<OptionalText>("--from TEMPLATE", "Start from this template instead");
  Words& put =
      command.add<Words>("--put LOCAL[:GUEST]", "Copy a file or folder in, before the steps");
  Words& steps =
      command.add<Words>("--run LINE", "A step for the shell, which runs as root in a VM");
  NetworkFlags& network = command.network();
  std::optional<unsigned>& cpus = command.count("--cpus N", UINT16_MAX, "Processors (1)");
  OptionalText& memory =
      command.add<OptionalText>("--memory SIZE", "RAM, such as 2G (1G, or that of --from)");
  OptionalText& disk =
      command.add<OptionalText>("--disk SIZE", "The disk of an --image (2G more than it holds)");
};

/// Returns the disk, which has no name any more, and adds what the image says to `request`.
base::Fd unpack_image(const std::string& reference, const OptionalText& disk, base::Json& request) {
  agent::make_private_folder(agent::cache_folder());
  const agent::Path file = agent::cache_folder() / ("unpacking-" + base::random_hex(8));
  const base::ScopeExit tidy([&] { ::unlink(file.c_str()); });
  base::Pipe report = base::make_pipe();
  base::Command command{.argv = {agent::install_folder() / "bin/mayfly-image", reference, file},
                        .descriptors = {-1, report.writer.get(), STDERR_FILENO},
                        .death_signal = SIGTERM};
  if (disk) {
    command.argv.push_back(std::to_string(read_mebibytes(*disk, "--disk") * base::kMiB));
  }
  base::Process unpacker(command);
  report.writer = {};
  const std::string text = base::read_all(report.reader.get(), base::kMiB, "the image's settings");
  if (unpacker.wait() != 0) {
    base::fail(base::ErrorKind::kInvalid, "cannot use the image {}", base::printable(reference));
  }

  base::Fd unpacked = base::open_file(file);
  const auto image = base::Value::parse_json(text, "the image's settings");
  Words variables = image["env"].strings();
  std::erase_if(variables, [](const std::string& each) { return !each.contains('='); });
  request["env"] = read_pairs(variables, "the image's Env");
  request["user"] = image["user"].string();
  request["workdir"] = image["workdir"].string();
  request["sources"] = image["digests"].strings();
  request["disk_mb"] = base::file_size(unpacked, "the image") / base::kMiB;
  return unpacked;
}

/// Sends the disk without its holes. Returns false if the agent has stopped reading.
bool send_disk(Client& client, const base::Fd& disk) {
  std::string piece;
  for (off_t at = 0; (at = ::lseek(disk.get(), at, SEEK_DATA)) >= 0;) {
    const off_t hole = base::check(::lseek(disk.get(), at, SEEK_HOLE), "cannot read the image");
    const off_t size = std::min<off_t>(hole - at, base::kMiB);
    piece = base::as_text(base::bytes_of(at));
    piece.resize(sizeof(at) + size);
    base::read_at(disk, at, std::as_writable_bytes(std::span(piece).last(size)), "the image");
    if (!client.send_piece(frame_of(FrameType::kData, piece))) {
      return false;
    }
    at += size;
  }
  if (errno != ENXIO) {
    base::fail_errno("cannot read the image");
  }
  return true;
}

/// Returns the id of the sandbox in which the steps run.
std::string start_building(const TemplateOptions& options) {
  base::Json request = {{"name", options.name}, {"ttl_seconds", kBuildTtlSeconds}};
  set_if_given(request, "cpu", options.cpus);
  if (options.memory) {
    request["memory_mb"] = read_mebibytes(*options.memory, "--memory");
  }
  add_network_details(request, options.network);
  if (!options.image) {
    request["from"] = options.from.value_or("");
    Client client = connect_to_agent();
    show_status("starting the sandbox; a template's first use builds it, which takes minutes");
    return client.ask("POST", "/v1/builds", base::to_json_text(request))["id"].string();
  }
  const base::Fd disk = unpack_image(*options.image, options.disk, request);
  Client client = connect_to_agent();
  show_status("booting the image; the first VM builds the kernel, which takes minutes");
  client.start_stream("POST", "/v1/builds/image", kFramesType);
  if (client.send_piece(frame_of(FrameType::kRequest, base::to_json_text(request))) &&
      send_disk(client, disk) && client.send_piece(frame_of(FrameType::kGo))) {
    client.send_end();
  }
  return base::Value::parse_json(client.receive_all(), "the agent's reply")["id"].string();
}

void run_step(const std::string& sandbox, const std::string& step) {
  show_message("running " + base::printable(step));
  // Our own stdout is for the report.
  const base::Fd report(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  const base::ScopeExit take_back([&] { ::dup2(report.get(), STDOUT_FILENO); });
  const ExecOptions options{.sandbox = sandbox, .line = step, .remedy = "--allow"};
  if (const int status = exec(options, {}); status != 0) {
    base::fail(base::ErrorKind::kInvalid, "the step exited with {}, so no template was changed",
               status);
  }
}

Row template_row(const base::Value& each) {
  const std::string created = text_in(each, "created_at");
  return {each["name"].string(), fmt::format("{}", each["cpu"].number()),
          size_text(each["memory_mb"].integer<std::uint32_t>() * base::kMiB),
          created.empty() ? "built in" : age_text(created), text_in(each, "digest").substr(0, 19)};
}

void build_template(const TemplateOptions& options, Format format) {
  if (options.image.has_value() == options.from.has_value()) {
    base::fail(base::ErrorKind::kInvalid, "give either --image or --from");
  }
  if (options.disk && options.from) {
    base::fail(base::ErrorKind::kInvalid,
               "--disk is for --image: a template keeps the disk of the one that it is --from");
  }
  const std::vector<Upload> uploads = find_uploads(options.put);
  const std::string sandbox = start_building(options);
  const base::ScopeExit discard([&] {
    try_or_show_error([&] { connect_to_agent().request("DELETE", kSandboxes.path_of(sandbox)); });
  });
  for (SandboxFiles files(connect_to_agent(), sandbox); const Upload& upload : uploads) {
    const auto mode = status(upload.local).permissions() & std::filesystem::perms::all;
    files.write(upload.guest, {.mode = static_cast<mode_t>(mode)},
                base::open_file(upload.local).get(), upload.local.string());
  }
  for (const std::string& step : options.steps) {
    run_step(sandbox, step);
  }
  show_status("baking " + base::printable(options.name));
  const base::Json request = {{"name", options.name}, {"sandbox_id", sandbox}};
  const auto built = connect_to_agent().ask("POST", kTemplatesPath, base::to_json_text(request));
  clear_status();
  print_object(built, format, "name");
}

void add_template_remove(Command& templates) {
  Command& command = templates.command("rm,delete", "Delete templates");
  auto& tenant = command.add<OptionalText>("--tenant NAME", "Whose they are, for the admin key");
  auto& names = command.add<Words>("NAME", "Sandboxes and snapshots that came from it go on");
  command.examples({"mayfly template rm go app"});
  command.action([&](Format) {
    Client client = connect_to_agent();
    int status = 0;
    for (const std::string& name : names) {
      const std::string path = fmt::format("{}/{}", kTemplatesPath, url_encoded(base::fold(name)));
      if (!try_or_show_error([&] { client.request("DELETE", for_tenant(path, tenant)); })) {
        status = kOwnFailure;
      }
    }
    return status;
  });
}

}  // namespace

void add_templates(Command& mayfly) {
  Command& templates = mayfly.command("template", "Build, list and delete templates");
  templates.examples({"mayfly template build tools --from base --put tools/"});
  Command& build =
      templates.report("build", "Make a template from a container image or another template");
  build.examples({"mayfly template build go --image golang:1.25 --memory 2G",
                  "mayfly template build app --from base --put app --run 'make -C app'"},
                 "--allow and --secret hold only for the steps.");
  build.action(std::bind_front(build_template, TemplateOptions{build}));

  Command& listing = templates.list("ls,list", "List templates");
  auto& tenant = listing.add<OptionalText>("--tenant NAME", kListedTenantHelp);
  listing.examples({"mayfly template ls"});
  listing.action([&](Format format) {
    print_list(connect_to_agent().ask("GET", for_tenant(kTemplatesPath, tenant)), format,
               {"NAME", "CPUS", "MEMORY", "CREATED", "DIGEST"}, template_row, tenant.has_value());
  });
  add_template_remove(templates);
}

}  // namespace mayfly::api::cli
