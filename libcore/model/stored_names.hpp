#pragma once

#include <set>

#include "hf/peft.hpp"
#include "model/model.hpp"

// Finds a model's tensors in files that others have saved.

namespace weft {

/// Published weights may lack the base model's prefix, or call a norm's weight and bias gamma and beta.
SafeTensors::const_iterator find_stored(const SafeTensors& stored, const std::string& name, const ModelSpec& model);

/// Joins the members of each stack among those.
void stack_experts(SafeTensors& stored, const std::vector<Storage>& wanted, const ModelSpec& model);

/// The tensors of each head of which the weights have none that fits.
std::set<std::string> new_heads(const SafeTensors& stored, const ModelSpec& model, const std::vector<Storage>& tensors);

/// Refuses one that has another shape, or is no kind of float. `remedy` is for the former.
void check_stored(const SafeTensor& tensor, const Storage& wanted, std::string_view remedy);

/// As it applies to this model.
Adapter adapter_in(const PeftAdapter& peft, const ModelSpec& model);

/// Its tensors, by the model's names. Refuses one that is missing, misshapen or left over.
SafeTensors adapter_tensors(const PeftAdapter& peft, const ModelSpec& model);

}  // namespace weft
