#include "base/process.h"

#include "base/file.h"
#include "base/text.h"
#include "tests/support/errors.h"

namespace mayfly::base {
namespace {

TEST(Process, GetsOnlyTheDescriptorsAndVariablesThatItIsGiven) {
  const Fd inheritable(::open("/dev/null", O_RDONLY));
  Pipe output = make_pipe();
  Process child({.argv = {"sh", "-c", "echo $A$HOME; ls /proc/$$/fd; exit 3"},
                 .env = {{"A=b c"}},
                 .descriptors = {-1, output.writer.get(), -1}});
  output.writer = {};
  EXPECT_EQ(read_all(output.reader.get(), 100, "its output"), "b c\n0\n1\n2\n");
  EXPECT_EQ(child.wait(), 3);
}

TEST(Process, TakesItsOwnChildrenWithIt) {
  Pipe output = make_pipe();
  {
    const Process child({.argv = {"sh", "-c", "sleep 600 & echo; sleep 600"},
                         .descriptors = {-1, output.writer.get(), -1}});
    output.writer = {};
    char started = 0;
    read_some(output.reader.get(), {&started, 1}, "its output");
  }
  EXPECT_EQ(read_all(output.reader.get(), 100, "its output"), "");
}

TEST(Process, SaysWhyItCannotStart) {
  EXPECT_THAT([] { Process({.argv = {"/dev/null"}}); },
              tests::fails_with(ErrorKind::kSystem, "cannot start /dev/null: permission denied"));
}

TEST(Text, PrintableCannotDriveATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\r\n\xc2\x9b\té"), "a\\x1b[2J\n\\x9b\té");
  EXPECT_EQ(printable("\xc2\r\x9b"), "\\x9b");
  EXPECT_EQ(printable("abcdef", 3), "abc...");
}

TEST(Text, FindsTheLastLines) {
  EXPECT_EQ(last_lines("a\nb\nc\n\n", 2), "b\nc");
  EXPECT_EQ(last_lines("a\nb", 5), "a\nb");
  EXPECT_EQ(last_lines("", 5), "");
}

}  // namespace
}  // namespace mayfly::base
