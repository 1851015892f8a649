"""What torch.compile's gems backend makes of Kronecker products in other people's code.

Inductor takes seconds for a graph, so most of these run the rewritten graph without it.
"""

import operator

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.backends.debugging import aot_eager
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import gems
from gems import _C
from gems._compile import kronecker, prices
from support import DEVICE, ON_GPU
from support import tensors as t
from support.compare import assert_close
from support.launches import on_a_whole_gpu

each = pytest.mark.parametrize
kron = torch.kron
pytestmark = pytest.mark.usefixtures("fresh_compiler")


def rewritten(function, **options):
    """The compiled function, and the list that gets the calls of gems in its graphs."""
    names = []

    def backend(module, inputs):
        kronecker.rewrite(module)
        graphs = [x.graph for x in module.modules() if isinstance(x, torch.fx.GraphModule)]
        targets = [str(node.target) for graph in graphs for node in graph.nodes]
        names.extend(x.split(".")[1] for x in targets if x.startswith("gems."))
        return aot_eager(module, inputs)

    return torch.compile(function, backend=backend, fullgraph=True, **options), names


def operands(dtype=t.f64, tokens=7):
    """Tokens, a weight and two factors. All are square, so a missed transposition fits too."""
    shapes = (tokens, 12), (12, 12), (3, 3), (4, 4)
    return [t.normal(*shape, dtype=dtype).requires_grad_() for shape in shapes]


def step(function, leaves, *others):
    """The result, the operands afterwards and their gradients."""
    tensors = [x.clone() for x in leaves]
    result = function(*tensors, *others)
    loss = result.double().sin().sum()
    return result, *tensors, *torch.autograd.grad(loss, leaves, materialize_grads=True)


def check(function, names, **options):
    compiled, found = rewritten(function, **options)
    leaves = operands()
    got, want = step(compiled, leaves), step(function, leaves)
    assert found == names
    assert_close(got, want)
    assert got[0].stride() == want[0].stride()


def scaled_in_place(x, w, a, b):
    weight = kron(a, b)
    weight.mul_(2)
    weight /= w[0, 0]
    return F.linear(x, weight)


def factor_changed_since(x, w, a, b):
    weight = kron(a.detach(), b.detach())
    a.mul_(3)
    return F.linear(x, weight)


def used_again(x, w, a, b):
    weight = kron(a, b)
    return F.linear(x, weight) * weight.shape[0] + weight.sum()


def filters(a, b):
    return kron(a[:, :, None, None], b.view(4, 1, 2, 2))


LINEAR = {
    "linear": lambda x, w, a, b: F.linear(x, kron(a, b)),
    "bias": lambda x, w, a, b: F.linear(x[None], weight=a.kron(b), bias=w[0]),
    "peft": lambda x, w, a, b: F.linear(x, kron(a, b.contiguous()).mul_(0.5).reshape(12, 12)),
    "scales": lambda x, w, a, b: F.linear(x, -(3 * kron(a, b) / 4) * w[:1, :1]),
    "in place": scaled_in_place,
    "factor changed since": factor_changed_since,
    "used again": used_again,
    "reshapes": lambda x, w, a, b: x @ kron(a, b).flatten().view(2, 72).reshape(12, -1),
    "T": lambda x, w, a, b: x @ kron(a, b).T,
    "transposes": lambda x, w, a, b: x.mm(kron(a, b).t().transpose(-1, 0).permute(1, 0)),
    "no transposes": lambda x, w, a, b: x.matmul(kron(a, b).permute((0, 1)).transpose(1, -1)),
    "on the left": lambda x, w, a, b: kron(a, b) @ x.T,
    "before a batch": lambda x, w, a, b: torch.matmul(kron(a, b), torch.stack([w, 2 * w])),
    "vector": lambda x, w, a, b: torch.mv(kron(a, b), x[0]),
    "vector first": lambda x, w, a, b: x[0] @ kron(a, b),
    "addmm": lambda x, w, a, b: torch.addmm(w[0], x, kron(a, b)),
    "three factors": lambda x, w, a, b: F.linear(x, kron(2 * kron(a, b[:2, :2]), b[2:, 2:]).T),
    "filters": lambda x, w, a, b: F.linear(x, filters(a, b).flatten(1)),
    "checkpoint": lambda *x: checkpoint(LINEAR["linear"], *x, use_reentrant=False),
}


def low_rank(w, side=4):
    return w[:side, :2] @ w[2:4, :side]


