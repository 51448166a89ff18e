"""Builds and loads PyTorch extensions in the place of `torch.utils.cpp_extension`."""
