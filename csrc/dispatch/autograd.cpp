#include "dispatch/autograd.h"

#include <ATen/ops/real.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <mutex>

namespace gems::dispatch {
namespace {

namespace autograd = torch::autograd;
namespace compiled = torch::dynamo::autograd;

Tensors evaluate(Backward::Formula formula, const Tensors& grads, const Wanted& wanted,
                 const Saved& saved, const std::vector<bool>& complex_inputs) {
  if (std::none_of(grads.begin(), grads.end(), [](const auto& grad) { return grad.defined(); })) {
    return Tensors(complex_inputs.size());
  }
  Tensors results = formula(grads, wanted, saved);
  for (size_t i = 0; i < results.size(); ++i) {
    // The engine converts between precisions, but not from complex to real.
    if (results[i].defined() && results[i].is_complex() && !complex_inputs[i]) {
      results[i] = at::real(results[i]);
    }
  }
  return results;
}

class FormulaNode final : public autograd::Node {
 public:
  FormulaNode(const char* name, c10::ArrayRef<at::Tensor> inputs, Backward&& backward)
      : name_(name),
        formula_(backward.formula),
        scalars_(std::move(backward.saved.scalars)),
        sizes_(std::move(backward.saved.sizes)) {
    set_next_edges(autograd::collect_next_edges(inputs));
    for (const at::Tensor& input : inputs) {
      complex_inputs_.push_back(input.defined() && input.is_complex());
    }
    for (const at::Tensor& tensor : backward.saved.tensors) {
      tensors_.emplace_back(tensor, /*is_output=*/false);
    }
  }

  std::string name() const override { return name_; }

  Tensors apply(Tensors&& grads) override {
    const std::lock_guard lock(mutex_);
    return evaluate(formula_, grads, wanted(), unpack(), complex_inputs_);
  }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (autograd::SavedVariable& tensor : tensors_) {
      tensor.reset_data();
    }
  }

  // Compiled autograd: everything that a traced backward pass depends on.
  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(name());
    args.collect(tensors_, /*is_output=*/false);
    args.collect(sizes_);
    args.collect(complex_inputs_);
    for (const c10::Scalar& scalar : scalars_) {  // its own `collect` ignores a complex one's value
      args.collect(scalar.toComplexDouble().real());
      args.collect(scalar.toComplexDouble().imag());
    }
  }

  // Compiled autograd: puts the formula in the graph as a function of the saved values.
  Tensors apply_with_saved(const Tensors& grads, compiled::SwapSavedVariables& swap) override {
    swap.before(tensors_);
    swap.before(sizes_);
    const Saved saved = unpack();
    compiled::PackedArgs packed;
    std::vector<at::TypePtr> schema;
    const auto pack = [&](const auto& value) {
      packed.pack(value);
      schema.push_back(compiled::IValuePacker<std::decay_t<decltype(value)>>::packed_type());
    };
    std::for_each(saved.tensors.begin(), saved.tensors.end(), pack);
    std::for_each(saved.sizes.begin(), saved.sizes.end(), pack);

    const auto function = [formula = formula_, complex_inputs = complex_inputs_, scalars = scalars_,
                           wanted = wanted(), tensors = tensors_.size(), sizes = sizes_.size()](
                              const Tensors& incoming, const std::vector<c10::IValue>& values) {
      compiled::PackedArgs args(values);
      Saved traced{{}, {}, scalars};
      std::generate_n(std::back_inserter(traced.tensors), tensors,
                      [&] { return args.unpack<at::Tensor>(); });
      std::generate_n(std::back_inserter(traced.sizes), sizes,
                      [&] { return args.unpack<std::vector<c10::SymInt>>(); });
      return evaluate(formula, incoming, wanted, traced, complex_inputs);
    };
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string bound = compiler->bind_function(swap.get_py_compiler(), name(), function,
                                                      schema, /*is_custom_function=*/true);
    const c10::IValue metadata =
        compiled::IValuePacker<std::vector<std::optional<autograd::InputMetadata>>>::pack(
            compiled::get_input_metadata(next_edges()));
    Tensors results = compiler->call_function(swap.get_py_compiler(), "apply_functional", bound,
                                              grads, packed.vec(), metadata);
    swap.after(tensors_);
    swap.after(sizes_);
    return results;
  }

 private:
  Saved unpack() const {
    Saved saved{{}, sizes_, scalars_};
    for (const autograd::SavedVariable& tensor : tensors_) {
      saved.tensors.push_back(tensor.unpack());
    }
    return saved;
  }

  Wanted wanted() const {
    Wanted wanted;
    for (size_t i = 0; i < num_outputs(); ++i) {
      wanted.push_back(task_should_compute_output(i));
    }
    return wanted;
  }

  const char* name_;
  Backward::Formula formula_;
  std::vector<c10::Scalar> scalars_;
  std::vector<bool> complex_inputs_;
  std::vector<autograd::SavedVariable> tensors_;
  std::vector<std::vector<c10::SymInt>> sizes_;
};

// Older torch holds nodes by shared_ptr, with a deleter that unwinds long chains without
// recursion; newer torch holds them by intrusive_ptr.
template <class Node, class... Args>
auto make_node(Args&&... args) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(std::forward<Args>(args)...);
  } else {
    return std::shared_ptr<Node>(new Node(std::forward<Args>(args)...),
                                 [](Node* node) { deleteNode(node); });
  }
}

}  // namespace

void record(const char* name, c10::ArrayRef<at::Tensor> inputs, c10::ArrayRef<at::Tensor> outputs,
            Backward backward) {
  const auto node = make_node<FormulaNode>(name, inputs, std::move(backward));
  for (const at::Tensor& output : outputs) {
    autograd::set_history(output, node);
  }
}

void record_in_place(const char* name, c10::ArrayRef<at::Tensor> inputs,
                     c10::function_ref<void()> change, Backward backward) {
  autograd::check_inplace(inputs[0], /*requires_grad=*/true);
  auto node = make_node<FormulaNode>(name, inputs, std::move(backward));
  change();
  autograd::rebase_history(inputs[0], std::move(node));
}

}  // namespace gems::dispatch
