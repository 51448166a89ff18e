"""The entry point, which `kernbind python` calls once PyTorch is imported."""

from types import ModuleType

from kernbind._base import versions


def patch(torch: ModuleType) -> None:
    if versions.is_too_old("torch"):  # Using one of its tensors raises an error that says so.
        return
    from kernbind._drop_in.cuda_on_cpu import hooks, mode, torch_cuda

    hooks.install()
    torch_cuda.install()
    mode.CudaOnCpu().__enter__()
