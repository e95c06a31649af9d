#include "model/policy.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "base/text.hpp"
#include "mesh/notation.hpp"

namespace weft {
namespace {

/// Each rank's share of the vocabulary is a multiple of this, which keeps rows of logits aligned for fast products.
constexpr int64_t kVocabularyAlignment = 64;

int dimension_named(const Parameter& parameter, const std::string& name) {
  const auto found = std::ranges::find(parameter.dims, name, &NamedSize::name);
  return found == parameter.dims.end() ? kNone : static_cast<int>(found - parameter.dims.begin());
}

/// The sizes of the rule's dimensions in the first parameter that has all of them.
Shape sizes_under(const ShardingRule& rule, const Graph& graph) {
  for (const Parameter& parameter : graph.parameters) {
    Shape sizes;
    for (const std::string& name : rule.dimensions) {
      if (const int dim = dimension_named(parameter, name); dim != kNone) sizes.push_back(parameter.dims[dim].size);
    }
    if (sizes.size() == rule.dimensions.size()) return sizes;
  }
  return {};
}

bool divides_only_both(int parts, const Shape& sizes) {
  return sizes.size() == 2 && sizes[0] % parts != 0 && sizes[1] % parts != 0 && product_of(sizes) % parts == 0;
}

std::string whole_notice(const ShardingRule& rule, int parts, const Shape& sizes) {
  std::vector<int64_t> degrees = divisors_of(product_of(sizes));
  std::erase_if(degrees, [&](int64_t degree) { return degree > std::max(16, 2 * parts); });
  const std::string name = sizes.size() > 1 ? "heads" : rule.dimensions.front();
  return fmt::format("{} = {} does not divide {} = {}, so every {} rank keeps that part whole; {} would divide it",
                     rule.axis, parts, name, product_of(sizes), rule.axis, alternatives(degrees));
}

void apply_rule(const ShardingRule& rule, const Graph& graph, Sharding& sharding) {
  const Axes axes = sharding.mesh.axes_named(rule.axis);
  const int parts = sharding.mesh.size(axes);
  const bool is_shared = divides_only_both(parts, sizes_under(rule, graph));
  for (size_t i = 0; i < graph.parameters.size() && parts > 1; ++i) {
    for (size_t named = 0; named < rule.dimensions.size(); ++named) {
      const int dim = dimension_named(graph.parameters[i], rule.dimensions[named]);
      if (dim == kNone) continue;
      const Axes own = is_shared ? Axes{axes.at(named)} : axes;
      if (graph.parameters[i].dims[dim].size % sharding.mesh.size(own) != 0 || sharding.parameter_specs[i].uses(own[0]))
        continue;
      sharding.parameter_specs[i].dims[dim] = own;
    }
  }
}

/// Gives a refusal the line's place.
template <class Work>
auto at_line(const PolicyLine& line, const std::string& subject, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    refuse("{}: {}: {}", line.place, subject, error.what());
  }
}

void check_axes_are_free(const ShardSpec& spec, const Mesh& mesh) {
  if (spec.uses(mesh.axis(kPipelineAxis)))
    refuse("{} (axis 0) divides the layers, and cannot split a tensor; use another axis", kPipelineAxis);
  if (spec.uses_any(mesh.context_axes())) refuse("{} already splits the sequence; use another axis", kContextAxis);
}

ShardSpec spec_of(const PolicyLine& line, const Parameter& parameter, const Mesh& mesh) {
  ShardSpec spec = ShardSpec::whole(count_of(parameter.dims));
  for (const auto& [name, axes] : line.axes) {
    const int dim = dimension_named(parameter, name);
    if (dim == kNone) refuse("it has no dimension {}; name one of those, or narrow the pattern", excerpt(name));
    spec.dims[dim] = parse_axes(axes, mesh);
  }
  if (!line.text.empty() && line.text != "R") {
    const ShardSpec written = parse_spec(line.text, mesh);
    if (!written.partial.empty()) refuse("a parameter cannot be a partial sum; remove the +P");
    if (written.dims.size() == spec.dims.size() || written.dims.size() != parameter.storage.shape.size()) {
      spec = written;
    } else {  // as Hugging Face stores it: the rows' and the columns' outermost dimensions
      spec.dims[0] = written.dims[0];
      if (written.dims.size() > 1) spec.dims[parameter.storage.row_dims] = written.dims[1];
    }
  }
  check_axes_are_free(spec, mesh);
  local_shape(parameter.shape(), spec, mesh);
  return spec;
}

/// The same ranks' axes in a mesh in which one has been split, without those of size 1.
Axes carried_over(const Axes& axes, const Mesh& from, const Mesh& to) {
  Axes carried;
  for (const int axis : axes) {
    const Axes parts = from.axes()[axis].size > 1 ? to.axes_named(from.axes()[axis].name) : Axes{};
    carried.insert(carried.end(), parts.begin(), parts.end());
  }
  return carried;
}

/// For each of the things with these names, the last line that `fits` it, or null.
template <class Fits>
std::vector<const PolicyLine*> match_lines(const std::vector<PolicyLine>& written,
                                           const std::vector<std::string>& names, std::string_view noun,
                                           std::string_view advice, const Fits& fits) {
  std::vector<const PolicyLine*> lines(names.size());
  for (const PolicyLine& line : written) {
    for (size_t i = 0; i < lines.size(); ++i) {
      if (fits(line.key, i)) lines[i] = &line;
    }
    if (std::ranges::find(lines, &line) != lines.end()) continue;
    refuse("{}: the pattern \"{}\" matches no {}; the nearest name is {}, and {}", line.place, excerpt(line.key), noun,
           nearest_name(line.key, names), advice);
  }
  return lines;
}

std::vector<const PolicyLine*> lines_of_parameters(const Policy& policy, const std::vector<Parameter>& parameters) {
  const auto fits = [&](const std::string& pattern, size_t i) {
    return matches(pattern, parameters[i].name) || matches(pattern, parameters[i].storage.name);
  };
  return match_lines(policy.overrides, transformed(parameters, &Parameter::name), "parameter", "* stands for any text",
                     fits);
}

FactorAxes axes_of_op(const PolicyLine& line, const Graph& graph, const Node& node, const Mesh& mesh) {
  const Types inputs = graph.types(node.inputs);
  const Signature signature = node.op->signature(inputs);
  std::map<char, int64_t> sizes = factor_sizes(*node.op, inputs);
  for (const char factor : signature.whole) sizes.erase(factor);
  FactorAxes axes;
  ShardSpec spec;
  Shape shape;
  for (const auto& [name, text] : line.axes) {
    if (name.size() != 1 || !sizes.contains(name[0])) {
      std::string letters;
      for (const auto& [factor, size] : sizes) letters += factor;
      refuse("it has no factor {} that can be split; use {}", excerpt(name),
             letters.empty() ? "{}" : alternatives(letters));
    }
    spec.dims.push_back(axes[name[0]] = parse_axes(text, mesh));
    // dp comes first on the batch, which is the first dimension of the first input that is no parameter.
    const auto rows =
        std::ranges::find_if(node.inputs, [&](ValueId id) { return graph.values[id].source != Source::kParameter; });
    const bool is_batch = rows != node.inputs.end() && signature.inputs[rows - node.inputs.begin()].starts_with(name) &&
                          sizes.at(name[0]) % mesh.replicas() == 0;
    const bool is_sequence = rows != node.inputs.end() && signature.inputs[rows - node.inputs.begin()].find(name) == 1;
    shape.push_back(sizes.at(name[0]) / (is_batch ? mesh.replicas() : (is_sequence ? mesh.context_ranks() : 1)));
  }
  check_axes_are_free(spec, mesh);
  if (spec.uses_any(mesh.batch_axes()))
    refuse("{} already splits the batch; use another axis", mesh.names(mesh.batch_axes()));
  local_shape(shape, spec, mesh);
  return axes;
}

void add_ops(const Policy& policy, const Graph& graph, const Mesh& mesh, Sharding& sharding) {
  if (policy.ops.empty()) return;
  const auto names = transformed(graph.nodes, [&](const Node& node) { return graph.name_of(node); });
  const auto fits = [&](const std::string& pattern, size_t i) { return matches(pattern, names[i]); };
  const auto lines = match_lines(policy.ops, names, "op", "weft-train --dump lists them in 2-plan.txt", fits);
  for (size_t index = 0; index < lines.size(); ++index) {
    if (lines[index] == nullptr) continue;
    const Node& node = graph.nodes[index];
    const std::string subject = fmt::format("{} ({})", names[index], node.op->name());
    FactorAxes& axes = sharding.axes_of_unit[node.unit] =
        at_line(*lines[index], subject, [&] { return axes_of_op(*lines[index], graph, node, mesh); });
    for (auto& [factor, split] : axes) split = carried_over(split, mesh, sharding.mesh);
  }
}

Axes sequence_axes(const PolicyLine& line, const Mesh& mesh) {
  if (line.text.empty()) return {};
  return at_line(line, line.key, [&] {
    const ShardSpec spec{{parse_axes(line.text, mesh)}, {}};
    check_axes_are_free(spec, mesh);
    if (spec.uses_any(mesh.batch_axes()))
      refuse("{} already splits the batch; use another axis", mesh.names(mesh.batch_axes()));
    local_shape({0}, spec, mesh);
    return spec.dims[0];
  });
}

}  // namespace

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::string exact_pattern(const std::string& name) {
  std::string pattern;
  for (const char letter : name) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

int64_t Policy::vocabulary_multiple(const Mesh& mesh) const {
  const int64_t replicas = mesh.replicas();
  const int64_t sharers = mesh.size(mesh.stage_axes()) / replicas / mesh.context_ranks();
  return sharers * std::lcm(kVocabularyAlignment, overrides.empty() ? 1 : replicas);
}

int64_t Policy::sequence_multiple(const Mesh& mesh) const {
  const int64_t own = mesh.size(sequence_axes(sequence, mesh));
  return mesh.context_ranks() > 1 ? mesh.context_ranks() * std::lcm(2, own) : own;
}

Sharding apply_policy(const Policy& policy, const Graph& graph, const Mesh& mesh, int expert_ranks) {
  const auto whole = [](const Parameter& parameter) { return ShardSpec::whole(count_of(parameter.dims)); };
  Sharding sharding{mesh.with_experts_over(expert_ranks), transformed(graph.parameters, whole), {}, {}, {}};
  const std::vector<const PolicyLine*> lines = lines_of_parameters(policy, graph.parameters);
  for (const ShardingRule& rule : policy.rules) {
    const Shape sizes = sizes_under(rule, graph);
    const int parts = mesh.size(rule.axis);
    if (divides_only_both(parts, sizes)) {
      sharding.mesh = sharding.mesh.with_axis_split(rule.axis, static_cast<int>(std::gcd<int64_t>(parts, sizes[0])));
    }
    bool is_left_to_rule = false;
    for (size_t i = 0; i < lines.size(); ++i) {
      is_left_to_rule =
          is_left_to_rule || (lines[i] == nullptr && dimension_named(graph.parameters[i], rule.dimensions[0]) != kNone);
    }
    if (is_left_to_rule && product_of(sizes) % parts != 0) sharding.notices.push_back(whole_notice(rule, parts, sizes));
  }
  for (const ShardingRule& rule : policy.rules) apply_rule(rule, graph, sharding);
  for (size_t i = 0; i < lines.size(); ++i) {
    const Parameter& parameter = graph.parameters[i];
    if (lines[i] == nullptr || parameter.is_state) continue;
    sharding.parameter_specs[i] = at_line(*lines[i], parameter.name + " " + parameter.dimensions_text(),
                                          [&] { return spec_of(*lines[i], parameter, mesh); });
    for (Axes& axes : sharding.parameter_specs[i].dims) axes = carried_over(axes, mesh, sharding.mesh);
  }
  for (size_t i = 0; i < lines.size(); ++i) {
    ShardSpec& spec = sharding.parameter_specs[i];
    if (!graph.parameters[i].is_stack() || expert_ranks == 1) continue;
    if (!spec.dims[0].empty() || spec.uses_any(sharding.mesh.batch_axes()))
      refuse("{}: {}: parallel.ep spreads these experts over dp; split only their other dimensions, by other axes",
             lines[i]->place, graph.parameters[i].name);
    spec.dims[0] = sharding.mesh.expert_axes();
  }
  sharding.sequence_axes = carried_over(sequence_axes(policy.sequence, mesh), mesh, sharding.mesh);
  add_ops(policy, graph, mesh, sharding);
  return sharding;
}

}  // namespace weft