def part_changed_since(x, w, a, b):
    second = low_rank(w.detach())
    w.mul_(3)
    return F.linear(x, kron(a, second))


def multiplied_without_grad(x, w, a, b):
    up, down = w[:4, :2], w[2:4, :4]
    with torch.no_grad():
        second = up @ down
    return F.linear(x, kron(a, second))


def low_rank_changed(x, w, a, b):
    second = low_rank(w)
    same = second.contiguous()
    second[0] = 1
    return F.linear(x, kron(a, same))


LOKR = {
    "peft": lambda x, w, a, b: LINEAR["peft"](x, w, a, low_rank(w)),
    "both": lambda x, w, a, b: F.linear(x[None], kron(low_rank(w, 3), low_rank(w)), w[0]),
    "addend": lambda x, w, a, b: F.linear(x, kron(low_rank(w, 3), b) / 4, x),
    "on the left": lambda x, w, a, b: kron(a, low_rank(w)) @ x.T,
    "tensor scale": lambda x, w, a, b: F.linear(x, kron(a, low_rank(w)) * w[0, 0]),
    "part changed since": part_changed_since,
    "multiplied without grad": multiplied_without_grad,
}
LINEAR |= {
    "low rank, changed": low_rank_changed,
    "low rank, transposed": lambda x, w, a, b: x @ kron(a, low_rank(w)),
    "full rank": lambda x, w, a, b: F.linear(x, kron(a, b @ b)),
}


def added_without_grad(x, w, a, b):
    w = w.clone()
    with torch.no_grad():
        w += kron(a, b) * 2
    return x @ w


def filters_added_without_grad(x, w, a, b):
    w = w.view(12, 3, 2, 2).clone()
    with torch.no_grad():
        w += filters(a, b)
    return x @ w.flatten(1)


SUMS = {
    "add": ("addkron", lambda x, w, a, b: F.linear(x, w + kron(a, b) * 0.5)),
    "add first": ("addkron", lambda x, w, a, b: torch.add(kron(a, b), w, alpha=3)),
    "sub": ("addkron", lambda x, w, a, b: w.sub(kron(a, b).T, alpha=2)),
    "sub first": ("addkron", lambda x, w, a, b: kron(a, b) - w),
    "filters": ("addkron", lambda x, w, a, b: w.view(12, 3, 2, 2) + filters(a, b)),
    "add_": ("addkron_", lambda x, w, a, b: w.T.add_(kron(a, b), alpha=2)),
    "isub": ("addkron_", lambda x, w, a, b: operator.isub(w.view(12, 3, 2, 2), filters(a, b))),
    "without grad": ("addkron_", added_without_grad),
    "filters without grad": ("addkron_", filters_added_without_grad),
    "addmm": ("addkron_linear", lambda x, w, a, b: torch.addmm(x, x, kron(a, b))),
}


def changed_through_a_view(x, w, a, b):
    weight = kron(a, b)
    weight[0].zero_()
    return F.linear(x, weight)


def scaled_through_a_view(x, w, a, b):
    weight = kron(a, b)
    weight.view(-1).mul_(2)
    return F.linear(x, weight)


def transposed_in_place(x, w, a, b):
    weight = kron(a, b)
    weight.t_()
    return F.linear(x, weight)


def built_without_grad(x, w, a, b):
    with torch.no_grad():
        weight = kron(a, b)
    return F.linear(x, weight)


UNCHANGED = {
    "rows dropped": lambda x, w, a, b: F.linear(x, kron(a, b).mul_(w[:, :1])),
    "another shape": lambda x, w, a, b: F.linear(x[:, :6], kron(a, b).reshape(24, 6)),
    "transposed in another shape": lambda x, w, a, b: x @ kron(a, b).view(6, 24).T.reshape(12, 12),
    "reciprocal": lambda x, w, a, b: x @ torch.div(w[0, 0], kron(a, b)),
    "floor": lambda x, w, a, b: x @ kron(a, b).div(2, rounding_mode="floor"),
    "integers": lambda x, w, a, b: x @ kron(a, b).long().double(),
    "detached": lambda x, w, a, b: x @ kron(a, b).detach(),
    "filters first": lambda x, w, a, b: x @ kron(b.view(4, 1, 2, 2), a[..., None, None]).flatten(1),
    "broadcast sum": lambda x, w, a, b: x[:, :, None] + kron(a, b),
    "transposed sum": lambda x, w, a, b: w.T + kron(a, b),
    "changed through a view": changed_through_a_view,
    "scaled through a view": scaled_through_a_view,
    "transposed in place": transposed_in_place,
    "built without grad": built_without_grad,
    "vmap": lambda x, w, a, b: torch.vmap(lambda row: kron(a * row[0], b) @ row)(x),
}


