// Spells out a layer file's groups, repeats and order, and finds what each name refers to.

#include <algorithm>

#include "base/text.hpp"
#include "model/layer_file/declarations.hpp"

namespace weft {
namespace {

constexpr int kLongestList = 16;  ///< of inputs, or of functions

/// The keys that any layer may have. The others are its type's.
constexpr std::array kCommonKeys{"name",   "type",          "input", "residual", "before",      "after",
                                 "repeat", "share_repeats", "share", "frozen",   "split_after", "sizes"};

/// One run of a group, or the file itself.
struct Scope {
  const Scope* outer = nullptr;
  std::string group;
  std::vector<Declaration> members;
  std::string prefix, weights_prefix;  ///< each empty, or ending in a dot
  std::shared_ptr<const Sizes> sizes;
  LayerSource input = batch::kTokens;
  bool shares = false;
  bool is_frozen = false;
  int first_layer = 0;
};

class Expander {
 public:
  Expander(const toml::table& root, const std::string& file, const LayerTypes& types)
      : document_{file}, root_(root, document_), types_(types) {}

  LayerFile run() && {
    Scope top{nullptr, "", root_.tables("layer"), "", "", root_.sizes_over(std::make_shared<Sizes>())};
    read_model_facts(top);
    read_groups();
    if (root_.find("order") != nullptr) {
      run_in_order(top);
    } else {
      for (const Declaration& layer : top.members) run_repeats(layer, top, layer.name());
    }
    return std::move(result_);
  }

 private:
  /// What a full name stands for.
  struct Named {
    int last_layer;
    std::string weights;
  };

  void read_model_facts(Scope& top) {
    LayerArguments keys = root_.arguments(top.sizes);
    for (const char* key : {"layer", "group", "order", "sizes"}) keys.has(key);
    const Objective* objective = all_objectives()[keys.choice("task", objective_words(&Objective::Facts::task))];
    const int64_t labels =
        objective->facts.regresses
            ? 1
            : (objective->facts.labels_rows ? keys.integer("labels", std::nullopt, 2, kLargestConfigSize) : 0);
    Task task{objective, keys.size("token_types", 0), labels};
    const int64_t side = objective->facts.labels_rows ? keys.integer("image_size", 0, 1, kLongestImageSide) : 0;
    if (side > 0) task.image = {side, side, keys.integer("patch_size", 0, 1, side)};
    if (side > 0) top.input = batch::kImage;
    const int64_t vocabulary = side > 0 ? 0 : keys.size("vocabulary");
    if (objective->facts.has_source) {
      task.start_token = static_cast<int32_t>(keys.integer("start_token", 0, 0, vocabulary - 1));
      top.input = batch::kSource;
    }
    result_.model = {vocabulary, side > 0 ? task.image.tokens() : keys.size("context", 1024), task,
                     static_cast<float>(keys.number("deviation", 0.02, 0, 100))};
    keys.reject_unasked();
  }

  void read_groups() {
    const toml::node* node = root_.find("group");
    if (node == nullptr) return;
    if (!node->is_table()) root_.reject(node, "a group needs a name; start each of its layers with [[group.NAME]]");
    const Declaration all(*node->as_table(), document_);
    for (const auto& [name, members] : *node->as_table()) {
      if (types_.by_name().contains(std::string(name)))
        all.reject(&members, fmt::format("{} is already a type of layer; give the group another name", name.str()));
      groups_.emplace(name, all.tables(name));
    }
  }

  /// An item is a layer's name, "split", or a table that also has functions for this run of the layer.
  void run_in_order(const Scope& top) {
    std::map<std::string, const Declaration*> declared;
    for (const Declaration& layer : top.members) {
      if (!declared.emplace(layer.name(), &layer).second) reject_twin(layer, layer.name());
    }
    std::map<std::string, int> runs;
    for (const toml::node* item : root_.items("order", 2 * kMostLayers)) {
      std::optional<Declaration> extras;
      if (item->is_table()) {
        LayerArguments keys = extras.emplace(*item->as_table(), document_).arguments(top.sizes);
        for (const char* key : {"before", "after"}) keys.has(key);
        keys.text("layer");
        keys.reject_unasked();
      }
      const std::string name = (extras ? extras->find("layer") : item)->value_exact<std::string>().value_or("");
      if (name == "split") {
        if (result_.layers.empty() || std::exchange(result_.layers.back().splits_after, true))
          root_.reject(item, "this split leaves a stage empty; remove it");
        continue;
      }
      if (!declared.contains(name))
        root_.reject(item, fmt::format("order names no layer \"{}\"; the nearest is {}", excerpt(name),
                                       nearest_key(name, declared)));
      const int run = ++runs[name];
      run_repeats(*declared.at(name), top, run == 1 ? name : fmt::format("{}#{}", name, run), extras);
    }
    for (const auto& [name, layer] : declared) {
      if (!runs.contains(name))
        layer->reject(nullptr,
                      fmt::format("{} is not in order, so it would never run; add it there, or remove it", name));
    }
  }

