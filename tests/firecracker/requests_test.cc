// The API's rules and errors, with no socket, file or VM.
#include <gmock/gmock.h>

#include "tests/support/errors.h"
#include "vmm/firecracker/conversations.h"
#include "vmm/firecracker/routes.h"

namespace mayfly::tests {
namespace {

using namespace vmm::firecracker;
using testing::HasSubstr;
using testing::StartsWith;

class Api : public testing::Test {
 protected:
  Command ask(const std::string& line, const std::string& body = "") {
    const std::size_t space = line.find(' ');
    Command command = interpret({line.substr(0, space), line.substr(space + 1), body}, status);
    if (const auto* config = std::get_if<Config>(&command)) {
      status.config = *config;
    }
    return command;
  }

  std::string fault(const std::string& line, const std::string& body = "") {
    try {
      ask(line, body);
    } catch (const base::Error& error) {
      return error.what();
    }
    return "accepted";
  }

  std::string get(const std::string& path) { return std::get<Answer>(ask("GET " + path)).json; }

  static std::string drive(const std::string& id, const std::string& rest) {
    return fmt::format(R"({{"drive_id": "{}", "path_on_host": "d", {}}})", id, rest);
  }

  Status status;
};

ConfigFile file(const std::string& text) {
  return read_config_file(base::Value::parse_json(text, "the file"));
}

TEST_F(Api, DescribesTheInstanceAndTheDefaultMachine) {
  EXPECT_THAT(get("/"), HasSubstr(R"("id":"anonymous-instance","state":"Not started")"));
  EXPECT_THAT(get("http://localhost/version"), StartsWith(R"({"firecracker_version":"1.)"));
  EXPECT_EQ(get("/machine-config/"), R"({"huge_pages":"None","mem_size_mib":128,"smt":false,)"
                                     R"("track_dirty_pages":false,"vcpu_count":1})");
}

TEST_F(Api, PutReplacesTheMachineAndPatchChangesPartOfIt) {
  ask("PUT /machine-config", R"({"vcpu_count": 2, "mem_size_mib": 64, "track_dirty_pages": true})");
  ask("PATCH /machine-config", R"({"vcpu_count": 4})");
  EXPECT_THAT(get("/machine-config"),
              HasSubstr(R"(64,"smt":false,"track_dirty_pages":true,"vcpu_count":4)"));
  ask("PUT /machine-config", R"({"vcpu_count": 1, "mem_size_mib": 32})");
  EXPECT_FALSE(status.config.machine->track_dirty_pages);
}

TEST_F(Api, NamesTheFieldThatIsWrongOrThatWeLack) {
  const std::string tap = R"({"iface_id": "a", "host_dev_name": )";
  const std::string load = R"({"snapshot_path": "s", )";
  const std::vector<std::array<std::string, 3>> cases = {
      {"PUT /machine-config", R"({"vcpu_count": 1})", "\"mem_size_mib\" is missing"},
      {"PATCH /machine-config", R"({"vcpu_count": 33})", "\"vcpu_count\" must be"},
      {"PATCH /machine-config", R"({"mem_size_mib": -1})", "\"mem_size_mib\" must be"},
      {"PATCH /machine-config", R"({"vcpus": 1})", "\"vcpus\" is not a supported field"},
      {"PATCH /machine-config", R"({"smt": true})", "\"smt\" is not supported"},
      {"PATCH /machine-config", R"({"huge_pages": "2M"})", "\"huge_pages\" is not supported"},
      {"PATCH /machine-config", R"({"cpu_template": "T2"})", "\"cpu_template\" is not supported"},
      {"PUT /boot-source", R"({"kernel_image_path": "a\u0000b"})", "\"kernel_image_path\""},
      {"PUT /boot-source", R"({"kernel_image_path": "k", "boot_args": "a\nb"})", "\"boot_args\""},
      {"PUT /drives/b", drive("a", R"("is_root_device": true)"), "\"drive_id\" does not match"},
      {"PUT /drives/a", drive("a", R"("is_root_device": "yes")"), "\"is_root_device\" must be"},
      {"PUT /drives/a", drive("a", R"("socket": "s")"), "\"socket\" is not supported"},
      {"PUT /drives/a", drive("a", R"("io_engine": "x")"), "\"io_engine\" must be Sync or Async"},
      {"PUT /drives/a", drive("a", R"("is_root_device": true, "partuuid": "1 init=x")"),
       "\"partuuid\" must be"},
      {"PUT /network-interfaces/a", tap + R"("tap%d"})", "\"host_dev_name\" must"},
      {"PUT /network-interfaces/a", tap + R"("t", "mtu": 1400})", "\"mtu\" is not supported"},
      {"PUT /network-interfaces/a", tap + R"("t", "guest_mac": "06:00:00:00:00:0g"})",
       "\"guest_mac\" must"},
      {"PUT /vsock", R"({"guest_cid": 2, "uds_path": "v"})", "\"guest_cid\" must be"},
      {"PUT /entropy", R"({"rate_limiter": {"ops": {"size": 1, "refill_time": 1}}})",
       "\"rate_limiter\" is not supported"},
      {"PUT /logger", R"({"level": "loud"})", "\"level\" must be"},
      {"PUT /logger", R"({"module": "vmm"})", "\"module\" is not supported"},
      {"PUT /actions", R"({"action_type": "SendCtrlAltDel"})", "\"action_type\" cannot be"},
      {"PUT /snapshot/load", load + R"("resume_vm": true})", "either \"mem_backend\" or"},
      {"PUT /snapshot/load", load + R"("mem_backend": {"backend_type": "Uffd"}})",
       "\"mem_backend.backend_type\" must be File"},
      {"PUT /snapshot/load", load + R"("clock_realtime": true})", "\"clock_realtime\" is not"},
      {"PUT /vsock", "", "body is malformed"},
      {"PUT /vsock", "[]", "body must be an object"},
      {"GET /", "{}", "cannot have a body"},
      {"PUT /balloon", "{}", "does not serve PUT /balloon"},
      {"DELETE /drives/a", "", "does not serve DELETE /drives/a"},
  };
  for (const auto& [line, body, complaint] : cases) {
    EXPECT_THAT(fault(line, body), HasSubstr(complaint)) << body;
  }
}

TEST_F(Api, AcceptsAFeatureThatWeLackIfItIsOff) {
  EXPECT_EQ(fault("PATCH /machine-config",
                  R"({"smt": false, "cpu_template": "None", "huge_pages": null})"),
            "accepted");
  EXPECT_EQ(fault("PUT /entropy", R"({"rate_limiter": {"ops": {"size": 0, "refill_time": 0}}})"),
            "accepted");
}

TEST_F(Api, KeepsEachRouteToItsSideOfTheStart) {
  for (const char* line :
       {"PATCH /vm", "PUT /snapshot/create", "PATCH /drives/a", "PATCH /network-interfaces/a"}) {
    EXPECT_THAT(fault(line, "{}"), HasSubstr("not supported before starting the microVM"));
  }
  EXPECT_THAT(fault("PUT /actions", R"({"action_type": "FlushMetrics"})"), HasSubstr("before"));
  EXPECT_THAT(fault("PUT /actions", R"({"action_type": "InstanceStart"})"), HasSubstr("no kernel"));

  status.state = State::kRunning;
  for (const char* line : {"PUT /boot-source", "PUT /machine-config", "PATCH /machine-config",
                           "PUT /drives/a", "PUT /network-interfaces/a", "PUT /vsock",
                           "PUT /entropy", "PUT /logger", "PUT /metrics", "PUT /snapshot/load"}) {
    EXPECT_THAT(fault(line, "{}"), HasSubstr("not supported after starting the microVM"));
  }
  EXPECT_THAT(fault("PUT /actions", R"({"action_type": "InstanceStart"})"), HasSubstr("after"));
  EXPECT_THAT(fault("PUT /snapshot/create", R"({"snapshot_path": "s", "mem_file_path": "m"})"),
              HasSubstr("Paused first"));
  EXPECT_THAT(fault("PATCH /drives/a", R"({"drive_id": "a"})"), HasSubstr("names no device"));
}

TEST_F(Api, LoadsASnapshotOnlyIntoAFreshVmm) {
  const std::string body = R"({"snapshot_path": "s", "mem_file_path": "m",
      "enable_diff_snapshots": true,
      "network_overrides": [{"iface_id": "a", "host_dev_name": "new"}]})";
  const auto load = std::get<LoadSnapshot>(ask("PUT /snapshot/load", body));
  EXPECT_THAT([&] { with_overrides({}, load); },
              fails_with(base::ErrorKind::kInvalid, "\"network_overrides\" names \"a\""));

