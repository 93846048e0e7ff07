#include "agent/gateway/masking/masker.h"

#include <random>

#include "agent/gateway/secret_substitution.h"
#include "agent/gateway/secrets.h"
#include "agent/net/base64.h"
#include "tests/support/errors.h"

namespace mayfly::agent::gateway {
namespace {

std::string masked_in_steps(Patterns& patterns, std::string_view text, std::size_t step) {
  Masker masker(patterns);
  std::string out;
  for (std::size_t at = 0; at < text.size(); at += step) {
    masker.push(text.substr(at, step));
    out += at % 2 == 0 ? masker.take() : masker.take_all();
  }
  return out + masker.finish();
}

TEST(Masker, FindsASecretHoweverItIsEscapedOrSplit) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases = {
      {"/k+y 1=\"&",
       {"/k+y 1=\"&", "%2Fk%2By%201%3D%22%26", "%2fk%2by+1%3d%22%26", "/k%2By%201=%22&",
        "%252Fk%252By%25201%253D%2522%2526", R"(\/k+y 1=\"&)", R"(/k\u002By 1\u003d\u0022\u0026)",
        R"(\\\/k+y 1=\\\"&)", R"(\x2fk+y 1=\x22&)", "/k+y 1=&quot;&amp;",
        "&#x2F;k&#43;y 1&equals;&#034;&amp;", "/k+y 1=&amp;quot;&amp;amp;"}},
      {R"(41%41\n&lt;)", {R"(41%41\n&lt;)", R"(41%41\\n&lt;)", "41%2541%5Cn%26lt%3B"}},
      {"clé-😀",
       {"clé-😀", R"(cl\u00e9-\ud83d\ude00)", "cl%C3%A9-%F0%9F%98%80", "cl&#233;-&#x1F600;"}},
      {"é-secret", {R"(\u00e9-secret)", R"(\u00c3\u00a9-secret)", "Ã©-secret"}},
      {" spaced ", {"spaced"}}};
  for (const auto& [value, spellings] : cases) {
    Patterns patterns;
    patterns.add_secret(value, "P");
    for (const std::string& spelling : spellings) {
      for (const std::size_t step : {1, 2, 5, 1000}) {
        EXPECT_EQ(masked_in_steps(patterns, "50%" + spelling + "," + spelling, step), "50%P,P")
            << spelling;
      }
    }
  }
}

TEST(Masker, ChangesNothingElse) {
  Patterns patterns;
  patterns.add_secret("hunter2", "P");
  patterns.add_secret("12345", "too short");
  std::mt19937 random(1);
  const std::vector<std::string> words = {"hunte", "%",    "25", "\\",   "u00",   "&", "#",
                                          "x",     "amp;", "\n", "\xff", "12345", "r"};
  std::string text;
  while (text.size() < 20'000) {
    text += words[random() % words.size()];
    text += text.ends_with("hunter") ? "!" : "";
  }
  for (const std::size_t step : {1, 7, 5000}) {
    EXPECT_TRUE(masked_in_steps(patterns, text, step) == text);
  }
}

TEST(Masker, ShowsNoPartOfSecretsThatOverlap) {
  Patterns patterns;
  patterns.add_secret("abcdef", "1");
  patterns.add_secret("abcdefgh", "2");
  patterns.add_secret("ghijklmn", "3");
  EXPECT_EQ(masked_in_steps(patterns, "abcdef abcdefgh abcdefghijklmn.", 1), "1 2 2.");
  EXPECT_EQ(masked(patterns, "abcdefghijklmn.", Masker::Size::kSame), "2*************.");
}

TEST(Masker, GivesTheGuestBackItsOwnLogin) {
  const std::string placeholder = gateway::placeholder_for("A");
  for (const std::string value : {"hunter2", "hunter22", "hunter222"}) {
    Patterns patterns;
    patterns.add_secret(value, placeholder);
    // These the server may have got on another connection.
    for (const std::string user : {"a:", "ab:", "abc:"}) {
      EXPECT_EQ(masked(patterns, to_base64(user + value)), to_base64(user + placeholder));
      const std::string shown = masked(patterns, to_base64(user + "[" + value + "] and more"));
      EXPECT_THAT(from_base64(shown).value(), testing::AllOf(testing::HasSubstr("ayfly-secret-"),
                                                             testing::EndsWith("] and more")));
    }
    const std::string written = "Basic " + to_base64(placeholder + ":x-oauth-basic");
    Head head{.fields = {{"Host", "a.test"}, {"Authorization", written}}};
    put_secrets(head, {{"A", value}}, &patterns);
    EXPECT_EQ(masked_in_steps(patterns, head.fields[1].value + ".", 1), written + ".");
  }
}

TEST(Masker, TellsAGuestNothingAboutAGuess) {
  const auto seen_for = [](const std::string& guess) {
    Patterns patterns;
    patterns.add_secret("hunter22", "P");
    patterns.add_login("Basic " + to_base64("hunter22:" + guess), "Basic guessed");
    Masker masker(patterns);
    masker.push(std::string(2000, '.') + guess);
    return std::pair(masker.take().size(),
                     masked(patterns, "Basic " + to_base64("hunter22:hunter22")));
  };
  EXPECT_EQ(seen_for("hun"), seen_for("..."));
}

TEST(Masker, HoldsBackNoWholeLineAndAtAPauseOnlyTheStartOfASecret) {
  Patterns patterns;
  patterns.add_secret("hunter2", "P");
  Masker masker(patterns);
  masker.push("data: hunt\n\ndata: hunt");
  EXPECT_EQ(masker.take(), "data: hunt\n\n");
  EXPECT_EQ(masker.take_all(), "data: ");
  masker.push("er2");
  EXPECT_EQ(masker.take_all(), "P");
}

TEST(Masker, RefusesASearchThatWasMadeToBeSlow) {
  Patterns patterns;
  patterns.add_secret(std::string(8000, 'a') + "b", "P");
  EXPECT_THAT([&] { masked(patterns, std::string(20'000, 'a')); },
              tests::fails_with(base::ErrorKind::kForbidden, "too long"));
}

}  // namespace
}  // namespace mayfly::agent::gateway
