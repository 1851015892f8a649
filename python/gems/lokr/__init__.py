"""Runs the LoKr layers of a peft model or a LyCORIS network on gems. See docs/lokr.md."""

from __future__ import annotations

import collections
import importlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.nn import Module

from gems.lokr._layer import Patched, change_class

__all__ = ["Report", "patch", "unpatch"]


@dataclass(frozen=True, repr=False)
class Report:
    """The names of the layers that run on gems, and of the others with the reason for each."""

    taken: tuple[str, ...]
    left: Mapping[str, str]

    def __repr__(self) -> str:
        lines = [f"gems took {len(self.taken)} of {len(self.taken) + len(self.left)} LoKr layers"]
        for reason, count in collections.Counter(self.left.values()).items():
            first = next(name for name, own in self.left.items() if own == reason)
            lines.append(f"  left {first}{f' and {count - 1} more' * (count > 1)}: {reason}")
        return "\n".join(lines)


class _Library(NamedTuple):
    """Its layers are patched through methods that it may change, so only known releases are."""

    package: str  # gems' module for it has this name, after an underscore
    distribution: str
    releases: tuple[str, ...]
    base_class: str  # of its LoKr layers

    def owns(self, layer: Module) -> bool:
        return any(
            x.__name__ == self.base_class and x.__module__.startswith(f"{self.package}.")
            for x in type(layer).__mro__
        )

    def patched_classes(self) -> Mapping[type, Any]:
        """By the stock class that each replaces."""
        from importlib import metadata  # slow to import

        found = next(iter(metadata.distributions(name=self.distribution)), None)
        version = found.version if found else "a copy that pip did not install"
        if not version.startswith(tuple(f"{release}." for release in self.releases)):
            raise RuntimeError(
                f"gems.lokr.patch: needs {self.distribution} {' or '.join(self.releases)}, but "
                f"found {version}; run pip install '{self.distribution}=={self.releases[-1]}.*'"
            )
        module = importlib.import_module(f"gems.lokr._{self.package}")
        return {x.stock: x for x in module.CLASSES}


_LIBRARIES = (
    _Library("peft", "peft", ("0.21", "0.22"), "LoKrLayer"),
    _Library("lycoris", "lycoris-lora", ("4.1",), "LokrModule"),
)
# LyCORIS keeps its layers in plain lists: a network's, and those of each layer that it adapts.
_LISTS = ("loras", "unet_loras", "text_encoder_loras", "_lycoris_wrappers")


def _names(function: str, model: Module) -> dict[Any, str]:
    """Of its modules, and of LyCORIS's layers. No two are the same."""
    if not isinstance(model, Module):
        raise TypeError(
            f"gems.lokr.{function}: expected a torch.nn.Module, got a {type(model).__name__}; "
            "of a pipeline, pass the part that has the adapters"
        )
    names = {module: name for name, module in model.named_modules()}
    counts = collections.Counter(names.values())
    lists = (vars(module).get(x) for module in model.modules() for x in _LISTS)
    for layer in itertools.chain.from_iterable(x for x in lists if isinstance(x, list)):
        if hasattr(layer, "lora_name") and layer not in names:
            counts[name := layer.lora_name] += 1
            names[layer] = name if counts[name] == 1 else f"{name} ({counts[name]})"
    return names


def patch(model: Module) -> Report:
    """Makes the model's LoKr layers run on gems, and changes nothing else.

    `model` has peft's adapters, or is a LyCORIS network or a model that one was applied to.
    """
    names = _names("patch", model)
    owners = {x: library for x in names for library in _LIBRARIES if library.owns(x)}
    if not owners:
        raise ValueError(
            f"gems.lokr.patch: this {type(model).__name__} has no LoKr layers of peft or LyCORIS; "
            "add the adapters first"
        )
    classes = {library: library.patched_classes() for library in {*owners.values()}}
    taken, left = [], {}
    for layer, library in owners.items():
        if not isinstance(layer, Patched):
            ours = classes[library].get(type(layer))
            unknown = f"its class, {type(layer).__name__}, may compute something else"
            if reason := (ours.objection(layer) if ours else unknown):
                left[names[layer]] = reason
                continue
            change_class(layer, ours)
        taken.append(names[layer])
    return Report(tuple(taken), left)


def unpatch(model: Module) -> None:
    """Undoes `patch`. Layers that were not patched stay as they are."""
    layers = {x: name for x, name in _names("unpatch", model).items() if isinstance(x, Patched)}
    for layer, name in layers.items():
        if "stock" not in vars(type(layer)):
            raise RuntimeError(
                f"gems.lokr.unpatch: {name} has become a {type(layer).__name__} since the patch"
            )
    for layer in layers:
        change_class(layer, layer.stock)
