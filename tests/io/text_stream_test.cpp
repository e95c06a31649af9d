#include "io/text_stream.hpp"

#include "tests/support.hpp"

namespace weft::test {
namespace {

std::string streamed(const Path& file) {
  std::string text;
  for (TextStream stream(file, "data.train"); stream.append_to(text);) {
  }
  return text;
}

TEST(TextStream, ABlockMayEndWithinACharacterOrALineBreak) {
  Scratch scratch;
  for (size_t lead = 0; lead < 7; ++lead) {
    std::string clean(lead, 'x');
    std::string narrow = "\xEF\xBB\xBF" + clean;
    std::u16string wide = u"\uFEFF" + std::u16string(lead, u'x');
    for (int line = 0; line < 60000; ++line) {
      clean += "a\U0001F9F5\n";
      narrow += "a\U0001F9F5\r\n";
      wide += u"a\U0001F9F5\r\n";
    }
    EXPECT_TRUE(streamed(scratch.write("narrow.txt", narrow)) == clean) << lead;
    EXPECT_TRUE(streamed(scratch.write("wide.txt", {reinterpret_cast<const char*>(wide.data()), 2 * wide.size()})) ==
                clean)
        << lead;
  }
}

TEST(TextStream, ALaterBlocksFaultHasItsLine) {
  Scratch scratch;
  const Path file = scratch.write("late.txt", std::string(400000, '\n') + "caf\xE9 au lait");
  EXPECT_THAT(message_of([&] { streamed(file); }), HasSubstr("late.txt:400001: byte 0xE9"));
}

}  // namespace
}  // namespace weft::test
