"""peft's LoKr layers."""

from __future__ import annotations

from typing import Any

import torch
from peft.tuners.lokr import layer as peft_layer
from peft.tuners.tuners_utils import check_adapters_to_merge
from torch import Tensor, nn

from gems.lokr import _layer
from gems.lokr._layer import Adapter, Patched


def _calls_only_linear(base: nn.Module) -> bool:
    """Whether a call of the module is F.linear, with no hook that would miss it."""
    return (
        type(base) is nn.Linear
        and "forward" not in base.__dict__
        and not (base._forward_hooks or base._forward_pre_hooks)
        and not (base._backward_hooks or base._backward_pre_hooks)
        and not nn.modules.module._has_any_global_hook()
    )


class _Layer(Patched, peft_layer.LoKrLayer):
    def _parts(self, factor: str, name: str) -> list[Tensor]:
        """A ParameterDict keeps its items as attributes, which are twice as fast to get."""
        held = self._modules
        if name in held[factor]._keys:
            return [getattr(held[factor], name)]
        return [getattr(held[factor + "_a"], name), getattr(held[factor + "_b"], name)]

    def _adapter(self, name: str) -> Adapter:
        return Adapter(
            self._parts("lokr_w1", name), self._parts("lokr_w2", name), self.scaling[name]
        )

    def _factors(self, name: str) -> tuple[Tensor, Tensor]:
        return self._adapter(name).factors()

    def _kept_rows(self, name: str, like: Tensor) -> Tensor:
        settings = self.rank_dropout[name], self.rank_dropout_scale[name]
        return _layer.kept_rows(self.out_features, *settings, like)

    def _is_dropped(self, name: str) -> bool:
        if self.module_dropout[name]:
            return not torch.rand(1) > self.module_dropout[name]
        if not torch.compiler.is_compiling():
            torch.rand(1)  # as peft does, so that a seeded run goes on to draw the same numbers
        return False

    def _adapted(self, names: list[str], x: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = self.base_layer(x, *args, **kwargs)
        for name in names:
            if not (self.training and self._is_dropped(name)):
                result = self._add(result, name, x)
        return result

    def _add(self, result: Tensor, name: str, x: Tensor) -> Any:
        return result + self._get_delta_activations(name, x)

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(self, Patched):  # a hook kept this method past `unpatch`
            return type(self).forward(self, x, *args, **kwargs)
        if self._disable_adapters or self.merged_adapters:
            return self.stock.forward(self, x, *args, **kwargs)
        names = [name for name in self.active_adapters if name in self.scaling]
        result = self._adapted(names, x, *args, **kwargs)
        return result if result.dtype == x.dtype else result.to(x.dtype)

    @torch.no_grad()
    def merge(self, safe_merge: bool = False, adapter_names: list[str] | None = None) -> None:
        base = self.get_base_layer()
        if not _layer.can_merge_into(base):
            self.stock.merge(self, safe_merge, adapter_names)
            return
        for name in check_adapters_to_merge(self, adapter_names):
            if name in self.scaling:
                weight = base.weight.data.clone() if safe_merge else base.weight.data
                _layer.merge(weight, *self._factors(name), self.scaling[name])
                if safe_merge:
                    if not (weight.bfloat16() if weight.itemsize == 1 else weight).isfinite().all():
                        raise ValueError(
                            f"NaNs detected in the weights that adapter {name} would give, so it "
                            "was not merged"
                        )
                    base.weight.data = weight
                self.merged_adapters.append(name)

    @torch.no_grad()
    def unmerge(self) -> None:
        base = self.get_base_layer()
        if not (self.merged and _layer.can_merge_into(base)):
            self.stock.unmerge(self)
        while self.merged:
            if (name := self.merged_adapters[-1]) in self.scaling:
                _layer.merge(base.weight.data, *self._factors(name), -self.scaling[name])
            self.merged_adapters.pop()


class Linear(_Layer, peft_layer.Linear):
    stock = peft_layer.Linear

    def _is_one_call(self, name: str, x: Tensor) -> bool:
        return not (self.training and self.rank_dropout[name]) and _layer.is_dense(x)

    def _adapted(self, names: list[str], x: Tensor, *args: Any, **kwargs: Any) -> Any:
        """A lone adapter on a plain layer computes that layer too."""
        base = self.base_layer
        if len(names) != 1 or args or kwargs or not _calls_only_linear(base):
            return super()._adapted(names, x, *args, **kwargs)
        (name,), weight = names, base.weight
        if not (self._is_one_call(name, x) and _layer.is_plain(weight)):
            return super()._adapted(names, x)
        if self.training and self._is_dropped(name):
            return base(x)
        return self._adapter(name).apply(x, weight, base.bias)

    def _add(self, result: Tensor, name: str, x: Tensor) -> Any:
        if self._is_one_call(name, x):
            return self._adapter(name).added_to(result, x)
        return super()._add(result, name, x)

    def _get_delta_activations(self, name: str, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not _layer.is_dense(x):
            return self.stock._get_delta_activations(self, name, x)
        delta = self._adapter(name).apply(x, None, None)
        drops = self.training and self.rank_dropout[name]
        return delta * self._kept_rows(name, delta) if drops else delta


class _Convolution(_Layer):
    """gems builds its weight, and peft convolves with it."""

    def _factors(self, name: str) -> tuple[Tensor, Tensor]:
        first, second, _ = self._adapter(name)
        if name in self.lokr_t2:
            second = [peft_layer.make_weight_cp(self.lokr_t2[name], *second)]
        a, b = Adapter(first, second, 1).factors()
        window = self.get_base_layer().kernel_size
        if b.dim() == 2 == len(window):  # so that the product has a channels-last weight's shape
            b = b.unflatten(1, (-1, *window))
        return a[..., None, None] if b.dim() == 4 else a, b

    def get_delta_weight(self, adapter_name: str, *, apply_rank_dropout: bool = False) -> Tensor:
        a, b = self._factors(adapter_name)
        product: Tensor = torch.ops.gems.kron(a * self.scaling[adapter_name], b)
        weight = product.view(self.get_base_layer().weight.shape)
        if apply_rank_dropout:
            mask = self._kept_rows(adapter_name, weight)
            return weight * mask.view(-1, *[1] * (weight.dim() - 1))
        return weight


class Conv1d(_Convolution, peft_layer.Conv1d):
    stock = peft_layer.Conv1d


class Conv2d(_Convolution, peft_layer.Conv2d):
    stock = peft_layer.Conv2d


CLASSES = (Linear, Conv1d, Conv2d)
