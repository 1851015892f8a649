// A program with no Python that calls the public API on the device named by its argument.
#include <ATen/ATen.h>
#include <gems/gems.h>
#include <torch/csrc/autograd/function.h>

int main(int, char** argv) {
  const at::TensorOptions options = at::device(at::Device(argv[1]));
  const at::Tensor matrix = at::randn({3, 4}, options), vector = at::randn({4}, options);
  at::Tensor out;
  const auto empty = [&]() -> at::Tensor& { return out = at::empty({0}, options); };

  TORCH_CHECK(gems::kron(matrix, vector).equal(at::kron(matrix, vector)));
  TORCH_CHECK(gems::kron_out(empty(), matrix, vector).equal(at::kron(matrix, vector)));
  TORCH_CHECK(gems::outer(vector, matrix[0]).equal(at::outer(vector, matrix[0])));
  TORCH_CHECK(gems::outer_out(empty(), vector, matrix[0]).equal(at::outer(vector, matrix[0])));
  const at::Tensor product = (matrix * vector).sum(1);
  TORCH_CHECK(gems::mv(matrix, vector).allclose(product, 1e-5, 1e-5));
  TORCH_CHECK(gems::mv_out(empty(), matrix, vector).allclose(product, 1e-5, 1e-5));

  const at::Tensor a = at::randn({2, 3, 4}, options), b = at::randn({2, 4, 4}, options);
  const at::Tensor products = at::bmm(a, b), sums = 2 * a + 3 * products;
  TORCH_CHECK(gems::bmm(a, b).allclose(products, 1e-4, 1e-4));
  TORCH_CHECK(gems::bmm_out(empty(), a, b).allclose(products, 1e-4, 1e-4));
  TORCH_CHECK(gems::baddbmm(a, a, b, 2, 3).allclose(sums, 1e-4, 1e-4));
  TORCH_CHECK(gems::baddbmm_out(empty(), a, a, b, 2, 3).allclose(sums, 1e-4, 1e-4));
  TORCH_CHECK(gems::baddbmm_(out = a.clone(), a, b, 2, 3).allclose(sums, 1e-4, 1e-4));

  const at::Tensor x = a[0], y = b[0];
  TORCH_CHECK(gems::mm(x, y).allclose(products[0], 1e-4, 1e-4));
  TORCH_CHECK(gems::mm_out(empty(), x, y).allclose(products[0], 1e-4, 1e-4));
  TORCH_CHECK(gems::addmm(x, x, y, 2, 3).allclose(sums[0], 1e-4, 1e-4));
  TORCH_CHECK(gems::addmm_out(empty(), x, x, y, 2, 3).allclose(sums[0], 1e-4, 1e-4));
  TORCH_CHECK(gems::addmm_(out = x.clone(), x, y, 2, 3).allclose(sums[0], 1e-4, 1e-4));

  const at::Tensor p = a.to(at::kHalf), q = b.to(at::kHalf);
  const auto is_close = [](const at::Tensor& got, const at::Tensor& want) {
    return got.allclose(want, 0.1, 0.1);
  };
  TORCH_CHECK(is_close(gems::mm_dtype(p[0], q[0], at::kFloat), products[0]));
  TORCH_CHECK(is_close(gems::mm_dtype_out(empty(), p[0], q[0], at::kFloat), products[0]));
  TORCH_CHECK(is_close(gems::bmm_dtype(p, q, at::kFloat), products));
  TORCH_CHECK(is_close(gems::bmm_dtype_out(empty(), p, q, at::kFloat), products));
  TORCH_CHECK(is_close(gems::addmm_dtype(x, p[0], q[0], at::kFloat, 2, 3), sums[0]));
  TORCH_CHECK(is_close(gems::addmm_dtype_out(empty(), x, p[0], q[0], at::kFloat, 2, 3), sums[0]));
  TORCH_CHECK(is_close(gems::baddbmm_dtype(a, p, q, at::kFloat, 2, 3), sums));
  TORCH_CHECK(is_close(gems::baddbmm_dtype_out(empty(), a, p, q, at::kFloat, 2, 3), sums));

  {
    const gems::Fp32PrecisionGuard fast(gems::Fp32Precision::kFast);
    TORCH_CHECK(gems::get_fp32_precision() == gems::Fp32Precision::kFast);
  }
  TORCH_CHECK(gems::get_fp32_precision() == gems::Fp32Precision::kExact);
  {
    // TF32 would drop the low bit. Only the GPU's large products would use it.
    const at::Tensor fine = at::full({4, 1024, 1024}, 1 + 0x1p-20, options);
    const at::Tensor identity = at::eye(1024, options).expand_as(fine);
    at::globalContext().setAllowTF32CuBLAS(true);
    const at::NoTF32Guard exact;
    TORCH_CHECK(gems::bmm(fine, identity).equal(fine));
    at::globalContext().setAllowTF32CuBLAS(false);
  }

  const at::Tensor weight = at::kron(matrix, matrix), tokens = at::randn({5, 16}, options);
  TORCH_CHECK(gems::bkron(a, matrix)[1].equal(at::kron(a[1], matrix)));
  TORCH_CHECK(gems::bkron_out(empty(), matrix, matrix).equal(weight));
  TORCH_CHECK(gems::addkron(weight, matrix, matrix, 2, 3).allclose(5 * weight));
  TORCH_CHECK(gems::addkron_out(empty(), weight, matrix, matrix).allclose(2 * weight));
  TORCH_CHECK(gems::addkron_(out = weight.clone(), matrix, matrix, 0, 3).allclose(3 * weight));
  const at::Tensor bias = at::randn({9}, options), layer = at::linear(tokens, weight, bias);
  TORCH_CHECK(gems::kron_linear(tokens, {matrix, matrix}, bias).allclose(layer, 1e-4, 1e-4));
  TORCH_CHECK(gems::kron_linear_out(empty(), tokens, {weight}, bias).allclose(layer, 1e-4, 1e-4));
  TORCH_CHECK(gems::addkron_linear(layer, tokens, {matrix, matrix}, 2, -1)
                  .allclose(layer + bias, 1e-4, 1e-4));
  TORCH_CHECK(
      gems::addkron_linear_out(empty(), bias, tokens, {weight}).allclose(layer, 1e-4, 1e-4));
  TORCH_CHECK(gems::addkron_linear_(out = layer.clone(), tokens, {weight}, 1, 0).allclose(layer));

  const at::Tensor order = std::get<1>(matrix.sort(1)), sorted = at::gather(matrix, 1, order);
  TORCH_CHECK(gems::gather(matrix, 1, order).equal(sorted));
  TORCH_CHECK(gems::gather_out(empty(), matrix, 1, order).equal(sorted));
  TORCH_CHECK(gems::gather_backward(sorted, matrix, 1, order, false).equal(matrix));

  const at::Tensor leaf = matrix.clone().requires_grad_();
  gems::kron(leaf, vector).sum().backward();
  TORCH_CHECK(leaf.grad().allclose(vector.sum().expand({3, 4}), 1e-5, 1e-5));

  const auto is_routed = [&] {
    return at::outer(leaf[0], vector).grad_fn()->name().starts_with("Gems");
  };
  {
    const gems::EnableGuard all;
    TORCH_CHECK(gems::enabled().size() == 8 && is_routed() == leaf.is_cuda());
    {
      const gems::EnableGuard some({"mv", "bmm"});
      TORCH_CHECK(gems::enabled().front() == "bmm" && !is_routed());
      TORCH_CHECK(at::bmm(a, b).allclose(products, 1e-4, 1e-4));
    }
    try {
      gems::enable({"matmul"});
      return 1;
    } catch (const c10::ValueError&) {
      TORCH_CHECK(gems::enabled().size() == 8);
    }
  }
  TORCH_CHECK(gems::enabled().empty() && !is_routed());

  gems::preload(matrix.device());
  try {
    gems::preload({at::kCUDA, 99});
    return 1;
  } catch (const c10::ValueError&) {
  }
}
