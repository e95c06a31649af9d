// Models and data sets that Hugging Face's tools have downloaded. weft itself never uses the network.
#pragma once

#include <optional>
#include <string>

#include "base/file.hpp"

namespace weft {

/// Whether it could be one, such as gpt2, google-bert/bert-base-uncased or org/name@revision.
bool is_hub_id(std::string_view text);
enum class HubKind : uint8_t { kModel, kDataSet };

/// Its snapshot in the local cache, which the environment names as it does for those tools.
std::optional<Path> find_in_hub_cache(const std::string& id, HubKind kind = HubKind::kModel);
/// "; if it is a model on the Hugging Face hub, first run ...", or nothing if it cannot be one.
std::string download_advice(const std::string& id);

/// A path that exists, or else a hub id's snapshot. Refuses anything else; `role` says what it is for.
Path path_or_hub_model(const std::string& text, std::string_view role);

/// The model that a folder of the cache is a snapshot of; nothing for another folder.
std::optional<std::string> hub_id_of(const Path& folder);

}  // namespace weft
