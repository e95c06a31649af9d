// Transformers does not take tokenizer.json as it is. A tokenizer's class builds its own rules round that vocabulary,
// from tokenizer_config.json's settings, and the other files add tokens. This follows AutoTokenizer of Transformers 5.
#pragma once

#include "tokenizer/model_tokenizer.hpp"

namespace weft {

struct ConfiguredTokenizer {
  std::string json;  ///< a tokenizer.json that needs no other file; the very bytes if they change nothing
  /// A tokenizer_config.json that names the class that was used; empty if its own does.
  std::string config = {};
  std::string eos_token = {}, mask_token = {};  ///< empty if no file names one
  bool truncates_left = false;
  /// As Transformers' special_tokens_map: by keys such as "bos_token", with the class's own where no file names one.
  std::map<std::string, std::string> special_tokens = {};
};

/// `place` is a folder or a tokenizer.json, where a config.json may name the class or the model's type; or else only a
/// name for messages. Refuses a class or a setting that it does not know how to follow.
ConfiguredTokenizer configure_tokenizer(const CompanionFiles& files, const std::string& place);

}  // namespace weft
