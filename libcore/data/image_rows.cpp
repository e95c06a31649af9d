#include "data/image_rows.hpp"

#include <set>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "data/inputs.hpp"
#include "data/records.hpp"
#include "data/splits.hpp"
#include "image/decode.hpp"

namespace weft {
namespace {

/// Those that weft does not read are refused by name, and not passed over.
bool is_picture(const Path& file) {
  static const std::set<std::string> kEndings{".png",  ".jpg", ".jpeg", ".jpe",  ".jfif", ".gif", ".bmp",
                                              ".webp", ".tif", ".tiff", ".heic", ".avif", ".ppm", ".pgm"};
  return kEndings.contains(lower_case(file.extension().string()));
}

/// The files of one path.
struct Listing {
  Listing(const DataFiles& data, size_t path) : source(data.paths[path]), is_one_of_several(data.paths.size() > 1) {
    for (const DataFile& file : data.checked()) {
      if (file.source != path) continue;
      identity = fold(identity, file.identity);
      (is_picture(file.path) ? pictures : (may_hold_rows(file.path) || file.path == source ? tables : others))
          .push_back(&file);
    }
  }

  /// The first folder below the path that names no split. For a glob, or one of several paths, it is the image's own.
  [[nodiscard]] std::string class_of(const Path& picture) const {
    for (const Path& folder : is_whole_folder ? picture.parent_path().lexically_relative(source) : Path()) {
      if (folder != "." && !names_split(folder)) return folder.string();
    }
    const Path own = std::filesystem::absolute(picture).parent_path().filename();
    return (is_whole_folder && !is_one_of_several) || picture == source || names_split(own) ? "" : own.string();
  }

  /// Calls visit(a record with its label, if it has one) for each picture.
  void for_each_picture(const Columns& columns, const std::function<void(const Record&)>& visit) const {
    for (const DataFile* picture : pictures) {
      const std::string name = picture->path.string();
      Record record{&name, 0, nlohmann::json::object()};
      if (const std::string label = class_of(picture->path); !label.empty())
        record.object[columns.label] = replace_invalid_utf8(label);
      visit(record);
    }
  }

  Path source;
  bool is_one_of_several, is_whole_folder = is_folder(source);
  uint64_t identity = 0;
  std::vector<const DataFile*> tables, pictures, others;
};

void for_each_row(const MappedText& text, const std::function<void(const Record&)>& visit) {
  const RecordVisitor each = [&](const Record& record) {
    visit(record);
    return true;
  };
  is_csv(text.name()) ? for_each_csv_record(text.text(), text.name(), each)
                      : for_each_json_record(text.text(), text.name(), 1, each);
}

/// A path, or as the datasets library has it, an object with bytes or a path. Its metadata files have file_name.
EncodedImage image_in(const Record& record, const Columns& columns) {
  const std::string key = record.has(columns.image) || !record.has("file_name") ? columns.image : "file_name";
  if (!record.has(key))
    refuse("{}: the row has no {}, but only {}; name the images' column in data.image_column", record.place(),
           excerpt(key), record.keys());
  const nlohmann::json* value = &record.object[key];
  for (const char* inner : {"bytes", "path"}) {
    if (value->contains(inner) && !value->at(inner).is_null()) value = &value->at(inner);
  }
  if (value->contains("base64") && value->at("base64").is_string()) {
    std::optional<std::string> bytes = from_base64(value->at("base64").get_ref<const std::string&>());
    if (bytes) return {record.place(), "", std::move(*bytes)};
  }
  if (!value->is_string() || value->get_ref<const std::string&>().empty())
    refuse("{}: {} = {} is neither a path nor a PNG or a JPEG; give one of those", record.place(), excerpt(key),
           excerpt(record.object[key].dump()));
  const std::string file = (Path(*record.file).parent_path() / value->get<std::string>()).string();
  return {fmt::format("{}: {}", record.place(), file), file};
}

struct ImageScan {
  struct Entry {
    std::string file;  ///< from the folder of the rows' file, if there is one; empty if the row has the bytes
    int32_t label;
    std::string id;
    int64_t start = 0, bytes = 0, line = 0;

    static auto fields(auto& self) {
      return std::tie(self.file, self.label, self.id, self.start, self.bytes, self.line);
    }
  };
  std::vector<Entry> entries = {};
  StoredText stored = {};
  uint64_t checksum = 0;

