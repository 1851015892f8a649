// Chooses among all the candidates for a batched product. Its result is not empty.
#pragma once

#include "ops/matmul/product.h"
#include "runtime/candidate.h"

namespace gems::ops::matmul {

// The operator of PyTorch's that would do the product. kLinear is addmm with a vector for its bias,
// and kBmm any other product of matrices.
enum class Rival { kMv, kBmm, kLinear };

// False, with nothing done, where cuBLAS is priced lower and may have the product: for fp64 and
// complex matrices that are not tiny.
bool multiply(const runtime::Target& target, const Product& product, Rival rival);

// Why gems::enable leaves the product with PyTorch, or null.
const char* why_aten(const runtime::Target& target, const Product& product, Rival rival);

// Adds to a candidate what `multiply` would do.
void price_product(const runtime::Target& target, runtime::Candidate& candidate,
                   const Product& product);

}  // namespace gems::ops::matmul
