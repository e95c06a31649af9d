#pragma once

#include <functional>
#include <map>

#include "base/random.hpp"
#include "io/serial.hpp"

namespace weft {

/// In a run's folder.
inline constexpr const char* kDataIndexName = ".data-index";

/// For a kind of scan, and all that its result follows from.
template <class... Premises>
uint64_t index_key(std::string_view kind, const Premises&... premises) {
  return fold(hash_name(kind), hash_name(serialized(premises...)));
}

/// What scanning the data has found, so that other ranks and later launches need not open it.
class DataIndex {
 public:
  DataIndex() = default;
  /// From another's `bytes`.
  explicit DataIndex(std::string bytes);
  /// Empty if the file is absent, damaged, or of another `version` of weft.
  static DataIndex read(const Path& file, std::string_view version);

  /// What `scan` gave for this key before, if that `holds`; or else what it gives now.
  template <class Scan, class Result = std::invoke_result_t<Scan>>
  Result get(uint64_t key, const Scan& scan,
             const std::type_identity_t<std::function<bool(const Result&)>>& holds = {}) {
    if (const SharedBytes* known = find(key)) {
      auto result = Deserializer(*known).next<Result>();
      if (!holds || holds(result)) return result;
    }
    std::string bytes = serialized(scan());
    return Deserializer(store(key, std::move(bytes))).next<Result>();
  }

  template <class Result>
  void set(uint64_t key, const Result& result) {
    store(key, serialized(result));
  }

  /// These two hold only what has been asked for.
  [[nodiscard]] std::string bytes() const;
  /// Does nothing unless it has scanned. Throws rather than replace a file that is no index.
  void write(const Path& file, std::string_view version) const;

 private:
  using Entries = std::map<uint64_t, SharedBytes>;

  const SharedBytes* find(uint64_t key);
  const SharedBytes& store(uint64_t key, std::string bytes);

  Entries given_, used_;
  bool has_scanned_ = false;
};

}  // namespace weft
