#include "checkpoint/inspect.hpp"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/random.hpp"
#include "base/text.hpp"
#include "checkpoint/run_folder.hpp"
#include "job/keys.hpp"
#include "job/read.hpp"
#include "report/table.hpp"

namespace weft {
namespace {

struct Difference {
  int64_t elements = 0;
  double largest = 0;
  double relative = 0;  ///< its norm over the first's
};

Difference difference_of(const Checkpoint& first, const Checkpoint& second, std::string_view state,
                         const Storage& tensor) {
  Difference difference;
  std::vector<float> a;
  std::vector<float> b;
  std::array<uint64_t, 2> sums{};
  double squares = 0;
  for (const Piece& piece : pieces_of(tensor)) {
    a.resize(piece.region.elements());
    b.resize(a.size());
    first.read(state, tensor, piece.region, a);
    second.read(state, tensor, piece.region, b);
    sums = {sums[0] + checksum(tensor, piece.region, a), sums[1] + checksum(tensor, piece.region, b)};
    for (size_t i = 0; i < a.size(); ++i) {
      squares += double{a[i]} * a[i];
      if (std::bit_cast<uint32_t>(a[i]) == std::bit_cast<uint32_t>(b[i])) continue;
      const double gap = std::abs(double{a[i]} - b[i]);
      difference = {difference.elements + 1, std::max(difference.largest, gap), difference.relative + gap * gap};
    }
  }
  first.check(state, tensor, sums[0]);
  second.check(state, tensor, sums[1]);
  difference.relative = std::sqrt(difference.relative / std::max(squares, 1e-300));
  return difference;
}

/// The root mean square, and the largest magnitude.
std::pair<double, double> sizes_of(const Checkpoint& checkpoint, std::string_view state, const Storage& tensor) {
  double squares = 0;
  double largest = 0;
  checkpoint.stream(state, tensor, [&](std::span<const float> values) {
    for (const double value : values) {
      squares += value * value;
      largest = std::max(largest, std::abs(value));
    }
  });
  return {std::sqrt(squares / static_cast<double>(product_of(tensor.shape))), largest};
}

void diff_records(const RunRecord& first, const RunRecord& second, Report& report) {
  const auto add = [&](const std::string& name, const std::string& a, const std::string& b) {
    if (a == b) return;
    report.text += fmt::format("{}: {} and {}\n", name, a, b);
    report.json["settings"][name] = {a, b};
  };
  add("step", std::to_string(first.step), std::to_string(second.step));
  const auto base_of = [](const RunRecord& record) {
    uint64_t sum = 0;
    for (const BaseTensor& tensor : record.base) sum = fold(sum, tensor.checksum);
    return record.base.empty() ? "none" : fmt::format("{:016x}", sum);
  };
  add("base", base_of(first), base_of(second));
  add("rows_taken", std::to_string(first.rows_taken), std::to_string(second.rows_taken));
  const auto theirs = settings_of(parse_job(second.job, "the second checkpoint's job"));
  for (const auto& [key, value] : settings_of(parse_job(first.job, "the first checkpoint's job")))
    add(key, value.value_or("unset"), theirs.at(key).value_or("unset"));
}

}  // namespace

Report list_report(const std::vector<Path>& checkpoints) {
  Table table{{"step", "size", "file", ""}};
  Json list = Json::array();
  for (const Path& path : checkpoints) {
    Json entry{{"path", path.string()}, {"step", nullptr}, {"milestone", is_milestone(path)}};
    try {
      entry["step"] = Checkpoint(path).record().step;
    } catch (const DamagedCheckpoint& damage) {
      entry["problem"] = damage.what();
    }
    entry["bytes"] = File::open_input(path, "the checkpoint").size();
    const bool is_damaged = entry.contains("problem");
    table.push_back({is_damaged ? "?" : entry["step"].dump(), format_bytes(entry["bytes"]), path.string(),
                     is_damaged ? "damaged" : (is_milestone(path) ? "kept for good" : "")});
    list.push_back(entry);
  }
  return {aligned(table), {{"checkpoints", list}}};
}

Report inspect_report(const Checkpoint& checkpoint) {
  const RunRecord& record = checkpoint.record();
  Table table{{"tensor", "shape", "root mean square", "largest", "optimizer's state, by root mean square"}};
  Json tensors = Json::array();
  int64_t parameters = 0;
  for (const Storage& tensor : record.tensors) {
    const auto [typical, largest] = sizes_of(checkpoint, kMaster, tensor);
    Json state = Json::object();
    std::vector<std::string> words;
    for (const std::string& slot : tensor.slots) {
      const auto [rms, most] = sizes_of(checkpoint, slot, tensor);
      state[slot] = {{"rms", rms}, {"largest", most}};
      words.push_back(fmt::format("{} {:.3g}", slot, rms));
    }
    parameters += product_of(tensor.shape);
    table.push_back({tensor.name, to_string(tensor.shape), fmt::format("{:.4g}", typical),
                     fmt::format("{:.4g}", largest), join(words, ", ")});
    tensors.push_back(
        {{"name", tensor.name}, {"shape", tensor.shape}, {"rms", typical}, {"largest", largest}, {"state", state}});
  }
  return {fmt::format("{}: format {}, step {}, {} parameters; it has taken {} of data with {}\n\n{}\n{}",
                      checkpoint.path().string(), checkpoint_version(record), record.step, with_commas(parameters),
                      counted(record.rows_taken, "row"), with_commas(record.data_rows), aligned(table), record.job),
          {{"path", checkpoint.path().string()},
           {"version", checkpoint_version(record)},
           {"step", record.step},
           {"parameters", parameters},
           {"rows_taken", record.rows_taken},
           {"tensors", tensors},
           {"job", record.job},
           {"config", record.config}}};
}

Report diff_report(const Checkpoint& first, const Checkpoint& second) {
  Report report{"", {{"same", false}, {"settings", Json::object()}, {"tensors", Json::array()}}};
  diff_records(first.record(), second.record(), report);
  // By dataset. Of a tensor that differs in shape, only the weights are listed.
  std::map<std::string, std::array<std::string, 2>> shapes;
  const std::array sides{&first.datasets(), &second.datasets()};
  for (size_t side = 0; side < 2; ++side) {
    for (size_t i = 0; i < sides.at(side)->size(); ++i) {
      auto& own =
          shapes.try_emplace(sides.at(side)->name(i), std::array<std::string, 2>{"absent", "absent"}).first->second;
      own.at(side) = to_string(sides.at(side)->tensor(i).shape);
    }
  }
  const auto is_alike = [&](const std::string& name) { return shapes.at(name)[0] == shapes.at(name)[1]; };
  std::set<std::string> listed;
  Table table{{"dataset", "elements that differ", "largest difference", "relative"}};
  for (const Datasets* datasets : sides) {
    for (size_t i = 0; i < datasets->size(); ++i) {
      const std::string name = datasets->name(i);
      const Storage& tensor = datasets->tensor(i);
      const bool is_weight = datasets->state(i) == kMaster;
      if (!listed.insert(name).second || (!is_weight && !is_alike(dataset_name(kMaster, tensor)))) continue;
      if (!is_alike(name)) {
        report.text += fmt::format("{}: {} and {}\n", is_weight ? tensor.name : name, shapes[name][0], shapes[name][1]);
        report.json["tensors"].push_back({{"name", name}, {"shapes", shapes[name]}});
        continue;
      }
      const auto [elements, largest, relative] = difference_of(first, second, datasets->state(i), tensor);
      if (elements == 0) continue;
      table.push_back({name, with_commas(elements), fmt::format("{:.3g}", largest), fmt::format("{:.3g}", relative)});
      report.json["tensors"].push_back(
          {{"name", name}, {"elements", elements}, {"largest", largest}, {"relative", relative}});
    }
  }
  report.json["same"] = report.json["tensors"].empty() && !report.json["settings"].contains("step") &&
                        !report.json["settings"].contains("rows_taken") && !report.json["settings"].contains("base");
  if (table.size() > 1) report.text += aligned(table);
  if (report.json["tensors"].empty()) report.text += "every tensor is the same, bit for bit\n";
  return report;
}

}  // namespace weft
