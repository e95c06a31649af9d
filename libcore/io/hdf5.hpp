#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/file.hpp"
#include "base/tensor_type.hpp"

namespace weft {

/// An HDF5 file of fp32 tensors, text, and unsigned attributes, for one process. Every failure throws an
/// Error, and the file system's own an IoError.
class Hdf5File {
 public:
  /// Reads without locks, which some network file systems lack.
  static Hdf5File open(const Path& path);
  /// Reads from a copy of a file's first bytes. What lies beyond them reads as zeros.
  static Hdf5File open_start(std::string_view bytes);
  /// It must be closed with `close`.
  static Hdf5File create(const Path& path);
  /// Returns the start of a file that `add` describes, up to the last byte that HDF5 writes; no file is made. Its first
  /// `metadata_bytes`, which must be enough, are HDF5's own. Datasets follow, end to end, at multiples of 4 bytes.
  static std::string start_of(int64_t metadata_bytes, const std::function<void(const Hdf5File&)>& add);

  Hdf5File(Hdf5File&& other) noexcept;
  Hdf5File& operator=(Hdf5File&&) = delete;
  Hdf5File(const Hdf5File&) = delete;
  Hdf5File& operator=(const Hdf5File&) = delete;
  ~Hdf5File();

  void add_group(const std::string& name) const;
  /// These two have their places at once, for the caller to fill.
  void add_tensor(const std::string& name, const Shape& shape) const;
  /// A vector of unsigned numbers of `width` bytes.
  void add_unsigned(const std::string& name, int64_t width, int64_t count) const;
  void add_text(const std::string& name, const std::string& text) const;
  void add_attribute(const std::string& object, const std::string& name, uint64_t value) const;
  void close();

  /// Where a tensor's values lie in the file, end to end.
  [[nodiscard]] int64_t offset_of(const std::string& name) const;
  /// Fails for anything but little-endian unsigned numbers of 2, 4 or 8 bytes.
  [[nodiscard]] int64_t unsigned_width(const std::string& name) const;
  [[nodiscard]] Shape shape(const std::string& name) const;
  [[nodiscard]] bool holds_floats(const std::string& name) const;
  [[nodiscard]] bool has_attribute(const std::string& object, const std::string& name) const;
  [[nodiscard]] std::string text(const std::string& name, int64_t most_bytes) const;
  [[nodiscard]] uint64_t attribute(const std::string& object, const std::string& name) const;

 private:
  explicit Hdf5File(int64_t id) : id_(id) {}

  int64_t id_;
};

}  // namespace weft
