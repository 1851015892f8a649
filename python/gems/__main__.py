"""`python -m gems`: what this build is, and which of the machine's GPUs it serves."""

from __future__ import annotations

import argparse
from pathlib import Path

import torch

import gems
from gems import _C
from gems._build import TORCH_VERSION


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gems", description=__doc__)
    parser.add_argument(
        "--cmake-dir", action="store_true", help="print only the folder of the CMake package"
    )
    if parser.parse_args().cmake_dir:
        print(Path(__file__).resolve().parent / "lib" / "cmake" / "gems")
        return
    print(f"gems {gems.__version__}")
    print(f"built for torch {TORCH_VERSION}, running with {torch.__version__}")
    print("architectures:", ", ".join(f"{arch // 10}.{arch % 10}" for arch in _C.archs()))
    if not torch.cuda.is_available():
        print("no GPU is visible: CPU tensors run on PyTorch's own kernels")
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        major, minor = torch.cuda.get_device_capability(index)
        reason = _C.why_unserved(index)
        state = f"not served: {reason}" if reason else "served"
        print(f"cuda:{index} {torch.cuda.get_device_name(index)} ({major}.{minor}): {state}")
    driver = f"an NVIDIA driver for CUDA {_C.min_driver() // 1000} or newer"
    print(f"kernels: compiled by Triton {_C.triton_version()}, for {driver}")


if __name__ == "__main__":
    main()
