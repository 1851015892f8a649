"""What every operator must do. An operator's test file subclasses these with its own shapes."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from support import DEVICE, ON_GPU
from support import tensors as t
from support.compare import assert_close, assert_equal, assert_exact, references, with_gradients
from support.pairwise import each_pair
from support.tensors import bf16, c64, c128, changed, f16, f32, f64, i8, i16, i32, i64, u8

each = pytest.mark.parametrize


@pytest.mark.usefixtures("must_launch")
class Contract:
    name: str
    odd: tuple  # the operands' shapes: no tile divides them
    aligned: tuple  # they invite vector accesses
    large: tuple  # many programs, on a GPU
    long_sums: tuple  # the gradients' sums are split across programs
    dtypes = t.INEXACT
    check = staticmethod(assert_close)

    def pytest_generate_tests(self, metafunc):
        """A test that takes `data` runs for each operand that has the result's dtype."""
        if "data" in metafunc.fixturenames:
            metafunc.parametrize("data", self.data_operands)

    @property
    def operands(self):
        return range(len(self.odd))

    @property
    def data_operands(self):
        return self.operands

    @property
    def products(self):
        """The operands that multiply one another."""
        return self.operands[-2:]

    def leaves(self, shapes=None, dtype=f32):
        """The inputs, and those of them that require grad."""
        inputs = self.inputs(shapes, dtype)
        return inputs, [inputs[i].requires_grad_() for i in self.data_operands]

    @property
    def op(self):
        return getattr(torch.ops.gems, self.name)

    @property
    def oracle(self):
        return getattr(references, self.name)

    def inputs(self, shapes=None, dtype=f32, make=t.normal):
        return [make(*shape, dtype=dtype) for shape in shapes or self.odd]

    def out(self, shapes=None, dtype=f32):
        return t.junk(*self.oracle(*self.inputs(shapes)).shape, dtype=dtype)

    def check_values(self, inputs, check=None):
        (check or self.check)(self.op(*inputs), self.oracle(*inputs))

    def check_gradients(self, inputs, make=t.normal, layout=None, check=assert_close):
        check(*(with_gradients(f, inputs, make, layout) for f in (self.op, self.oracle)))

    def test_every_dtype_and_inputs_unchanged(self):
        for shapes, dtype in itertools.product((self.odd, self.aligned), self.dtypes):
            inputs = self.inputs(shapes, dtype)
            before = [x.clone() for x in inputs]
            self.check_values(inputs)
            assert_equal(inputs, before)

    @each("layout", t.LAYOUTS)
    def test_every_layout(self, layout, combinations):
        choices = (f32, f16), (self.odd, self.aligned), (*self.operands, "all")
        for dtype, shapes, which in combinations(*choices):
            self.check_values(changed(self.inputs(shapes, dtype), which, layout))

    def test_conj_and_neg_views(self, data):
        cases = [*itertools.product((c64, c128), (t.conj, t.neg, t.neg_conj))]
        for dtype, view in (*cases, (f32, t.neg), (f32, t.imag_of_conj)):
            inputs = self.inputs(dtype=dtype)
            self.check_values(changed(inputs, data, view))
            self.check_values([view(x) if i <= data else x for i, x in enumerate(inputs)])

    @pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
    def test_out_is_resized(self):
        inputs, count = self.inputs(), self.out().numel()
        for shape in [(0,), (0, 3), (2,), (1, count), (count + 5,)]:
            out = t.junk(*shape)
            assert self.op(*inputs, out=out) is out
            self.check(out, self.oracle(*inputs))

    @each("dtype", [f32, f16])
    @each("layout", t.WRITABLE)
    def test_out_keeps_its_strides_and_surroundings(self, layout, dtype):
        for shapes in (self.odd, self.aligned):
            inputs = self.inputs(shapes, dtype)
            out, want = layout(self.out(shapes, dtype)), layout(self.oracle(*inputs))
            assert self.op(*inputs, out=out) is out
            assert out.stride() == want.stride()
            self.check(t.storage(out), t.storage(want))

    @each("view", [t.conj, t.neg])
    def test_out_may_be_a_conj_or_neg_view(self, view):
        inputs, out = self.inputs(dtype=c64), view(self.out(dtype=c64))
        assert self.op(*inputs, out=out) is out
        self.check(out, self.oracle(*inputs))

    @each("shift", [0, 0.5])
    @each("step", [1, 2])
    def test_out_overlapping_an_input_gets_the_right_answer(self, data, shift, step):
        inputs = self.inputs(self.large if ON_GPU else self.aligned, make=t.whole)
        want, x = self.oracle(*inputs), inputs[data]
        buffer = t.junk(step * (x.numel() + want.numel()))[::step]
        inputs[data] = buffer[: x.numel()].view(x.shape).copy_(x)
        out = buffer[int(shift * x.numel()) :][: want.numel()].view(want.shape)
        assert_equal(self.op(*inputs, out=out), want)

    @pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
    def test_out_may_be_an_input(self, data):
        inputs = self.inputs()
        want = self.oracle(*inputs)
        self.check(self.op(*inputs, out=inputs[data]), want)

    def test_out_leaves_a_lazy_clone_alone(self):
        original = torch.zeros_like(self.out())
        inputs = self.inputs()
        self.check(self.op(*inputs, out=torch._lazy_clone(original)), self.oracle(*inputs))
        assert not original.any()

    def test_out_and_autograd(self):
        out = self.out()
        for which in (*self.data_operands, len(self.operands)):
            *inputs, target = changed(
                [*self.inputs(), self.out()], which, torch.Tensor.requires_grad_
            )
            with pytest.raises(RuntimeError, match=f"gems::{self.name}: out= does not support"):
                self.op(*inputs, out=target)
            assert target.isnan().all()
        with torch.no_grad():
            inputs, _ = self.leaves()
            self.check(self.op(*inputs, out=out), self.oracle(*inputs))
        assert out._version == 1

    def test_bad_out_is_refused_before_a_write(self):
        inputs = self.inputs()
        with torch.inference_mode():
            frozen = self.out()
        for out, cause in [(frozen, "inference"), (t.expanded_first(self.out()), "overlap")]:
            with pytest.raises(RuntimeError, match=f"gems::{self.name}: .*{cause}"):
                self.op(*inputs, out=out)
            assert out.isnan().all()
        with torch.inference_mode():
            self.check(self.op(*inputs, out=frozen), self.oracle(*inputs))

    def test_freed_storage_is_refused(self):
        self.check_values(self.inputs())
        for which in range(len(self.operands) + 1):
            *inputs, out = tensors = [*(x.clone() for x in self.inputs()), self.out()]
            tensors[which].untyped_storage().resize_(0)
            with pytest.raises(RuntimeError, match=f"gems::{self.name}: the storage .* freed"):
                self.op(*inputs, out=out)
        inputs = [x.clone() for x in self.inputs()]
        inputs[self.products[-2]].requires_grad_()
        result = self.op(*inputs)
        inputs[self.products[-1]].untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match=r"has been freed|storage of size 0"):
            result.sum().backward()

    def test_tensors_on_two_devices_are_refused(self):
        elsewhere = "cpu" if ON_GPU else "meta"
        self.check_values(self.inputs())
        for which in range(len(self.operands) + 1):
            *inputs, out = changed([*self.inputs(), self.out()], which, lambda x: x.to(elsewhere))
            with pytest.raises(RuntimeError, match=f"gems::{self.name}: .*one device"):
                self.op(*inputs, **({"out": out} if which == len(inputs) else {}))

    @each("dtype", t.INEXACT)
    def test_gradients(self, dtype):
        make = t.whole if dtype in (f16, bf16) else t.normal
        for shapes in (self.odd, self.aligned):
            self.check_gradients(self.inputs(shapes, dtype, make), make)

    @each_pair(layout=t.LAYOUTS, shapes=["odd", "aligned"], of=["gradient", "inputs"])
    def test_gradients_in_every_layout(self, layout, shapes, of):
        inputs = self.inputs(getattr(self, shapes))
        if of == "inputs":
            self.check_gradients(changed(inputs, "all", layout))
        else:
            self.check_gradients(inputs, layout=layout)

    def test_gradient_of_a_sum_for_one_input(self, data):
        inputs = [t.sliced(x) for x in self.inputs()]
        assert not self.op(*inputs).requires_grad
        leaf = inputs[data].requires_grad_()
        assert_close(*(torch.autograd.grad(f(*inputs).sum(), leaf) for f in (self.op, self.oracle)))

    def test_only_what_a_gradient_reads_is_saved(self, data):
        """The gradient of an operand in a product reads the others in it, and no more."""
        for changed_input in self.operands:
            inputs = self.inputs()
            inputs[data] = inputs[data].requires_grad_().clone()
            result = self.op(*inputs)
            inputs[changed_input].mul_(1)
            if data != changed_input and {data, changed_input} <= {*self.products}:
                with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                    result.sum().backward()
            else:
                result.sum().backward()

    @each("dtype", [f64, c128])
    def test_second_order(self, dtype):
        inputs, leaves = self.leaves(dtype=dtype)
        cotangent = t.normal(*self.out().shape, dtype=dtype)
        directions = [t.normal(*x.shape, dtype=dtype) for x in leaves]

        def both_orders(function):
            result = function(*inputs)
            first = torch.autograd.grad(result * result, leaves, cotangent, create_graph=True)
            return first, torch.autograd.grad(first, leaves, directions)

        assert_close(both_orders(self.op), both_orders(self.oracle))

    def test_gradients_are_the_same_on_every_run(self):
        inputs = self.inputs(self.long_sums)
        torch.use_deterministic_algorithms(True)
        try:
            first, *others = (with_gradients(self.op, inputs) for _ in range(4 if ON_GPU else 2))
        finally:
            torch.use_deterministic_algorithms(False)
        assert_close(first, with_gradients(self.oracle, inputs))
        for other in others:
            assert_equal(other, first)

    @each("low", [f16, bf16])
    @each("kind", ["fp32", "fp64", pytest.param("mixed", marks=pytest.mark.gpu)])
    def test_autocast(self, low, kind):
        inputs = self.inputs(dtype=f64 if kind == "fp64" else f32, make=t.whole)
        inputs[0] = inputs[0].to(low) if kind == "mixed" else inputs[0]
        functions = (
            torch.autocast(DEVICE, dtype=low)(lambda *x, f=f: f(*x)) for f in (self.op, self.oracle)
        )
        assert_close(*(with_gradients(f, inputs, t.whole) for f in functions))

    def test_from_a_thread_that_has_made_no_cuda_call(self):
        inputs = self.inputs()
        want = self.op(*inputs)
        for kwargs in ({"out": self.out()}, {}):
            with ThreadPoolExecutor(1) as pool:
                assert_equal(pool.submit(self.op, *inputs, **kwargs).result(), want)

    @pytest.mark.gpu
    def test_on_a_side_stream(self):
        """The inputs arrive late on the stream: a launch on any other would read zeros."""
        inputs = self.inputs(self.aligned)
        staged = [torch.zeros_like(x) for x in inputs]
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            self.op(*staged).clone()
            torch.cuda._sleep(100_000_000)
            result = self.op(*map(torch.Tensor.copy_, staged, inputs)).clone()
        torch.cuda.synchronize()
        self.check(result, self.oracle(*inputs))

    @pytest.mark.gpu
    def test_in_a_cuda_graph(self):
        inputs, leaves = self.leaves(self.large)
        grad = torch.randn_like(self.out(self.large))

        def step(function):
            result = function(*inputs)
            return result.detach(), *torch.autograd.grad(result, leaves, grad)

        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            results = step(self.op)
        for x in leaves:
            x.detach().normal_()
        graph.replay()
        assert_close(results, step(self.oracle))