  /// `run_name` is the layer's name, or for a later run of it, such as mix#2.
  void run_repeats(const Declaration& layer, const Scope& scope, const std::string& run_name,
                   const std::optional<Declaration>& extras = {}) {
    LayerArguments keys = layer.arguments(scope.sizes);
    const std::string name = scope.prefix + run_name;
    const int64_t repeats = keys.integer("repeat", 0, 1, kMostRepeats);
    const bool shares_repeats = keys.flag("share_repeats", false);
    if (shares_repeats && repeats == 0) keys.reject("share_repeats", "needs repeat; add that, or remove it");
    const bool shares = keys.has("share");
    const std::string weights =
        shares ? named(layer, layer.find("share"), scope).weights : scope.weights_prefix + layer.name();

    std::vector<LayerSource> inputs;
    for (const toml::node* item : layer.items("input", kLongestList)) inputs.push_back(source(layer, item, scope));
    if (inputs.empty()) inputs = {previous(scope)};
    if (extras)
      add_functions({name + ".before", "", extras->place(), {inputs[0]}}, functions(*extras, "before", scope),
                    inputs[0]);
    for (int64_t i = 0; i < std::max<int64_t>(1, repeats); ++i) {
      const auto numbered = [&](const std::string& whole, int64_t index) {
        return repeats == 0 ? whole : fmt::format("{}.{}", whole, index);
      };
      LayerInstance instance{numbered(name, i), numbered(weights, shares_repeats ? 0 : i), layer.place(), inputs};
      instance.shares = shares || scope.shares || run_name != layer.name() || (shares_repeats && i > 0);
      instance.is_frozen = keys.flag("frozen", false) || scope.is_frozen;
      const std::string own_weights = instance.weights;
      run_once(layer, scope, std::move(instance));
      if (repeats > 0) declare(layer, numbered(name, i), own_weights);
      inputs[0] = count_of(result_.layers) - 1;
    }
    if (extras)
      add_functions({name + ".after", "", extras->place(), {inputs[0]}}, functions(*extras, "after", scope), inputs[0]);
    declare(layer, name, weights);
    names_[scope.prefix + layer.name()] = names_.at(name);
    if (keys.flag("split_after", false)) result_.layers.back().splits_after = true;
  }

  void run_once(const Declaration& layer, const Scope& scope, LayerInstance instance) {
    const std::shared_ptr<const Sizes> sizes = layer.sizes_over(scope.sizes);
    LayerArguments keys = layer.arguments(sizes);
    for (const char* key : kCommonKeys) keys.has(key);
    const std::string type = keys.text("type");
    const toml::node* residual = layer.find("residual");
    if (residual != nullptr && !residual->is_boolean()) instance.residual = source(layer, residual, scope);
    if (residual != nullptr && residual->value_exact<bool>() == true) instance.residual = instance.inputs[0];
    instance.before = functions(layer, "before", scope);
    instance.after = functions(layer, "after", scope);
    if (!groups_.contains(type)) {
      instance.body = use_of(layer, layer.find("type"), std::move(keys));
      return append(std::move(instance));
    }

    keys.reject_unasked();
    if (instance.inputs.size() != 1) keys.reject("input", "must be one name for a group; its layers can name others");
    int depth = 1;
    for (const Scope* outer = &scope; outer != nullptr; outer = outer->outer, ++depth) {
      if (outer->group == type)
        keys.reject("type", fmt::format("makes a cycle: group {} contains itself; remove this layer", excerpt(type)));
      if (depth > kDeepestGroups)
        keys.reject("type", fmt::format("nests groups over {} deep; flatten some", kDeepestGroups));
    }
    Scope inner{&scope,
                type,
                groups_.at(type),
                instance.name + ".",
                instance.weights + ".",
                sizes,
                instance.inputs[0],
                instance.shares,
                instance.is_frozen};
    add_functions({instance.name + ".before", "", instance.place, instance.inputs}, std::move(instance.before),
                  inner.input);
    inner.first_layer = count_of(result_.layers);
    for (const Declaration& member : inner.members) run_repeats(member, inner, member.name());
    LayerSource last = count_of(result_.layers) - 1;
    LayerInstance ending{instance.name + ".after", "", instance.place, {last}};
    ending.residual = instance.residual;
    add_functions(std::move(ending), std::move(instance.after), last);
  }

  /// Adds a layer with no body, if it has anything to do, and makes it `output`.
  void add_functions(LayerInstance instance, std::vector<TypeUse> uses, LayerSource& output) {
    if (uses.empty() && !instance.residual) return;
    instance.after = std::move(uses);
    append(std::move(instance));
    output = count_of(result_.layers) - 1;
  }

