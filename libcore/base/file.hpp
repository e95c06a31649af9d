#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

using Path = std::filesystem::path;

/// Between the tries of a read that meets an I/O error.
inline constexpr std::array kRetryPauses{std::chrono::milliseconds(100), std::chrono::milliseconds(400),
                                         std::chrono::milliseconds(1500)};

/// An open file descriptor. Every failure names the file, and one of the file system's own is an IoError.
class File {
 public:
  /// Opens a user's regular file. `role` says what it is for, in the refusal.
  static File open_input(const Path& path, std::string_view role);
  /// Opens a file or folder of weft's own, with open(2)'s flags.
  static File open(const Path& path, int flags);
  /// The same for a file that another host has just made. Opening its folder first makes NFS forget that it was absent.
  static File open_fresh(const Path& path, int flags);
  /// Nothing if the name is taken.
  static std::optional<File> create_new(const Path& path);
  /// Makes a file in the folder that no other process can find, and that goes when it is closed.
  static File open_nameless(const Path& folder);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] int64_t size() const;
  void read_at(int64_t offset, int64_t bytes, void* out) const;
  void write_at(int64_t offset, int64_t bytes, const void* from) const;
  void write(std::string_view bytes) const;
  void sync() const;
  void resize(int64_t bytes) const;
  /// Advises this host to drop the file's synced pages, so that the next read asks the disk or the server.
  void forget() const;

 private:
  File(int descriptor, Path path) : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  Path path_;
};

/// A user's small text file, normalised as by normalize_text.
std::string read_text_file(const Path& path, std::string_view role, int64_t most_bytes);

/// errno, in words.
std::string last_system_error();

/// Whether an errno tells of the file system or the host, and not of the path.
bool is_io_error(int code);

/// Throws for errno: "PATH: cannot DOING: ...".
[[noreturn]] void fail_on(const Path& path, std::string_view doing);

/// False also where the path may not be looked at; opening it then gives the reason. An I/O error throws.
bool is_present(const Path& path);
bool is_folder(const Path& path);

}  // namespace weft