  ask("PUT /network-interfaces/a", R"({"iface_id": "a", "host_dev_name": "old"})");
  const Config restored = with_overrides(status.config, load);
  EXPECT_EQ(restored.network_interfaces[0].host_dev_name, "new");
  EXPECT_TRUE(restored.machine->track_dirty_pages);
  EXPECT_THAT(fault("PUT /snapshot/load", body), HasSubstr("Use a fresh mayfly-vmm"));
}

TEST_F(Api, PutsTheOneRootDriveFirstAndNamesItToTheKernel) {
  ask("PUT /boot-source", R"({"kernel_image_path": "k"})");
  EXPECT_THAT(kernel_command_line(status.config), StartsWith("reboot=k panic=1 nomodule "));

  ask("PUT /boot-source", R"({"kernel_image_path": "k", "boot_args": "a=\"b -- c\" -- to init"})");
  ask("PUT /drives/data", drive("data", R"("is_root_device": false)"));
  ask("PUT /drives/os", drive("os", R"("is_root_device": true)"));
  EXPECT_EQ(status.config.drives[0].drive_id, "os");
  EXPECT_EQ(kernel_command_line(status.config), "a=\"b -- c\" pci=off root=/dev/vda rw -- to init");
  EXPECT_THAT(fault("PUT /drives/data", drive("data", R"("is_root_device": true)")),
              HasSubstr("is true for \"os\" already"));

