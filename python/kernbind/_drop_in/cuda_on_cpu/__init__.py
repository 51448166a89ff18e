"""Makes PyTorch's "cuda" mean the CPU, under `kernbind python` with no GPU.

Every tensor is really a CPU tensor. One that the script put on "cuda" has a mark on its storage
(marks.py), so views, `.data` and saved tensors share the mark. A torch function mode (mode.py)
removes "cuda" from each call's arguments, marks the results, and answers `is_cuda` and `device`.
PyTorch's C++ code makes gradients and chooses kernels without the mode, so hooks.py covers those.
"""
