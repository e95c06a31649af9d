#include "model/layer_file/declarations.hpp"

#include <algorithm>
#include <sstream>

#include "base/text.hpp"

namespace weft {
namespace {

constexpr size_t kLongestName = 100;

LayerArguments::Entry entry_of(const toml::key& key, const toml::node& node) {
  LayerArguments::Entry entry{static_cast<int>(key.source().begin.line), {}};
  if (const auto* flag = node.as_boolean()) entry.value = flag->get();
  if (const auto* whole = node.as_integer()) entry.value = whole->get();
  if (const auto* real = node.as_floating_point()) entry.value = real->get();
  if (const auto* text = node.as_string()) entry.value = text->get();
  if (const auto* table = node.as_table(); table != nullptr && table->is_inline()) {
    std::ostringstream json;
    json << toml::json_formatter(*table);
    entry.value = LayerArguments::InlineTable{json.str()};
  }
  return entry;
}

}  // namespace

std::string Declaration::place(const toml::node* node) const {
  return fmt::format("{}:{}", document_->file, std::max(1U, (node != nullptr ? node : table_)->source().begin.line));
}

void Declaration::reject(const toml::node* node, const std::string& complaint) const {
  throw LayerFileError(place(node) + ": " + complaint);
}

std::string Declaration::name() const {
  const toml::node* node = find("name");
  if (node == nullptr) reject(node, "the layer has no name; add one");
  std::string name = node->value_exact<std::string>().value_or("");
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.' || letter > 127;
  };
  if (name.size() > kLongestName || !std::ranges::all_of(name, is_plain) ||
      std::ranges::count(split(name, "."), "") > 0) {
    reject(node,
           fmt::format("\"{}\" cannot name a layer; use up to {} letters, digits, _ and -, with dots between parts",
                       excerpt(name), kLongestName));
  }
  if (name == "input" || name == "previous" || name == "split" || name.starts_with("batch.")) {
    reject(node, fmt::format("{} has a meaning of its own; give the layer another name", name));
  }
  return name;
}

LayerArguments Declaration::arguments(std::shared_ptr<const Sizes> sizes) const {
  std::shared_ptr<const LayerArguments::Table>& known = document_->tables[table_];
  if (!known) {
    LayerArguments::Table table{document_->file, std::max(1, static_cast<int>(table_->source().begin.line))};
    for (const auto& [key, node] : *table_) table.entries.emplace(key.str(), entry_of(key, node));
    known = std::make_shared<const LayerArguments::Table>(std::move(table));
  }
  return {known, std::move(sizes)};
}

std::vector<const toml::node*> Declaration::items(std::string_view key, int most) const {
  const toml::node* node = find(key);
  if (node == nullptr || !node->is_array()) return std::vector(node != nullptr ? 1 : 0, node);
  if (count_of(*node->as_array()) > most)
    reject(node, fmt::format("{} has over {} entries; use fewer", excerpt(key), with_commas(most)));
  return transformed(*node->as_array(), [](const toml::node& item) { return &item; });
}

std::vector<Declaration> Declaration::tables(std::string_view key) const {
  const toml::node* node = find(key);
  if (node == nullptr || !node->is_array_of_tables()) {
    reject(node, fmt::format("{} must be a list of layers; start each with [[{}{}]], in double brackets", excerpt(key),
                             key == "layer" ? "" : "group.", excerpt(key)));
  }
  return transformed(items(key, kMostLayers),
                     [&](const toml::node* item) { return Declaration(*item->as_table(), *document_); });
}

std::shared_ptr<const Sizes> Declaration::sizes_over(std::shared_ptr<const Sizes> outer) const {
  constexpr size_t kMostSizes = 256;
  const toml::node* node = find("sizes");
  if (node == nullptr) return outer;
  if (!node->is_table()) reject(node, "sizes must be a table, as { hidden = 64 }");
  std::map<std::pair<uint32_t, uint32_t>, std::string> in_order;
  for (const auto& [key, value] : *node->as_table())
    in_order[{key.source().begin.line, key.source().begin.column}] = key.str();
  const auto sizes = std::make_shared<Sizes>(*outer);
  LayerArguments written = Declaration(*node->as_table(), *document_).arguments(sizes);
  for (const auto& [position, name] : in_order) {
    const int64_t size = written.size(name);
    (*sizes)[name] = size;
    if (sizes->size() > kMostSizes)
      written.reject(name, fmt::format("makes over {} named sizes; use fewer", kMostSizes));
    if (name.size() > kLongestName)
      written.reject(name, fmt::format("is over {} characters; shorten it", kLongestName));
  }
  return sizes;
}

}  // namespace weft
