#include "mesh/mesh.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {

Mesh::Mesh(std::vector<MeshAxis> axes) : axes_(std::move(axes)) {
  int64_t ranks = 1;
  for (int i = 0; i < count_of(axes_); ++i) {
    if (axes_[i].size < 1) refuse("mesh axis {} has size {}; sizes start at 1", axes_[i].name, axes_[i].size);
    if (axis(axes_[i].name) != i) refuse("the mesh names axis {} twice; rename one", axes_[i].name);
    ranks *= axes_[i].size;
    if (ranks > kMostRanks) refuse("the mesh has over {} ranks; make its axes smaller", with_commas(kMostRanks));
  }
}

Mesh Mesh::for_training(int dp, int tp, int pp, const std::vector<MeshAxis>& further, int cp) {
  std::vector<MeshAxis> axes{{std::string(kPipelineAxis), pp, kAcrossNodes},
                             {std::string(kDataAxis), dp, kAcrossNodes, true, true}};
  if (cp > 1) axes.push_back({std::string(kContextAxis), cp, kAcrossNodes, false, true, false, true});
  axes.insert(axes.end(), further.begin(), further.end());
  axes.push_back({std::string(kTensorAxis), tp, kWithinNode});
  return Mesh(std::move(axes));
}

Mesh Mesh::with_axis_split(std::string_view name, int outer) const {
  std::vector<MeshAxis> axes = axes_;
  const auto first = axes.insert(axes.begin() + axis(name), axes_[axis(name)]);
  first[0].name += ".0";
  first[0].size = outer;
  first[1].name += ".1";
  first[1].size /= outer;
  return Mesh(std::move(axes));
}

Mesh Mesh::with_experts_over(int ranks) const {
  Mesh mesh = *this;
  const int of_context = std::gcd(ranks, context_ranks());
  for (const auto& [name, own] : {std::pair{kContextAxis, of_context}, {kDataAxis, ranks / of_context}}) {
    if (own == 1) continue;
    if (own < size(name)) mesh = mesh.with_axis_split(name, size(name) / own);
    mesh.axes_[mesh.axes_named(name).back()].spreads_experts = true;
  }
  return mesh;
}

Axes Mesh::zero_axes() const {
  Axes axes = axes_where(&MeshAxis::shares_state);
  std::ranges::stable_sort(axes, {}, [&](int axis) { return axes_[axis].spreads_experts; });
  return axes;
}

Axes Mesh::axes_named(std::string_view name) const {
  return axes_where([&](const MeshAxis& axis) { return axis.name == name || axis.whole_name() == name; });
}

int Mesh::axis(std::string_view name) const {
  const auto found = std::ranges::find(axes_, name, &MeshAxis::name);
  if (found == axes_.end()) fail("the mesh {} has no axis {}", to_string(*this), name);
  return static_cast<int>(found - axes_.begin());
}

int Mesh::stride(int axis) const {
  int stride = 1;
  for (int inner = axis + 1; inner < count_of(axes_); ++inner) stride *= axes_[inner].size;
  return stride;
}

int Mesh::ranks() const { return stride(-1); }

int Mesh::size(const Axes& axes) const {
  int size = 1;
  for (const int axis : axes) size *= axes_.at(axis).size;
  return size;
}

int Mesh::coordinate(int rank, int axis) const { return rank / stride(axis) % axes_.at(axis).size; }

int Mesh::coordinate(int rank, const Axes& axes) const {
  int place = 0;
  for (const int axis : axes) place = place * axes_.at(axis).size + coordinate(rank, axis);
  return place;
}

int Mesh::moved(int rank, int axis, int coordinate) const {
  return rank + (coordinate - this->coordinate(rank, axis)) * stride(axis);
}

int Mesh::moved(int rank, const Axes& axes, int coordinate) const {
  for (auto axis = axes.rbegin(); axis != axes.rend(); coordinate /= axes_[*axis++].size)
    rank = moved(rank, *axis, coordinate % axes_[*axis].size);
  return rank;
}

Axes Mesh::stage_axes() const {
  return axes_where([](const MeshAxis& axis) { return axis.name != kPipelineAxis && axis.size > 1; });
}

std::string Mesh::names(const Axes& axes) const {
  std::vector<std::string> names;
  for (const int axis : axes) {
    const std::string& name = axes_.at(axis).name;
    const std::string whole = axes_[axis].whole_name();
    if (name == whole + ".1" && !names.empty() && names.back() == whole + ".0") {
      names.back() = whole;
    } else {
      names.push_back(name);
    }
  }
  return join(names, "*");
}

std::string to_string(const Mesh& mesh) {
  std::vector<std::string> parts;
  for (const MeshAxis& axis : mesh.axes()) parts.push_back(fmt::format("{} {}", axis.name, axis.size));
  return join(parts, " x ");
}

bool contains(const Axes& axes, int axis) { return std::ranges::find(axes, axis) != axes.end(); }

bool contains_any(const Axes& axes, const Axes& wanted) {
  return std::ranges::find_first_of(axes, wanted) != axes.end();
}

Axes without(Axes axes, const Axes& removed) {
  std::erase_if(axes, [&](int axis) { return contains(removed, axis); });
  return axes;
}

}  // namespace weft
