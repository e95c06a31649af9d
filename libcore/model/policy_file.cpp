
#include "base/error.hpp"
#include "base/toml.hpp"
#include "mesh/notation.hpp"
#include "model/policy.hpp"

namespace weft {
namespace {

constexpr int kMostFurtherAxes = 3;

MeshAxis read_axis(const TomlEntry& entry) {
  if (entry.key == kDataAxis || entry.key == kTensorAxis || entry.key == kPipelineAxis) {
    entry.reject(fmt::format("is the job's own axis; set parallel.{} there", entry.key));
  }
  try {
    check_axis_name(entry.key);
  } catch (const InputError& error) {
    refuse("{}: {}", entry.place(), error.what());
  }
  if (!entry.value->is_table()) return {entry.key, static_cast<int>(entry.count(1, kMostRanks)), kWithinNode};
  MeshAxis axis{entry.key, 0, kWithinNode};
  for (const TomlEntry& field : entry.entries()) {
    if (field.key == "size") {
      axis.size = static_cast<int>(field.count(1, kMostRanks));
    } else if (field.key == "alpha" || field.key == "beta") {
      (field.key == "alpha" ? axis.link.alpha : axis.link.beta) = field.number(0, 1e6);
    } else {
      field.reject_unknown({"size", "alpha", "beta"});
    }
  }
  if (axis.size == 0) entry.reject("has no size; add size = 2, or whatever it is");
  return axis;
}

PolicyLine read_override(const TomlEntry& entry) {
  if (entry.key.find('\0') != std::string::npos) entry.reject("is not a pattern");
  PolicyLine line{entry.place(), entry.key, ""};
  const toml::table* table = entry.value->as_table();
  if (table == nullptr) {
    line.text =
        entry.text(R"(must be a spec, such as "tp,R", or the axes of named dimensions, such as { mlp = "tp" })");
  } else if (!table->is_inline()) {
    entry.reject(R"(starts a dotted key; put the whole pattern in quotes, as "*.up_proj.weight" = "tp,R")");
  } else {
    for (const TomlEntry& dim : entry.entries())
      line.axes[dim.key] = dim.text(R"(must name axes, such as "tp" or "row*tp")");
  }
  return line;
}

}  // namespace

Policy parse_policy(const std::string& text, const Path& file) {
  const toml::table root = parse_toml(text, file);
  Policy policy;
  for (const TomlEntry& entry : TomlEntry{"", &root, {}, &file}.entries()) {
    if (entry.key == "defaults") {
      if (!entry.flag()) policy.rules.clear();
    } else if (entry.key == "sequence") {
      policy.sequence = {entry.place(), entry.key, entry.text(R"(must name axes, such as "tp" or "row*tp")")};
    } else if (entry.key == "axes") {
      for (const TomlEntry& axis : entry.entries()) policy.further_axes.push_back(read_axis(axis));
      if (count_of(policy.further_axes) > kMostFurtherAxes)
        entry.reject(fmt::format("has over {} axes; merge some", kMostFurtherAxes));
    } else if (entry.key == "parameters") {
      for (const TomlEntry& line : entry.entries()) policy.overrides.push_back(read_override(line));
    } else if (entry.key == "ops") {
      for (const TomlEntry& line : entry.entries()) {
        if (!line.value->is_table())
          line.reject(R"(must give the axes of its factors, such as { m = "tp" }, or {} for none)");
        policy.ops.push_back(read_override(line));
      }
    } else if (entry.key.find_first_of("*.") != std::string::npos) {
      entry.reject("is outside any table; put patterns under a [parameters] heading");
    } else {
      entry.reject_unknown({"defaults", "sequence", "axes", "parameters", "ops"});
    }
  }
  return policy;
}

}  // namespace weft