  static auto fields(auto& self) { return std::tie(self.entries, self.stored, self.checksum); }
};

ImageScan scan_table(const Path& path, const std::string& key, const RowLimits& limits) {
  const MappedText text(path, key);
  ImageScan scan{.stored = text.stored(), .checksum = text.stored().sample.checksum};
  for_each_row(text, [&](const Record& record) {
    const EncodedImage image = image_in(record, limits.columns);
    if (!image.file.empty() && !is_present(image.file))
      refuse("{}: does not exist; give its path from the folder of the rows' file", image.name);
    check_image(image);
    const std::string file =
        image.file.empty() ? "" : Path(image.file).lexically_proximate(path.parent_path()).string();
    scan.entries.push_back({file, label_of(record, limits), record.has("id") ? record.object["id"].dump() : "",
                            file.empty() ? record.source.data() - text.text().data() : 0, std::ssize(record.source),
                            record.line});
  });
  return scan;
}

ImageScan scan_pictures(const Listing& listing, const RowLimits& limits) {
  ImageScan scan;
  listing.for_each_picture(limits.columns, [&](const Record& record) {
    const std::string& file = *record.file;
    if (record.object.empty() && !limits.may_lack_labels)
      refuse("{}: has no class; put each class's images in a folder of its name, and name the folder above those",
             file);
    check_image({file, file});
    scan.entries.push_back({"", label_of(record, limits), nlohmann::json(replace_invalid_utf8(file)).dump()});
    scan.checksum = fold(fold(scan.checksum, hash_name(Path(file).filename().string())), scan.entries.back().label);
  });
  return scan;
}

class ImageRows final : public RowSource {
 public:
  ImageRows(const Path& path, ImageScan scan, RowLimits limits)
      : text_(path, scan.stored), entries_(std::move(scan.entries)), limits_(std::move(limits)) {}

  [[nodiscard]] int64_t rows() const override { return std::ssize(entries_); }
  [[nodiscard]] int64_t tokens() const override { return rows() * longest(); }
  [[nodiscard]] int64_t longest() const override { return limits_.task.image.tokens(); }
  [[nodiscard]] const std::string& name() const override { return text_.name(); }
  [[nodiscard]] bool awaits_masking() const override { return false; }
  [[nodiscard]] bool has_targets() const override {
    return std::ranges::count(entries_, kNoTarget, &ImageScan::Entry::label) < rows();
  }

  [[nodiscard]] std::vector<int64_t> class_counts() const override {
    std::vector<int64_t> counts(limits_.task.labels);
    for (const ImageScan::Entry& entry : entries_) {
      if (entry.label != kNoTarget) ++counts.at(limits_.task.facts().regresses ? 0 : entry.label);
    }
    return counts;
  }

  [[nodiscard]] Row row(int64_t index) const override {
    const ImageScan::Entry& entry = entries_.at(index);
    Row row = limits_.task.row_of_image(image_of(entry), entry.label);
    row.id = entry.id;
    return row;
  }

 private:
  [[nodiscard]] EncodedImage image_of(const ImageScan::Entry& entry) const {
    if (entry.line == 0) return {entry.file, entry.file};
    if (entry.file.empty()) {
      const std::string line = text_.read(entry.start, entry.bytes);
      return image_in(parse_record(line, name(), entry.line), limits_.columns);
    }
    const std::string file = (Path(name()).parent_path() / entry.file).string();
    return {fmt::format("{}:{}: {}", name(), entry.line, file), file};
  }

  HeldText text_;
  std::vector<ImageScan::Entry> entries_;
  RowLimits limits_;
};

}  // namespace

LabelCensus count_image_labels(const DataFiles& data, const Columns& columns, DataIndex& index) {
  return index.get(index_key("image labels", data.identity(), columns), [&] {
    LabelCensus census;
    const auto count = [&](const Record& record) {
      if (const std::optional<std::string> key = label_key(record, columns)) census.add(record, *key);
    };
    for (size_t path = 0; path < data.paths.size(); ++path) {
      const Listing listing(data, path);
      if (listing.tables.empty()) listing.for_each_picture(columns, count);
      for (const DataFile* table : listing.tables) for_each_row(MappedText(table->path, data.key), count);
    }
    return census;
  });
}

std::vector<ImageSource> rows_of_images(const DataFiles& data, size_t path, const RowLimits& limits,
                                        std::vector<std::string>& notices) {
  const Listing listing(data, path);
  const uint64_t premises =
      index_key("images", limits.task.labels, limits.columns, limits.label_names, limits.may_lack_labels);
  std::vector<ImageSource> sources;
  const auto add = [&](const Path& name, ImageScan scan) {
    const uint64_t checksum = scan.checksum;
    sources.push_back({std::make_unique<ImageRows>(name, std::move(scan), limits), checksum});
  };
  for (const DataFile* table : listing.tables)
    add(table->path,
        limits.index->get(fold(premises, table->identity), [&] { return scan_table(table->path, data.key, limits); }));
  if (listing.tables.empty()) {
    if (listing.pictures.empty())
      refuse("{}: has neither images nor rows that name them; give PNGs or JPEGs in a folder for each class",
             listing.source.string());
    ImageScan scan = limits.index->get(
        index_key("pictures", premises, listing.identity, listing.class_of(listing.pictures[0]->path)),
        [&] { return scan_pictures(listing, limits); });
    // Each rank has its own paths to them.
    for (size_t i = 0; i < scan.entries.size(); ++i) scan.entries[i].file = listing.pictures.at(i)->path.string();
    add(listing.source, std::move(scan));
  }
  if (!listing.others.empty())
    notices.push_back(fmt::format("left out of {}: {}, such as {} (neither images nor rows)", data.key,
                                  counted(std::ssize(listing.others), "file"), listing.others.front()->path.string()));
  return sources;
}

}  // namespace weft
