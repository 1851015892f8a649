"""Says what this build is and which of the machine's GPUs it serves, or checks or tunes one."""

from __future__ import annotations

import argparse
import math
import os
import sys
from pathlib import Path

import torch
from tqdm import tqdm

import gems
from gems import _C, _check
from gems._build import TORCH_VERSIONS
from gems._tuning.tune import tune
from gems._variants import variants


def _describe() -> None:
    print(f"gems {gems.__version__}")
    print(f"built for torch {', '.join(TORCH_VERSIONS)}, running with {torch.__version__}")
    print("architectures:", ", ".join(f"{arch // 10}.{arch % 10}" for arch in _C.archs()))
    if not torch.cuda.is_available():
        print("no GPU is visible: CPU tensors run on PyTorch's own kernels")
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        major, minor = torch.cuda.get_device_capability(index)
        reason = _C.why_unserved(index)
        state = f"not served: {reason}" if reason else "served"
        print(f"cuda:{index} {torch.cuda.get_device_name(index)} ({major}.{minor}): {state}")
        if not reason:
            print(f"  profile: {_C.profile(index).source}")
    driver = f"an NVIDIA driver for CUDA {_C.min_driver() // 1000} or newer"
    print(f"kernels: compiled by Triton {_C.triton_version()}, for {driver}")


def _use_gpu(command: str, index: int) -> None:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not 0 <= index < count:
        sys.exit(f"gems {command}: there is no cuda:{index}, with {count} GPUs visible")
    if reason := _C.why_unserved(index):
        sys.exit(f"gems {command}: cuda:{index} is not served: {reason}")
    torch.cuda.set_device(index)


def _run_check(index: int) -> None:
    own = [variants()[symbol] for symbol in _C.symbols(_C.arch(index))]
    gpu, wrong = torch.cuda.get_device_name(), 0
    with gems.disable():
        for fault in _check.faults(tqdm(own, desc="Checking", unit=" variants"), "cuda"):
            tqdm.write(fault)
            wrong += 1
    if wrong:
        sys.exit(f"gems check: failed on {gpu}, for the {wrong} named above of {len(own)} variants")
    print(f"All {len(own)} variants are right on {gpu}.")


def _run_tune(minutes: float, output: Path) -> None:
    tuning = tune(60 * minutes)
    draft = output.with_name(f"{output.name}.{os.getpid()}")
    draft.write_text(tuning.profile)
    draft.replace(output)
    print(f"{tuning}\nTo use it, set GEMS_PROFILE={output.resolve()}")


def _minutes(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number, got {text}")
    return float(text)


def _writable(text: str) -> Path:
    if Path(text).is_dir() or not os.access(Path(text).parent, os.W_OK | os.X_OK):
        raise argparse.ArgumentTypeError(f"cannot write a file at {text}")
    return Path(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gems", description=__doc__)
    parser.add_argument(
        "--cmake-dir", action="store_true", help="print only the folder of the CMake package"
    )
    on_a_gpu = argparse.ArgumentParser(add_help=False)
    on_a_gpu.add_argument("--device", type=int, default=0, metavar="INDEX", help="default: 0")
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("check", parents=[on_a_gpu], help="run every variant against a reference")
    tuner = commands.add_parser("tune", parents=[on_a_gpu], help="fit a profile to the GPU")
    tuner.add_argument("--minutes", type=_minutes, default=5, help="default: 5")
    tuner.add_argument(
        "--output",
        type=_writable,
        default="gems.profile",
        metavar="FILE",
        help="default: gems.profile",
    )
    options = parser.parse_args()
    if options.cmake_dir:
        print(Path(__file__).resolve().parent / "lib" / "cmake" / "gems")
    elif options.command is None:
        _describe()
    else:
        _use_gpu(options.command, options.device)
        try:
            if options.command == "check":
                _run_check(options.device)
            else:
                _run_tune(options.minutes, options.output)
        except torch.OutOfMemoryError:
            sys.exit(f"gems {options.command}: the GPU ran out of memory; up to 6 GB must be free")


if __name__ == "__main__":
    main()
