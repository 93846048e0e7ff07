// The parts of a fleet that need no server. tests/e2e/fleet has the rest.

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "agent/fleet/layer_pieces.h"
#include "agent/fleet/members.h"
#include "agent/fleet/s3.h"
#include "agent/net/digest.h"
#include "base/bytes.h"
#include "base/file.h"
#include "base/random.h"
#include "snapshot/state.h"
#include "tests/support/errors.h"

namespace mayfly::agent::fleet {
namespace {

using base::kMiB;
using testing::HasSubstr;

/// The key, the day and the signature are those of the listing in Amazon's description of the
/// scheme.
TEST(S3, SignsAsAmazonsExampleDoes) {
  using namespace std::chrono;
  const S3Credentials example{.access_key = "AKIAIOSFODNN7EXAMPLE",
                              .secret_key = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
  EXPECT_THAT(sign_for_s3(example, "us-east-1", "examplebucket.s3.amazonaws.com",
                          {"GET", "/?max-keys=2&prefix=J"}, sha256(""), sys_days(2013y / May / 24)),
              HasSubstr("=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7\r\n"));
}

base::Fd file_of_size(std::uint64_t size) {
  base::Fd file = base::make_memory_file("layer");
  base::check(::ftruncate(file.get(), static_cast<off_t>(size)), "cannot size a file");
  return file;
}

std::vector<std::string> pieces_of(const base::Fd& file) {
  std::vector<std::string> pieces;
  std::uint64_t offset = 0;
  for (std::string piece; !(piece = read_piece(file, offset)).empty();) {
    pieces.push_back(piece);
  }
  return pieces;
}

TEST(Pieces, MakeTheSameFileAgainAndDoNotDependOnItsHoles) {
  std::string content(20 * kMiB + 5, '\0');
  base::fill_random(std::as_writable_bytes(std::span(content).subspan(3 * kMiB + 7, 9 * kMiB)));
  content.back() = 'x';
  const base::Fd dense = file_of_size(0);
  base::write_at(dense, 0, base::bytes_in(content), "a file");

  const std::vector<std::string> pieces = pieces_of(dense);
  EXPECT_EQ(pieces.size(), 2U);
  const base::Fd sparse = file_of_size(content.size());
  for (const std::string& piece : pieces) {
    write_piece(sparse, piece);
  }
  EXPECT_TRUE(base::read_all(sparse.get(), content.size(), "a file") == content);
  EXPECT_TRUE(pieces_of(sparse) == pieces);
  EXPECT_TRUE(pieces_of(file_of_size(kMiB)).empty());
}

TEST(Pieces, ThatAreCutShortOrLieOutsideTheFileAreRefused) {
  const base::Fd file = file_of_size(kMiB);
  base::write_at(file, kMiB - 1, base::bytes_in("x"), "a file");
  const std::string piece = pieces_of(file).at(0);
  const auto refused = tests::fails_with(base::ErrorKind::kCorrupt, "malformed");
  EXPECT_THAT([&] { write_piece(file_of_size(kMiB - 1), piece); }, refused);
  for (std::size_t size = 0; size < piece.size(); ++size) {
    EXPECT_THAT([&] { write_piece(file, piece.substr(0, size)); }, refused);
  }
}

TEST(Placement, PrefersTheCpuThenRoomThenLayersThenItselfAndNeverADrainingHost) {
  std::vector<Member> members = {
      {.id = "self", .cpu = "b", .memory_bytes = 8},
      {.id = "full", .cpu = "a", .memory_bytes = 8, .used_bytes = 7, .holds = {"x"}},
      {.id = "large", .cpu = "a", .memory_bytes = 64},
      {.id = "holder", .cpu = "a", .memory_bytes = 8, .holds = {"x"}}};
  EXPECT_EQ(choose(members, {2}, "self").value().id, "self");
  EXPECT_EQ(choose(members, {9}, "self").value().id, "large");
  for (const char* best : {"holder", "large", "full", "self"}) {
    EXPECT_EQ(choose(members, {2, "a", {"x"}}, "self").value().id, best);
    std::ranges::find(members, best, &Member::id)->is_draining = true;
  }
  EXPECT_FALSE(choose(members, {}, "self"));
}

CpuFeatures needs_of_state(const base::Json& document, const CpuFeatures& here) {
  const base::Fd state = base::make_memory_file("state");
  snapshot::write_state(state, base::to_cbor(document));
  return needed_cpu_features(state, here);
}

TEST(Placement, ComparesTheCpuFeaturesThatTheGuestSees) {
  const CpuFeatures here = {"GenuineIntel", "avx2", "mpx", "model:1", "tsc_scaling"};
  const Needs fresh{.cpu = "a",
                    .cpu_features = needs_of_state({{"cpu_features", "GenuineIntel avx2"}}, here)};
  const Needs of_first_release{.cpu = "a", .cpu_features = needs_of_state({{"tsc", 1}}, here)};

  const Member with_another_bug{.cpu = "b", .cpu_features = here};
  const Member of_first_release_too{.cpu = "a"};
  for (const Needs& needs : {fresh, of_first_release}) {
    EXPECT_TRUE(needs.fits_cpu_of(with_another_bug));
    EXPECT_TRUE(needs.fits_cpu_of(of_first_release_too));
    EXPECT_FALSE(needs.fits_cpu_of({.cpu = "b"}));
  }
  Member newer{.cpu = "c",
               .cpu_features = {"GenuineIntel", "avx2", "vaes", "model:2", "tsc_scaling"}};
  EXPECT_TRUE(fresh.fits_cpu_of(newer));
  EXPECT_FALSE(of_first_release.fits_cpu_of(newer));
  for (const char* word : {"GenuineIntel", "avx2", "tsc_scaling"}) {
    newer.cpu_features.erase(word);
    EXPECT_FALSE(fresh.fits_cpu_of(newer)) << word;
    newer.cpu_features.insert(word);
  }
}

TEST(Placement, ReadsAHostsRecordWithOrWithoutItsCpuFeatures) {
  base::Json record = to_json(
      Member{.url = ServerUrl::parse("http://one:1", "it"), .cpu = "a", .cpu_features = {"avx"}});
  const auto features = [&] {
    return read_member("one", base::Value::parse_json(record.dump(), "it")).cpu_features;
  };
  EXPECT_THAT(features(), testing::ElementsAre("avx"));
  record.erase("cpu_features");
  EXPECT_THAT(features(), testing::IsEmpty());
}

}  // namespace
}  // namespace mayfly::agent::fleet
