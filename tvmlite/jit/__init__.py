"""Kernels inside applications: callables that return their outputs, constants, PyTorch, and profiles."""
