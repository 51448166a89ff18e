"""A torch.nn.Module that calls a function, for the tracers that accept only modules."""

import torch


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)
