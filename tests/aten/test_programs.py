"""Generated programs give PyTorch's values, sizes, strides, dtypes, aliases and errors."""

import os

import pytest

PROGRAMS = int(os.environ.get("KERNBIND_TEST_PROGRAMS", "400"))  # More make a longer search.


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_programs(load, torch, device):
    from support import tensor_programs as programs

    module, worked, refused = load("interpreter.cu"), set(), set()
    for seed in range(PROGRAMS):
        done, failed = programs.check(module, torch.empty(0, device=device), seed)
        worked.update(done), refused.update(failed)
    assert len(worked) > 0.95 * len(programs.CASES)
    assert len(refused) > 0.4 * len(programs.CASES)
