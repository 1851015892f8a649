// PyTorch's candidate for a product: its copies, and then cuBLAS.
#pragma once

#include "ops/matmul/multiply.h"

namespace gems::ops::matmul {

// The product is as the caller gave it.
void price_cublas(const runtime::Target& target, runtime::Candidate& candidate, Product product,
                  Rival rival);

// Of the operands, where BLAS cannot describe them.
double bytes_that_aten_copies(const Product& product);

}  // namespace gems::ops::matmul
