#include "ops/matmul/multiply.h"

#include "dispatch/tensors.h"
#include "ops/matmul/cublas.h"
#include "ops/matmul/forms.h"
#include "ops/pack.h"

namespace gems::ops::matmul {
namespace {

using runtime::Candidate;
using Choice = runtime::Choice<Pick>;
using Packing = Form::Packing;

// Whether gems has tiles for any layout, on any GPU. fp64 has only some, on Hopper.
bool has_tiles(const Product& product) {
  return product.element_bytes() <= static_cast<Index>(sizeof(float));
}

// cuBLAS counts in 32 bits, and has no fast kernel for a vector that may be conjugate.
bool cublas_suits_step(const Product& p) {
  Index most = std::max({p.batches, p.rows, p.columns, p.size_k});
  for (const Batch& tensor : {p.out, p.a, p.b}) {
    most = std::max({most, tensor.row_stride, tensor.column_stride});
  }
  return most < std::numeric_limits<int32_t>::max() &&
         !(c10::isComplexType(p.dtype()) && std::min(p.rows, p.columns) == 1);
}

// gems has few tiles for fp64 matrices and none for complex, so a call by name may go to cuBLAS.
Target for_a_call_by_name(const Target& target, const Product& product) {
  constexpr Index kTinyProduct = 8 * 8 * 8;  // multiply-adds: these always run on gems' kernels
  const bool has_a_vector = product.rows == 1 || product.columns == 1;
  const bool is_tiny = product.size_k <= kTinyProduct / product.rows / product.columns;
  const bool stays =
      target.is_a_step ? !cublas_suits_step(product) : has_a_vector || has_tiles(product);
  return stays || is_tiny ? target : target.beside_aten();
}

void offer_kernels(Choice& choice, Candidate start, Form form, const Product& product) {
  const Offers offers(choice, start, form, product);
  offer_elementwise(offers);
  if (product.size_k == 0) {
    return;
  }
  const bool widens = product.dtype() != product.out.data.dtype;  // only tiles do that
  if (product.columns == 1 && !widens) {
    return offer_vectors(offers);
  }
  if (product.dtype() == at::kFloat) {
    if (offers.arithmetic == Arithmetic::kTf32) {
      offer_tma(offers);
    }
    if (!product.is_gram) {
      offer_strips(offers);
    }
    offer_pointers(offers);
    if (form.a == Packing::kNone && form.b == Packing::kNone) {  // planes take any strides
      offer_planes(offers);
    }
  } else if (product.dtype() == at::kDouble) {
    offer_pointers(offers);
  } else if (has_tiles(product)) {
    for (const auto offer : {offer_tma, offer_strips, offer_pointers, offer_deep, offer_odd}) {
      offer(offers);
    }
  }
  // Each vector reads the matrix again, so no more than a tile has columns could gain.
  constexpr Index kMostVectors = 32;
  // Their rounding may differ from row to row, which would spoil a symmetry.
  if (product.batches == 1 && !product.is_gram &&
      std::min(product.rows, product.columns) <= kMostVectors) {
    form.as_vectors = true;
    offer_vectors({choice, start.note("a vector at a time"), form, as_vectors(product)});
  }
}

// The product of the operands as `form` leaves them. One copy serves both sides of a Gram matrix.
Product of_copies(Product product, const Form& form, const Batch& a, const Batch& b) {
  product.a = a;
  product.b = product.is_gram ? a.transposed() : b;
  product.a_is_packed = form.a != Packing::kNone;
  product.b_is_packed = product.is_gram ? product.a_is_packed : form.b != Packing::kNone;
  return arranged(product);
}

// An operand as the kernel would read it, and what it takes to get it there.
struct Prepared {
  Packing packing;
  Batch batch;
  Candidate copy;
};

c10::SmallVector<Prepared, 3> preparations(const Choice& choice, const Operand& operand,
                                           const std::string& name, bool may_pack) {
  c10::SmallVector<Prepared, 3> found{{Packing::kNone, operand.batch(), choice.candidate()}};
  for (const Packing packing : may_pack ? operand.packings() : Operand::Packings()) {
    const View copy = operand.packed(packing);
    Candidate copying = choice.candidate().with_scratch(copy.data.bytes());
    copying.note(name + (packing == Packing::kByRows ? " by rows" : " by columns"));
    price_pack(choice.target(), copying, copy, operand.view());
    found.push_back({packing, as_batch(copy), copying});
  }
  return found;
}

void offer_all(Choice& choice, const Product& given, Rival rival) {
  choice.allow_scratch(1.25 * bytes_that_aten_copies(given));  // with room for padding
  if (given.dtype() == at::kFloat && rival != Rival::kMv && !choice.target().is_a_step) {
    choice.allow_scratch(most_scratch_bytes(choice.target()));
  }
  // mv promises not to copy its matrix.
  const auto lefts = preparations(choice, Operand::a(given), "a", rival != Rival::kMv);
  const auto rights = preparations(choice, Operand::b(given), "b", !given.is_gram);
  for (const Prepared& left : lefts) {
    for (const Prepared& right : rights) {
      const Candidate start = Candidate(left.copy).then(right.copy);
      if (choice.is_worth_extending(start)) {
        const Form form{left.packing, right.packing};
        offer_kernels(choice, start, form, of_copies(given, form, left.batch, right.batch));
      }
    }
  }
  if (choice.wants_aten()) {
    Candidate theirs = choice.candidate();
    price_cublas(choice.target(), theirs, given, rival);
    choice.offer_aten(theirs);
  }
}

std::optional<Pick> choose(const Target& target, const Product& p, Rival rival) {
  runtime::Key key(p.batches, p.rows, p.columns, p.size_k, p.out, p.a, p.b, p.bias,
                   p.bias.data.address == p.out.data.address, static_cast<Index>(rival), p.is_gram,
                   static_cast<Index>(arithmetic_for(p.dtype())));
  return runtime::choose<Pick>(target, key, [&](Choice& choice) { offer_all(choice, p, rival); });
}

// Points `batch` to the copy, which the tensor that is returned owns.
at::Tensor pack_operand(const Target& target, const Operand& operand, Packing packing,
                        Batch& batch) {
  View copy = operand.packed(packing);
  const at::Tensor memory = dispatch::allocate({copy.data.span}, copy.data.dtype, target.device);
  copy.data = runtime::pointer_to(memory);
  pack(target, copy, operand.view());
  batch = as_batch(copy);
  return memory;
}

bool choose_and_run(const Target& target, const Product& given, Rival rival) {
  const std::optional<Pick> pick = choose(for_a_call_by_name(target, given), given, rival);
  if (!pick) {
    return false;
  }
  const auto& [form, tactic] = *pick;
  Batch a = given.a, b = given.b;
  at::Tensor a_copy, b_copy;
  if (form.a != Packing::kNone) {
    a_copy = pack_operand(target, Operand::a(given), form.a, a);
  }
  if (form.b != Packing::kNone) {
    b_copy = pack_operand(target, Operand::b(given), form.b, b);
  }
  const Product product = of_copies(given, form, a, b);
  tactic.run(target, form.as_vectors ? as_vectors(product) : product, tactic);
  return true;
}

}  // namespace

bool multiply(const Target& target, const Product& product, Rival rival) {
  return runtime::within_memory(
      target, [&](const Target& own) { return choose_and_run(own, product, rival); });
}

const char* why_aten(const Target& target, const Product& product, Rival rival) {
  return choose(target, product, rival) ? nullptr : runtime::kAtenIsCheaper;
}

void price_product(const Target& target, Candidate& candidate, const Product& product) {
  const Target own = for_a_call_by_name(target, product);
  Choice choice(own, candidate.is_described());
  offer_all(choice, product, Rival::kBmm);
  candidate.add(choice.best());
}

}  // namespace gems::ops::matmul