  ask("PUT /drives/os",
      drive("os", R"("is_root_device": true, "is_read_only": true, "partuuid": "0e-01")"));
  EXPECT_THAT(kernel_command_line(status.config), HasSubstr(" root=PARTUUID=0e-01 ro "));
  EXPECT_EQ(status.config.drives.size(), 2);
}

TEST_F(Api, RefusesASharedTapAndADeviceTooMany) {
  ask("PUT /network-interfaces/a", R"({"iface_id": "a", "host_dev_name": "t"})");
  EXPECT_THAT(fault("PUT /network-interfaces/b", R"({"iface_id": "b", "host_dev_name": "t"})"),
              HasSubstr("\"host_dev_name\" is in use by \"a\""));
  std::string outcome;
  for (int i = 0; i < 30; ++i) {
    const std::string id = std::to_string(i);
    outcome = fault("PUT /drives/" + id, drive(id, R"("is_root_device": false)"));
  }
  EXPECT_THAT(outcome, HasSubstr("a device too many"));
}

TEST(ConfigFile, ReadsWhatTheApiShowsHoweverItWasSaved) {
  const std::string shown = describe_config(file(R"({
      "boot-source": {"kernel_image_path": "k", "initrd_path": null, "boot_args": "quiet"},
      "drives": [{"drive_id": "a", "path_on_host": "d", "is_root_device": true}],
      "network-interfaces": [
          {"iface_id": "a", "host_dev_name": "t", "guest_mac": "06:00:AC:10:00:02"}],
      "vsock": {"guest_cid": 3, "uds_path": "v"}, "entropy": {},
      "balloon": null, "cpu-config": null, "mmds-config": null, "pmem": []})")
                                                .config);
  EXPECT_THAT(shown, HasSubstr(R"("guest_mac":"06:00:ac:10:00:02")"));
  EXPECT_EQ(describe_config(file("\xef\xbb\xbf\r\n" + shown + "\r\n").config), shown);
}

