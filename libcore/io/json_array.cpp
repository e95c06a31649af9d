#include "io/json_array.hpp"

#include "base/error.hpp"

namespace weft {

void JsonArrayLines::take_between_items(char letter, std::string& lines) {
  if (letter == ' ' || letter == '\t' || letter == '\n') return;
  if (has_ended_)
    refuse(
        R"({}:{}: more follows the JSON array; write one array of rows, or one row such as {{"text": "..."}} on each line)",
        file_, line_);
  if (depth_ == 0) {
    depth_ = 1;
  } else if (letter == ',' || letter == ']') {
    is_in_item_ = false;
    has_ended_ = letter == ']';
  } else if (letter == '{' && !is_in_item_) {
    for (; lines_written_ < line_; ++lines_written_) lines += '\n';
    lines += letter;
    is_in_item_ = true;
    depth_ = 2;
  } else {
    refuse(R"({}:{}: the JSON array must hold objects such as {{"text": "..."}}, with commas between them)", file_,
           line_);
  }
}

void JsonArrayLines::append(std::string_view block, bool is_last, std::string& lines) {
  for (const char letter : block) {
    if (depth_ < 2) {
      take_between_items(letter, lines);
    } else if (is_text_) {
      if (letter == '\n')
        refuse("{}:{}: a JSON string does not end on its line; write a line break as \\n", file_, line_);
      lines += letter;
      is_text_ = is_escaped_ || letter != '"';
      is_escaped_ = !is_escaped_ && letter == '\\';
    } else {
      lines += letter == '\n' ? ' ' : letter;
      is_text_ = letter == '"';
      depth_ += letter == '{' || letter == '[' ? 1 : (letter == '}' || letter == ']' ? -1 : 0);
      if (depth_ == 1) {
        lines += '\n';
        ++lines_written_;
      }
    }
    line_ += letter == '\n' ? 1 : 0;
  }
  if (is_last && !has_ended_)
    refuse("{}:{}: the JSON array ends before it is complete; if the file was cut short, copy it again", file_, line_);
}

}  // namespace weft
