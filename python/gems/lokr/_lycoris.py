"""LyCORIS's LoKr layers. The adapted layer holds on to their `forward`, so that stays LyCORIS's."""

from __future__ import annotations

from typing import Any

import torch
from lycoris.modules import lokr
from torch import Tensor, nn

from gems.lokr import _layer
from gems.lokr._layer import Adapter, Patched


class LokrModule(Patched, lokr.LokrModule):
    stock = lokr.LokrModule

    @staticmethod
    def objection(layer: Any) -> str | None:
        if layer.module_type != "linear":
            return "a convolution, which LyCORIS's own kernels serve"
        if layer.wd:
            return "DoRA needs the norms of the whole weight"
        if "forward" in vars(layer):
            return "its forward pass has been replaced, as a parametrization's is"
        if not (
            isinstance(layer.scalar, nn.Parameter) or layer.scalar.is_meta or layer.scalar == 1
        ):
            return "its scalar is a buffer that is not 1"
        return None

    def _adapter(self, scale: float) -> Adapter:
        return Adapter(
            [self.lokr_w1] if self.use_w1 else [self.lokr_w1_a, self.lokr_w1_b],
            [self.lokr_w2] if self.use_w2 else [self.lokr_w2_a, self.lokr_w2_b],
            float(self.scale) * scale,
        )

    def _with_scalar(self, scale: float) -> Adapter:
        adapter = self._adapter(scale)
        if "scalar" not in self._buffers:
            adapter.first[0] = adapter.first[0] * self.scalar
        return adapter

    def _adapted(self, adapter: Adapter, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        forward, base = self.org_forward, self.org_module[0]
        is_linear = getattr(forward, "__func__", None) is nn.Linear.forward
        if is_linear and not (args or kwargs) and _layer.is_plain(base.weight):
            return adapter.apply(x, base.weight, base.bias)
        return adapter.added_to(forward(x, *args, **kwargs), x)

    def _takes(self, x: Tensor, scale: float | Tensor) -> bool:
        """LyCORIS also takes parameters on another device, and a scale for each sample."""
        is_number = not isinstance(scale, Tensor) or scale.dim() == 0
        return is_number and _layer.is_dense(x) and x.device == self.device

    def bypass_forward(self, x: Tensor, scale: float = 1) -> Any:
        """Of the kinds of dropout, LyCORIS applies the plain one here, and the rank's below."""
        if not self._takes(x, scale):
            return self.stock.bypass_forward(self, x, scale)
        if self.dropout and self.drop.training:
            return self.org_forward(x) + self.drop(self._with_scalar(scale).apply(x, None, None))
        return self._adapted(self._with_scalar(scale), x)

    def _rebuild_forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not self._takes(x, self.multiplier):
            return self.stock._rebuild_forward(self, x, *args, **kwargs)
        adapter = self._with_scalar(self.multiplier)
        if self.training and self.rank_dropout:
            base, delta = self.org_forward(x, *args, **kwargs), adapter.apply(x, None, None)
            settings = self.rank_dropout, self.rank_dropout_scale
            return base + delta * _layer.kept_rows(self.shape[0], *settings, delta)
        return self._adapted(adapter, x, *args, **kwargs)

    @torch.no_grad()
    def merge_to(self, multiplier: float = 1.0, *, precise: bool = False) -> None:
        base = self.org_module[0]
        if precise or (self.training and self.rank_dropout) or not _layer.can_merge_into(base):
            self.stock.merge_to(self, multiplier, precise=precise)
            return
        # As LyCORIS merges: with the scale twice, and without the scalar.
        adapter = self._adapter(float(self.scale) * multiplier)
        a, b = (x.to(base.weight.device) for x in adapter.factors())
        _layer.merge(base.weight.data, a, b, adapter.scale)


CLASSES = (LokrModule,)
