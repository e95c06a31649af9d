#include "hf/stacks.hpp"

#include <charconv>

#include "base/error.hpp"
#include "base/lists.hpp"
#include "base/text.hpp"
#include "hf/config.hpp"

namespace weft {
namespace {

constexpr std::string_view kStackMark = ".experts.0-";

}  // namespace

std::string stack_name(const std::string& module, int64_t experts) {
  return fmt::format("{}{}{}", module, kStackMark, experts - 1);
}

std::vector<std::string> members_of(const std::string& name) {
  const size_t mark = name.rfind(kStackMark);
  if (mark == std::string::npos) return {name};
  int64_t last = 0;
  const auto [rest, error] = std::from_chars(&name[mark + kStackMark.size()], name.data() + name.size(), last);
  if (error != std::errc() || *rest != '.' || last < 0 || last >= kMostExperts) return {name};
  std::vector<std::string> members;
  for (int64_t i = 0; i <= last; ++i) members.push_back(fmt::format("{}.experts.{}{}", name.substr(0, mark), i, rest));
  return members;
}

std::vector<NamedShape> members_of(const NamedShape& tensor) {
  const std::vector<std::string> names = members_of(tensor.name);
  Shape shape = tensor.shape;
  if (names.size() > 1) shape[0] /= std::ssize(names);
  return transformed(names, [&](const std::string& name) { return NamedShape{name, shape, tensor.keeps_fp32}; });
}

void stack_members(SafeTensors& stored, const std::string& name) {
  const std::vector<std::string> names = members_of(name);
  if (names.front() == name) return;
  const auto any = std::ranges::find_if(names, [&](const std::string& own) { return stored.contains(own); });
  if (any == names.end()) {
    const auto fused = stored.find(name.substr(0, name.rfind(kStackMark)) + ".experts.gate_up_proj");
    if (fused == stored.end()) return;
    refuse("{}: has {}, with all experts in one tensor; save the model again with save_original_format=True",
           fused->second.file->path().string(), fused->first);
  }
  const SafeTensor first = stored.at(*any);
  SafeTensor stack = first;
  for (const std::string& member : names) {
    auto found = stored.extract(member);
    if (found.empty())
      refuse("{}: has {}, but the weights lack {}; use the config that they were saved with, or download them again",
             first.file->path().string(), *any, member);
    const SafeTensor& own = found.mapped();
    if (!own.dtype)
      refuse("{}: {} is {}; use weights in F32, BF16 or F16", own.file->path().string(), member,
             excerpt(own.dtype_name));
    if (own.shape != first.shape || own.shape.size() != 2)
      refuse("{}: {} has shape {}, but experts' matrices must be alike; download the weights again",
             own.file->path().string(), member, excerpt(to_string(own.shape)));
    stack.members.push_back(own);
  }
  stack.shape[0] *= std::ssize(names);
  stored[name] = std::move(stack);
}

}  // namespace weft
