"""Every operator, the backward and private ones too, as a function of tensors beside PyTorch's."""

import pytest
import torch

from support import compositions
from support import tensors as t

ops = torch.ops.gems
SCALARS = {"beta": 2, "alpha": -3}


def kron_gradients(grad, a, b):
    blocks = grad.unflatten(1, (a.shape[1], -1)).unflatten(0, (a.shape[0], -1))
    return (blocks * b.conj()[:, None]).sum((1, 3)), (blocks * a.conj()[:, None, :, None]).sum(
        (0, 2)
    )


def joined(tensors):
    return torch.cat([x.flatten() for x in tensors])


def kron_linear_gradients(grad, x, a, b):
    """Over the dimensions (token, a's row, b's row, a's column, b's column)."""
    grad = grad.view(len(grad), len(a), len(b), 1, 1)
    x = x.conj().view(len(x), 1, 1, a.shape[1], b.shape[1])
    a, b = a.conj()[:, None, :, None], b.conj()[:, None]
    return (grad * a * b).sum((1, 2)), (grad * x * b).sum((0, 2, 4)), (grad * x * a).sum((0, 1, 3))


def routed(namespace):
    """Those that PyTorch has too."""
    return {
        **{name: getattr(namespace, name) for name in ("kron", "outer", "mv", "bmm")},
        "baddbmm": lambda *x, **out: namespace.baddbmm(*x, **SCALARS, **out),
        "gather": lambda source, index, **out: namespace.gather(source, 1, index, **out),
    }


def added(namespace):
    return {
        "bkron": namespace.bkron,
        "addkron": lambda *x, **out: namespace.addkron(*x, **SCALARS, **out),
        "kron_linear": lambda x, a, b, bias, **out: namespace.kron_linear(x, [a, b], bias, **out),
    }


def public(namespace):
    return routed(namespace) | added(namespace)


OURS = public(ops) | {
    "baddbmm_": lambda bias, a, b: ops.baddbmm_(bias.clone(), a, b, **SCALARS),
    "gather_backward": lambda grad, like, index: ops.gather_backward(grad, like, 1, index, False),
    "_kron_backward": lambda grad, a, b: joined(ops._kron_backward(grad, a, b, a.shape, b.shape)),
    "addkron_": lambda weight, a, b: ops.addkron_(weight.clone(), a, b, **SCALARS),
    "_kron_linear_backward": lambda grad, x, a, b: joined(
        ops._kron_linear_backward(grad, x, [a, b], [0, 1, 2])
    ),
}
THEIRS = routed(torch) | added(compositions)
THEIRS |= {
    "baddbmm_": lambda bias, a, b: bias.clone().baddbmm_(a, b, **SCALARS),
    "gather_backward": lambda grad, like, i: grad.new_zeros(like.shape).scatter_add(1, i, grad),
    "_kron_backward": lambda *x: joined(kron_gradients(*x)),
    "addkron_": THEIRS["addkron"],
    "_kron_linear_backward": lambda *x: joined(kron_linear_gradients(*x)),
}
SHAPES = {
    "kron": ((2, 3), (3, 2)),
    "outer": ((3,), (4,)),
    "mv": ((3, 4), (4,)),
    "bmm": ((2, 3, 4), (2, 4, 5)),
    "baddbmm": ((3, 5), (2, 3, 4), (2, 4, 5)),
    "gather": ((3, 4), (2, 6)),
    "baddbmm_": ((2, 3, 5), (2, 3, 4), (2, 4, 5)),
    "gather_backward": ((2, 6), (3, 4), (2, 6)),
    "_kron_backward": ((), (2, 3), (4, 5)),
    "bkron": ((2, 3, 4), (2, 5, 6)),
    "addkron": ((), (2, 3), (4, 5)),
    "addkron_": ((), (2, 3), (4, 5)),
    "kron_linear": ((7,), (2, 3), (4, 5), ()),
    "_kron_linear_backward": ((7,), (7,), (2, 3), (4, 5)),
}
# The shapes above leave out sizes that follow from the factors'. For each such operator: where the
# factors are, and which dimensions of their product end the other tensors' shapes.
PRODUCTS = {
    "_kron_backward": (1, {0: (0, 1)}),
    "addkron": (1, {0: (1,)}),
    "addkron_": (1, {0: (0, 1)}),
    "kron_linear": (1, {0: (1,), 3: (0,)}),
    "_kron_linear_backward": (2, {0: (0,), 1: (1,)}),
}
ROUTED, PUBLIC = tuple(routed(ops)), tuple(public(ops))
each_routed = pytest.mark.parametrize("name", ROUTED)
each_public = pytest.mark.parametrize("name", PUBLIC)
each_op = pytest.mark.parametrize("name", SHAPES)


def inputs(name, dtype=t.f64, grow=0, lead=()):
    """Every size is `grow` larger, and the sizes in `lead` come first."""
    shapes = [[n + grow for n in shape] for shape in SHAPES[name]]
    first, endings = PRODUCTS.get(name, (0, {}))
    for which, dims in endings.items():
        shapes[which] += [shapes[first][d] * shapes[first + 1][d] for d in dims]
    tensors = [t.normal(*lead, *shape, dtype=dtype) for shape in shapes]
    if name.startswith("gather"):
        tensors[-1] = t.indices(shapes[-2][1], *lead, *shapes[-1])
    return tensors


def differentiable(name):
    return (0,) if name.startswith("gather") else tuple(range(len(SHAPES[name])))


def leaves(name, dtype=t.f64, grow=0):
    tensors = inputs(name, dtype, grow)
    return [x.requires_grad_(i in differentiable(name)) for i, x in enumerate(tensors)]


def step(function, name, arguments):
    """The result, and the gradients of the sum of its squares."""
    fresh = [x.detach().requires_grad_(i in differentiable(name)) for i, x in enumerate(arguments)]
    result = function(*fresh)
    wanted = [x for x in fresh if x.requires_grad]
    return result.detach(), *torch.autograd.grad(result.abs().square().sum(), wanted)
