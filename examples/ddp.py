"""Trains train.py's model under DistributedDataParallel. The ranks divide the rows of the data.

torchrun --standalone --nproc-per-node 2 ddp.py
"""

import torch
import torch.distributed as dist
from train import RATE, STEPS, problem, squared_errors


class Model(torch.nn.Module):
    def __init__(self, start: list) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(torch.tensor(p) for p in start)

    def forward(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return squared_errors(list(self.weights), x, target).mean()


dist.init_process_group("gloo")  # Unlike NCCL, Gloo lets ranks share a GPU.
rank, ranks, gpus = dist.get_rank(), dist.get_world_size(), torch.cuda.device_count()
device = f"cuda:{rank % gpus}" if gpus else "cpu"
*data, start = problem()
x, target = (torch.tensor(array[rank::ranks], device=device) for array in data)
model = torch.nn.parallel.DistributedDataParallel(Model(start).to(device))
optimizer = torch.optim.SGD(model.parameters(), RATE)
for _ in range(STEPS):
    loss = model(x, target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
total = loss.detach().cpu()
dist.all_reduce(total)
if rank == 0:
    print(f"ddp {total.item() / ranks:.6f}")
dist.destroy_process_group()