@each("name", LINEAR)
def test_a_product_with_a_kron_becomes_kron_linear(name, always_pays):
    check(LINEAR[name], ["kron_linear"])


@each("name", LOKR)
def test_a_low_rank_factor_is_left_to_the_lokr_operator(name, always_pays):
    check(LOKR[name], ["_lokr_linear"])


@each("name", SUMS)
def test_a_kron_that_is_added_is_not_built(name, always_pays):
    check(SUMS[name][1], [SUMS[name][0]])


@each("name", UNCHANGED)
def test_what_is_no_kronecker_product_stays(name, always_pays):
    check(UNCHANGED[name], [])


def test_gems_own_kron_is_found_too(always_pays):
    check(lambda x, w, a, b: x @ gems.kron(a, b), ["kron", "kron_linear"])


def test_a_subclass_stays(always_pays):
    compiled, found = rewritten(LINEAR["linear"])
    x, *others = [each.detach() for each in operands()]
    assert_close(compiled(TwoTensor(x, x.clone()), *others).a, LINEAR["linear"](x, *others))
    assert not found


@each("linear", ["kron_linear", "_lokr_linear"])
def test_dynamic_shapes_and_a_scale_that_changes(linear, always_pays):
    def layer(x, w, a, b, scale):
        delta = kron(a, b if linear == "kron_linear" else low_rank(w)) * scale
        return F.linear(x, delta) + x @ (w.flatten() + delta.flatten()).view_as(w)

    compiled, found = rewritten(layer, dynamic=True)
    for tokens, scale in [(7, 0.5), (9, 0.25), (20, 3.0)]:
        leaves = operands(tokens=tokens)
        assert_close(step(compiled, leaves, scale), step(layer, leaves, scale))
    assert found == [linear, "addkron"]


def under_autocast(x, w, a, b):
    with torch.autocast(DEVICE, t.bf16):
        return F.linear(x, kron(a, b) * 0.5, w[0])


@each(
    "function",
    [
        under_autocast,
        lambda x, w, a, b: under_autocast(x, w, a, low_rank(w)),
        lambda x, w, a, b: F.linear(x.bfloat16(), kron(a, low_rank(w)).to(t.bf16)),
        lambda x, w, a, b: F.linear(x, kron(a.half(), low_rank(w.half())).type_as(x)),
        lambda x, w, a, b: F.linear(x.bfloat16(), kron(a, b).to(t.bf16)),
        lambda x, w, a, b: F.linear(x, kron(a.bfloat16(), b.bfloat16()).type_as(x)),
        lambda x, w, a, b: w.bfloat16() + kron(a, b).bfloat16(),
    ],
)
def test_casts(function, always_pays):
    """The values are small whole numbers, so every order of rounding gives the same."""
    compiled, found = rewritten(function)
    leaves = [x.detach().sign().requires_grad_() for x in operands(t.f32)]
    results = [f(*leaves) for f in (compiled, function)]
    got, want = (
        [y, *torch.autograd.grad(y.sum(), leaves, materialize_grads=True)] for y in results
    )
    torch.testing.assert_close(got, want, rtol=0, atol=0)
    assert len(found) == 1


def test_a_sum_with_a_widened_product_is_wide():
    compiled, found = rewritten(lambda w, a: w + kron(a, a).float())
    w, a = (torch.full((n, n), x, dtype=t.bf16, device=DEVICE) for n, x in [(4, 1), (2, 2**-5)])
    assert compiled(w, a).unique().tolist() == [1 + 2**-10] and found == ["addkron"]


def test_nothing_pays_on_a_device_with_no_kernels():
    x = torch.empty(64, 64, device="meta")
    assert not prices.kron_linear_pays(x.view(1, -1), [x, x], t.bf16)


@on_a_whole_gpu
def test_only_what_pays_is_rewritten():
    def pays(tokens, *shapes):
        tensors = [torch.empty((), device=DEVICE).expand(shape) for shape in (tokens, *shapes)]
        return prices.kron_linear_pays(tensors[0], tensors[1:], t.bf16)

    assert pays((4, 512, 4096), (64, 64), (64, 64))
    assert not pays((4096, 4096), (1, 1), (4096, 4096))
    _C.set_hook(None)
    assert pays((2048, 4096), (64, 64), (64, 64)) == ON_GPU