TEST(ConfigFile, NamesThePlaceOfAMistake) {
  const auto expect_fault = [](const std::string& rest, const std::string& complaint) {
    EXPECT_THAT([&] { file(R"({"boot-source": {"kernel_image_path": "k"}, )" + rest + "}"); },
                fails_with(base::ErrorKind::kInvalid, complaint));
  };
  expect_fault(R"("drives": [{"drive_id": "a"}])", "\"drives[0].path_on_host\" is missing");
  expect_fault(R"("drives": [{"drive_id": "a"}, {"drive_id": "a"}])",
               "\"drives[1].drive_id\" is used twice");
  expect_fault(R"("balloon": {"amount_mib": 0})", "\"balloon\" is not supported");
  expect_fault(R"("machine_config": {})", "\"machine_config\" is not a supported field");
}

/// Every reply to `bytes`, from a server that sends each body back.
std::string replies_to(std::string_view bytes, std::size_t step = 4096) {
  HttpExchange http(
      [](const Request& request) {
        if (request.path == "/fail") {
          base::fail(base::ErrorKind::kInvalid, "a \"fault\"");
        }
        return request.body;
      },
      100);
  std::string replies;
  for (std::size_t at = 0; at < bytes.size(); at += step) {
    http.receive(bytes.substr(at, step));
    while (const auto reply = http.next_reply()) {
      replies += *reply;
    }
  }
  return replies;
}

TEST(Http, AnswersRequestsInOrderHoweverTheyAreSplit) {
  const std::string requests =
      "GET /fail HTTP/1.1\r\n\r\n"
      "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n"
      "PUT / HTTP/1.0\r\ncontent-length: 0\r\n\r\n"
      "GET /too-late HTTP/1.1\r\n\r\n";
  const std::string json = "Connection: keep-alive\r\nContent-Type: application/json\r\n";
  for (const std::size_t step : {1, 7, 4096}) {
    EXPECT_EQ(replies_to(requests, step),
              "HTTP/1.1 400 Bad Request\r\nServer: mayfly-vmm\r\n" + json +
                  "Content-Length: 31\r\n\r\n{\"fault_message\":\"a \\\"fault\\\"\"}"
                  "HTTP/1.1 200 OK\r\nServer: mayfly-vmm\r\n" +
                  json +
                  "Content-Length: 2\r\n\r\n{}"
                  "HTTP/1.1 204 No Content\r\nServer: mayfly-vmm\r\nConnection: close\r\n\r\n");
  }
}

TEST(Http, TakesAnEmptyChunkedBodyAByteAtATime) {
  EXPECT_THAT(replies_to("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 1),
              StartsWith("HTTP/1.1 204 "));
}

TEST(Http, InvitesABodyOnlyIfItWillFit) {
  const std::string start = "PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: ";
  EXPECT_EQ(replies_to(start + "100\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  EXPECT_THAT(replies_to(start + "101\r\n\r\n"), HasSubstr("limit of 100 bytes"));
}

TEST(Http, RefusesWhatIsEndlessOrMalformedAndHangsUp) {
  const std::string chunked = "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  std::string many_fields = "GET / HTTP/1.1\r\n";
  for (int i = 0; i < 2000; ++i) {
    many_fields += "a: b\r\n";
  }
  for (const std::string& bytes :
       {"GET /" + std::string(9000, 'a'), many_fields, chunked + "1;" + std::string(9000, 'a'),
        chunked + "65\r\nx", std::string("hello\r\n\r\nGET / HTTP/1.1\r\n\r\n")}) {
    EXPECT_THAT(replies_to(bytes),
                StartsWith("HTTP/1.1 400 Bad Request\r\nServer: mayfly-vmm\r\nConnection: close"));
  }
}

TEST(VsockHandshake, TakesAPortAndNothingElse) {
  EXPECT_EQ(port_to_connect("CONNECT 52\n"), 52);
  EXPECT_EQ(port_to_connect("connect  4294967295\r\n"), 4294967295);
  for (const char* line : {"CONNECT\n", "CONNECT -1\n", "CONNECT 4294967296\n", "LISTEN 52\n"}) {
    EXPECT_EQ(port_to_connect(line), std::nullopt);
  }
}

}  // namespace
}  // namespace mayfly::tests