  void append(LayerInstance instance) {
    if (count_of(result_.layers) == kMostLayers) {
      throw LayerFileError(
          fmt::format("{}: the model has over {} layers; lower the repeats", instance.place, with_commas(kMostLayers)));
    }
    result_.layers.push_back(std::move(instance));
  }

  [[noreturn]] static void reject_twin(const Declaration& layer, const std::string& name) {
    layer.reject(
        layer.find("name"),
        fmt::format("there is already a layer named {}; rename this one, or to run one twice, list it twice in order",
                    name));
  }

  void declare(const Declaration& layer, const std::string& name, const std::string& weights) {
    if (!names_.emplace(name, Named{count_of(result_.layers) - 1, weights}).second) reject_twin(layer, name);
  }

  template <class Map>
  static std::string nearest_key(const std::string& name, const Map& map, std::vector<std::string> names = {}) {
    for (const auto& entry : map) names.push_back(entry.first);
    return nearest_name(name, names);
  }

  [[nodiscard]] TypeUse use_of(const Declaration& layer, const toml::node* node, LayerArguments keys) const {
    const std::string name = node->value_exact<std::string>().value_or("");
    if (types_.by_name().contains(name)) return {name, types_.by_name().at(name), std::move(keys)};
    layer.reject(node, fmt::format("there is no type \"{}\"; the nearest is {}", excerpt(name),
                                   nearest_key(name, types_.by_name(),
                                               groups_.empty() ? std::vector<std::string>{}
                                                               : std::vector{nearest_key(name, groups_)})));
  }

  /// Each is a type's name, or a table with `type` and that type's keys.
  [[nodiscard]] std::vector<TypeUse> functions(const Declaration& layer, std::string_view key, const Scope& scope) {
    std::vector<TypeUse> uses;
    for (const toml::node* item : layer.items(key, kLongestList)) {
      if (!item->is_table()) {
        const LayerArguments::Table none{document_.file, static_cast<int>(item->source().begin.line)};
        uses.push_back(use_of(layer, item, {std::make_shared<const LayerArguments::Table>(none), scope.sizes}));
        continue;
      }
      const Declaration function(*item->as_table(), document_);
      LayerArguments keys = function.arguments(scope.sizes);
      keys.text("type");
      uses.push_back(use_of(layer, function.find("type"), std::move(keys)));
    }
    return uses;
  }

  [[nodiscard]] LayerSource previous(const Scope& scope) const {
    return count_of(result_.layers) == scope.first_layer ? scope.input : count_of(result_.layers) - 1;
  }

  [[nodiscard]] LayerSource source(const Declaration& layer, const toml::node* node, const Scope& scope) const {
    const std::string name = node->value_exact<std::string>().value_or("");
    if (name == "previous") return previous(scope);
    if (name == "input") return scope.input;
    for (const BatchInput& input :
         {batch::kTokens, batch::kPositions, batch::kTokenTypes, batch::kSource, batch::kImage}) {
      if (name != fmt::format("batch.{}", input.name)) continue;
      const Task& task = result_.model.task;
      if (input == batch::kSource && !task.facts().has_source)
        layer.reject(node, R"(a source needs task = "seq2seq", at the top of the file)");
      if ((input == batch::kImage) != task.reads_images())
        layer.reject(node,
                     "a model reads batch.image, and nothing else, if it has an image_size at the top of the file");
      return input;
    }
    return named(layer, node, scope).last_layer;
  }

  /// Looks in the scope's own run, and then in those round it.
  [[nodiscard]] const Named& named(const Declaration& layer, const toml::node* node, const Scope& scope) const {
    const std::string name = node->value_exact<std::string>().value_or("");
    std::vector<std::string> near{"previous",          "input",        "batch.tokens", "batch.positions",
                                  "batch.token_types", "batch.source", "batch.image"};
    for (const Scope* own = &scope; own != nullptr; own = own->outer) {
      if (const auto found = names_.find(own->prefix + name); found != names_.end()) return found->second;
    }
    for (const Scope* own = &scope; own != nullptr; own = own->outer) {
      for (const Declaration& member : own->members) {
        if (near.emplace_back(member.name()) != name) continue;
        layer.reject(node,
                     fmt::format("{} has not run yet, so taking it here makes a cycle; name an earlier layer", name));
      }
    }
    layer.reject(node, fmt::format("there is no layer \"{}\"; the nearest is {}", excerpt(name),
                                   nearest_key(name, names_, near)));
  }

  Document document_;
  Declaration root_;
  const LayerTypes& types_;
  std::map<std::string, std::vector<Declaration>> groups_;
  std::map<std::string, Named> names_;
  LayerFile result_;
};

}  // namespace

LayerFile read_layer_file(const std::string& text, const std::string& file, const LayerTypes& types) {
  return Expander(parse_toml(text, file), file, types).run();
}

}  // namespace weft
