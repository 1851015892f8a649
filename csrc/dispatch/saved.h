// What a backward pass keeps of the forward one. A formula is a function that names it all:
//
//   Tensors formula(const Tensors& grads, const Wanted& wanted, const Tensor& index, int64_t dim);
//   record("OpBackward", inputs, outputs, save<formula>(index, dim));
//
// After `wanted` it may take tensors, sizes, Scalars, integers, enums, and vectors of those. It
// returns a gradient for each input, which the engine converts to that input's dtype. Undefined
// tensors stand for zeros, coming in and going out; at least one of `grads` is defined.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace gems::dispatch {

using Tensors = std::vector<at::Tensor>;
using Wanted = std::vector<bool>;  // for each input: does this pass need its gradient?

// A formula's arguments, sorted by how autograd must hold them.
struct Saved {
  c10::SmallVector<at::Tensor, 4> tensors;
  std::vector<std::vector<c10::SymInt>> sizes;
  std::vector<c10::Scalar> scalars;

  void put(const at::Tensor& tensor) { tensors.push_back(tensor); }
  void put(c10::SymIntArrayRef shape) { sizes.push_back(shape.vec()); }
  void put(const c10::Scalar& scalar) { scalars.push_back(scalar); }
  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void put(T value) {
    scalars.emplace_back(static_cast<int64_t>(value));
  }
  template <class T>
  void put(const std::vector<T>& values) {
    put(values.size());
    for (const T& value : values) {
      put(value);
    }
  }
};

// Gives them back in the order in which they were put.
class SavedReader {
 public:
  explicit SavedReader(const Saved& saved) : saved_(saved) {}

  template <class T>
  T take() {
    if constexpr (std::is_same_v<T, at::Tensor>) {
      return saved_.tensors[tensors_++];
    } else if constexpr (std::is_same_v<T, c10::SymIntArrayRef>) {
      return saved_.sizes[sizes_++];
    } else if constexpr (std::is_same_v<T, c10::Scalar>) {
      return saved_.scalars[scalars_++];
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      return static_cast<T>(take<c10::Scalar>().toLong());
    } else {
      T values(take<size_t>());
      std::ranges::generate(values, [&] { return take<typename T::value_type>(); });
      return values;
    }
  }

 private:
  const Saved& saved_;
  size_t tensors_ = 0, sizes_ = 0, scalars_ = 0;
};

// A formula with its arguments, in a form that one class of node can hold for every operator.
struct Backward {
  using Formula = Tensors (*)(const Tensors& grads, const Wanted& wanted, const Saved& saved);
  Formula formula;
  Saved saved;
};

template <auto kFormula, class Signature = std::remove_cvref_t<decltype(*kFormula)>>
struct Saving;

template <auto kFormula, class... Args>
struct Saving<kFormula, Tensors(const Tensors&, const Wanted&, Args...)> {
  static Backward save(Args... args) {
    Backward backward{apply, {}};
    (backward.saved.put(args), ...);
    return backward;
  }

  static Tensors apply(const Tensors& grads, const Wanted& wanted, const Saved& saved) {
    SavedReader reader(saved);
    // Braces are evaluated from left to right, where a call's arguments need not be.
    const std::tuple<std::decay_t<Args>...> args{reader.take<std::decay_t<Args>>()...};
    return std::apply([&](const auto&... each) { return kFormula(grads, wanted, each...); }, args);
  }
};

// Give it an undefined tensor for one that no gradient will read: a saved tensor may not be changed
// in place afterwards.
template <auto kFormula>
constexpr auto save = Saving<kFormula>::save;

}  // namespace gems::dispatch
