"""DDP, FSDP2 and DTensor, in two processes that talk through gloo."""

import pytest

from support.processes import SUPPORT, python


@pytest.mark.parametrize("job", ["data_parallel", "sharded_tensors"])
def test_on_two_processes(job, tmp_path):
    output = python("-m", "support.distributed", job, tmp_path / "store", path=SUPPORT).stdout
    assert sorted(output.splitlines()) == [f"{job}: rank {rank} passed" for rank in (0, 1)]
