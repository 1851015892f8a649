# gems/enable.h, gems/precision.h and csrc/control/table.h document these.

from collections.abc import Callable
from typing import ClassVar

class Launch:
    symbol: str
    grid: list[int]
    words: list[int]

class Step:
    name: str
    work: list[float]

class Candidate:
    label: str
    steps: list[Step]
    microseconds: float
    price: float
    scratch_bytes: float

class Choice:
    ours: list[Candidate]
    atens: Candidate | None

class Facts:
    name: str
    arch: int
    megahertz: float
    gigabytes_per_second: float
    l2_bytes: float
    def __init__(
        self, name: str, arch: int, megahertz: float, gigabytes_per_second: float, l2_bytes: float
    ) -> None: ...

class Profile:
    gpu: Facts
    source: str
    measured: bool
    rates: dict[str, list[float]]

class Fp32Precision:
    __members__: ClassVar[dict[str, Fp32Precision]]
    name: str

TERMS: list[str]
ATEN_LABEL: str
MARGIN: float

def enable(only: list[str]) -> None: ...
def enabled() -> list[str]: ...
def set_fp32_precision(precision: Fp32Precision) -> None: ...
def get_fp32_precision() -> Fp32Precision: ...
def switches() -> list[str]: ...
def set_hook(
    hook: Callable[[Launch], None] | None,
    multiprocessors: int = 0,
    arch: int = 0,
    shared_bytes: int = 0,
    warps: int = 64,
    programs: int = 32,
) -> None: ...
def force(symbol: str = "", programs_per_sm: int = 0) -> None: ...
def force_candidate(label: str = "") -> None: ...
def force_profile(text: str = "", gpu: Facts = ...) -> None: ...
def list_candidates(call: Callable[[], object]) -> list[Choice]: ...
def profile(device_index: int) -> Profile: ...
def arch(device_index: int) -> int: ...
def rehearse(call: Callable[[], object]) -> list[Launch]: ...
def symbols(arch: int = 0) -> list[str]: ...
def archs() -> list[int]: ...
def triton_version() -> str: ...
def min_driver() -> int: ...
def occupancy(symbol: str, device_index: int) -> int: ...
def why_unserved(device_index: int) -> str: ...
def preload(device_index: int) -> None: ...
