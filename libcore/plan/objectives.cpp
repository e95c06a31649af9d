#include "plan/objectives.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "hf/peft.hpp"

namespace weft {
namespace {

/// A classifier's config with a masked model's head; any other as it is.
Config as_masked_model(const Config& config, const Path& model) {
  if (!config.is_classifier() || describe_model(config).task.pools_last || describe_model(config).task.reads_images())
    return config;
  Json changed = Json::parse(config.text());
  changed["architectures"] = {describe_model(config).class_prefix + "ForMaskedLM"};
  for (const char* key : {"num_labels", "id2label", "label2id", "problem_type"}) changed.erase(key);
  return {changed.dump(2) + "\n", (model / "config.json").string()};
}

}  // namespace

ModelSpec with_objective(ModelSpec model, const Job& job) {
  if (job.compares_pairs() && model.task.facts().writes_text) model.task.objective = job.train.objective;
  ImageShape& image = model.task.image;
  if (!model.task.reads_images() || model.task.preprocessor) return model;
  const Config config = read_preprocessor_config(model_folder(job.model.path), image.height, image.width);
  const Preprocessor& own = *(model.task.preprocessor = std::make_shared<const Preprocessor>(config, image.patch > 0));
  if (image.patch > 0 && (own.height != image.height || own.width != image.width))
    config.reject(own.crops ? "crop_size" : "size",
                  fmt::format("gives images of {} by {}, but the model takes {} by {}; make them agree", own.height,
                              own.width, image.height, image.width));
  image.height = own.height;
  image.width = own.width;
  return model;
}

void check_objective(const Job& job, const ModelSpec& model) {
  const Objective* wanted = job.train.objective;
  if (wanted == nullptr || wanted == model.task.objective) return;
  const std::string_view own = model.task.facts().name;
  if (wanted->facts.labels_rows && !model.class_prefix.empty())
    job.reject("train.objective",
               fmt::format("needs classes, but no row of data.train has {}; name the labels' column in "
                           "data.label_column, or their number in model.labels",
                           job.data.label_column.empty() ? "a label" : "the column " + job.data.label_column));
  job.reject("train.objective", fmt::format("does not suit this {}, whose objective is {}; use that, or another model",
                                            model.family, own));
}

void check_keys_suit_model(const Job& job, const ModelSpec& model) {
  const bool has_source = model.task.facts().has_source;
  const bool reads_images = model.task.reads_images();
  const auto check_is_for = [&](const char* key, bool is_given, bool suits, const char* kind) {
    if (is_given && !suits)
      job.reject(key, fmt::format("is for {}, and this {} is none; remove it", kind, model.family));
  };
  check_is_for("data.target_len", job.data.target_len.has_value(), has_source, "an encoder-decoder");
  check_is_for("model.norm_group", job.model.norm_group.has_value(), model.normalises_batches,
               "a model with batch normalisation");
  check_is_for("data.augment", job.data.augment != Augmentation::kNone, reads_images, "an image model");
  check_is_for("data.image_column", job.data.image_column != Job().data.image_column, reads_images, "an image model");
  if (!has_source && !reads_images) return;
  const char* kind = has_source ? "encoder-decoders" : "image models";
  if (job.data.pack) job.reject("data.pack", fmt::format("is not for {}; remove it", kind));
  if (job.parallel.cp > 1)
    job.reject("parallel.cp", fmt::format("is not for {}; use tp, with parallel.sequence", kind));
}

int64_t norm_group_of(const Job& job) {
  constexpr int64_t kUsual = 16;  // fewer rows give noisier statistics, which costs accuracy
  const std::vector<int64_t> divisors = divisors_of(job.train.batch);
  const int64_t group =
      job.model.norm_group.value_or(*std::ranges::lower_bound(divisors, std::min(kUsual, job.train.batch)));
  if (job.train.batch % group != 0)
    job.reject("model.norm_group",
               fmt::format("does not divide train.batch = {}; use {}", job.train.batch, alternatives(divisors)));
  return group;
}

/// A ResNet's features have about this many pixels of the image for each of theirs, in the middle of its depth.
int64_t tokens_worth(const ModelSpec& model, int64_t row_tokens) {
  constexpr int64_t kPixelsOfToken = 256;
  const ImageShape& image = model.task.image;
  return std::max(row_tokens, image.patch == 0 ? image.height * image.width / kPixelsOfToken : 0);
}

Config read_model_config(const Job& job) {
  if (is_present(job.model.path / kAdapterConfigName) && !is_present(job.model.path / "config.json"))
    job.reject("model.path", "is an adapter; name it in lora.from, and here the model that it adapts");
  if (!is_folder(job.model.path) && (job.model.path.extension() != ".toml" || !is_present(job.model.path))) {
    job.reject("model.path",
               fmt::format("{}; name a Hugging Face folder, which holds config.json, or a layer file (.toml){}",
                           is_present(job.model.path) ? "is not a folder" : "does not exist", job.model.path_advice));
  }
  Config config = Config::read(job.model.path);
  const std::vector<std::string>& names = job.model.label_names;
  const bool wants_masked = job.train.objective != nullptr && job.train.objective->facts.hides_tokens;
  if (wants_masked && job.model.labels)
    job.reject("model.labels", "is for a classifier, but train.objective is masked; remove one of them");
  if (wants_masked && names.empty()) return as_masked_model(config, job.model.path);
  const bool wants_scores = job.train.objective != nullptr && job.train.objective->facts.regresses;
  if (wants_scores && job.model.labels)
    job.reject("model.labels", "is for a classifier, but train.objective is regress; remove one of them");
  const bool gives_classes = job.model.labels || !names.empty();
  if (config.is_layer_file() && gives_classes)
    job.reject("model.labels", "is not for a layer file, which has its own labels; remove it");
  if (config.is_layer_file()) return config;
  const ModelSpec model = describe_model(config);
  // An image model is a classifier, even if it was saved without a head.
  if (!gives_classes && !wants_scores && (config.is_classifier() || !model.task.reads_images())) return config;
  if (wants_scores && model.task.facts().regresses) return config;
  if (model.class_prefix.empty())
    job.reject(job.model.labels ? "model.labels" : "train.objective",
               fmt::format("asks for a classifier, and Transformers has none for {}; use another model", model.family));
  return config.as_classifier(
      model.class_prefix + (model.task.reads_images() ? kImageClassifierSuffix : kClassifierSuffix),
      wants_scores ? 1 : (names.empty() ? job.model.labels.value_or(model.task.labels) : std::ssize(names)), names);
}

}  // namespace weft