class ProductContract(Contract):
    """For kron and outer, which are exact, take every dtype and promote."""

    small: tuple
    dtypes = t.DTYPES
    check = staticmethod(assert_exact)

    def pair(self, dtypes, shapes=None, make=t.normal):
        return [make(*s, dtype=d) for s, d in zip(shapes or self.small, dtypes, strict=True)]

    @each("dtype", t.FLOATS)
    def test_special_values(self, dtype):
        for shapes in (self.odd, self.aligned):
            self.check_values(self.inputs(shapes, dtype, t.extreme))

    @each("left", t.DTYPES)
    def test_promotion(self, left):
        for right in t.DTYPES:
            self.check_values(self.pair((left, right)))

    @each(
        "dtypes", [(f32, f64), (f16, f32), (bf16, f16), (f32, c64), (c64, f64), (i32, f32)], ids=str
    )
    def test_gradients_of_mixed_dtypes(self, dtypes):
        self.check_gradients(self.pair(dtypes, make=t.whole), t.whole)

    def test_out_of_another_dtype(self):
        castable = [(f32, f64), (f32, f16), (f32, c64), (i8, i32), (i32, f32), (i64, i16)]
        for dtype, out_dtype in (*castable, (torch.bool, u8)):
            inputs = self.inputs(dtype=dtype)
            want = self.oracle(*inputs).to(out_dtype)
            self.check(self.op(*inputs, out=self.out(dtype=out_dtype)), want)
        for dtype, out_dtype in [(f32, i64), (c64, f32), (i32, torch.bool)]:
            with pytest.raises(RuntimeError, match=f"gems::{self.name}: .* cannot be cast"):
                self.op(*self.inputs(dtype=dtype), out=self.out(dtype=out_dtype))

    def test_one_launch_and_no_cast_for_fp32_with_fp64(self, launches):
        for dtypes in [(f32, f32), (f32, f64), (f64, f32)]:
            launches.clear()
            self.check_values(self.pair(dtypes, self.aligned))
            (variant,) = launches.variants
            assert f32 in (variant.dtypes["x"], variant.dtypes["y"])
