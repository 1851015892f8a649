// What an operator's checks find out about its results, and new tensors to hold them.
#pragma once

#include "dispatch/tensors.h"

namespace gems::dispatch {

struct Result {
  c10::SymDimVector sizes;
  at::ScalarType dtype;
};

// For a schema that returns (Tensor, Tensor). A result that is missing is an undefined tensor.
using ResultPair = std::pair<std::optional<Result>, std::optional<Result>>;
using TensorPair = std::tuple<at::Tensor, at::Tensor>;

// For one that returns Tensor[].
using Results = c10::SmallVector<Result, 4>;

inline at::Tensor allocate(const Result& result, c10::Device device) {
  return allocate(result.sizes, result.dtype, device);
}

inline TensorPair allocate(const ResultPair& results, c10::Device device) {
  const auto& [first, second] = results;
  return {first ? allocate(*first, device) : at::Tensor(),
          second ? allocate(*second, device) : at::Tensor()};
}

inline std::vector<at::Tensor> allocate(const Results& results, c10::Device device) {
  std::vector<at::Tensor> tensors;
  for (const Result& result : results) {
    tensors.push_back(allocate(result, device));
  }
  return tensors;
}

}  // namespace gems::dispatch
