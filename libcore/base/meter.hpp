#pragma once

#include <boost/core/noncopyable.hpp>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "base/clock.hpp"

namespace weft {

/// By the convention of NO_COLOR.
inline bool wants_colour(bool is_terminal) {
  const char* refusal = std::getenv("NO_COLOR");
  return is_terminal && (refusal == nullptr || *refusal == '\0');
}

/// Shows progress: as a line that rewrites itself on a terminal, and as plain lines in a log.
class Meter : boost::noncopyable {
 public:
  /// With a null stream it shows nothing.
  Meter(std::FILE* stream, bool is_terminal) : stream_(stream), is_terminal_(is_terminal) {}
  /// Ends an open line, so that an error starts on its own.
  ~Meter() { write(is_open_ ? "\n" : ""); }

  [[nodiscard]] bool is_terminal() const { return is_terminal_; }
  /// Whether it is time for the next update.
  [[nodiscard]] bool is_due() const { return seconds_since(updated_) >= (is_terminal_ ? 0.1 : 5); }

  /// On a terminal the next line replaces it, unless it `stays`.
  void update(const std::string& text, bool stays = false) {
    constexpr size_t kNarrowTerminal = 79;
    updated_ = Clock::now();
    if (stays || !is_terminal_) return line(text);
    is_open_ = true;
    write(kClearLine + text.substr(0, kNarrowTerminal));
  }
  void line(const std::string& text) {
    clear();
    write(text + "\n");
  }
  void clear() {
    if (is_open_) write(kClearLine);
    is_open_ = false;
  }

 private:
  static constexpr const char* kClearLine = "\r\033[K";

  void write(const std::string& text) const {
    if (stream_ == nullptr) return;
    std::fputs(text.c_str(), stream_);
    std::fflush(stream_);
  }

  std::FILE* stream_;
  bool is_terminal_, is_open_ = false;
  Clock::time_point updated_ = Clock::now();
};

}  // namespace weft
