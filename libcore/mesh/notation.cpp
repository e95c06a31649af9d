#include "mesh/notation.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

bool is_digits(std::string_view text) { return !text.empty() && text.find_first_not_of("0123456789") == text.npos; }

std::string without_any(std::string_view text, std::string_view dropped) {
  std::string kept(text);
  std::erase_if(kept, [&](char letter) { return dropped.find(letter) != dropped.npos; });
  return kept;
}

/// cp has no number, so that a policy means the same with it and without.
Axes axes_by_number(const Mesh& mesh) {
  return mesh.axes_where([](const MeshAxis& axis) { return !axis.splits_context; });
}

[[noreturn]] void refuse_axis(std::string_view name, const Mesh& mesh) {
  std::vector<std::string> known;
  for (const int axis : axes_by_number(mesh)) {
    const std::string& own = mesh.axes()[axis].name;
    known.push_back(mesh.is_numbered() ? own : fmt::format("{} ({})", own, known.size()));
  }
  refuse("the mesh has no axis {}; with {} it has {}", name.empty() ? "\"\"" : excerpt(name),
         known.size() == 1 ? "1 axis" : fmt::format("{} axes", known.size()), alternatives(known));
}

Axes numbered_axes(std::string_view digits, const Mesh& mesh) {
  const Axes all = axes_by_number(mesh);
  Axes axes;
  for (const char digit : digits) {
    if (digit - '0' >= count_of(all)) refuse_axis({&digit, 1}, mesh);
    axes.push_back(all[digit - '0']);
  }
  return axes;
}

}  // namespace

void check_axis_name(std::string_view name) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz_0123456789";
  if (!name.empty() && name.size() <= 32 && !is_digits(name.substr(0, 1)) &&
      name.find_first_not_of(kLetters) == name.npos)
    return;
  refuse("{} cannot name an axis; use up to 32 small letters, digits and underscores, with no digit first",
         excerpt(name));
}

Mesh parse_mesh(std::string_view text) {
  const bool is_named = text.find('=') != text.npos;
  std::vector<MeshAxis> axes;
  for (const std::string& item : split(without_any(text, " "), is_named ? "," : "xX,")) {
    const size_t equals = item.find('=');
    MeshAxis axis{is_named ? item.substr(0, equals) : std::to_string(axes.size())};
    if (is_named) check_axis_name(axis.name);
    const std::string size = item.substr(equals + 1);
    if (!is_digits(size) || std::from_chars(size.data(), size.data() + size.size(), axis.size).ec != std::errc()) {
      refuse("\"{}\" is not an axis's size; write a mesh as 2x4 or dp=2,tp=4", excerpt(size));
    }
    axes.push_back(axis);
  }
  return Mesh(std::move(axes));
}

Axes parse_axes(std::string_view text, const Mesh& mesh) {
  const std::string entry = without_any(text, " \t");
  if (entry == "R") return {};
  if (entry.starts_with('S') && is_digits(entry.substr(1))) return numbered_axes(entry.substr(1), mesh);
  Axes axes;
  for (const std::string& name : split(entry, "*")) {
    const Axes named = mesh.is_numbered() ? Axes{} : mesh.axes_named(name);
    if (named.empty() && mesh.is_numbered())
      refuse("\"{}\" is not a dimension's entry; write R, S0 or S01", excerpt(entry));
    if (named.empty()) refuse_axis(name, mesh);
    axes.insert(axes.end(), named.begin(), named.end());
  }
  return axes;
}

ShardSpec parse_spec(std::string_view text, const Mesh& mesh) {
  const std::vector<std::string> terms = split(without_any(text, " \t[]"), "+");
  ShardSpec spec;
  for (const std::string& entry : split(terms.front(), ",")) spec.dims.push_back(parse_axes(entry, mesh));
  for (size_t i = 1; i < terms.size(); ++i) {
    const std::string& term = terms[i];
    const bool is_named = term.starts_with("P(") && term.ends_with(')');
    if (!is_named && !(term.starts_with('P') && is_digits(term.substr(1)))) {
      refuse("\"+{}\" does not mark a partial sum; end the spec with +P1 or +P(tp)", excerpt(term));
    }
    const Axes axes =
        is_named ? parse_axes(term.substr(2, term.size() - 3), mesh) : numbered_axes(term.substr(1), mesh);
    spec.partial.insert(spec.partial.end(), axes.begin(), axes.end());
  }
  std::ranges::sort(spec.partial);
  return spec;
}

}  // namespace weft
