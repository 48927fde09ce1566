"""PyTorch's graphs of ATen operators, as torch.compile and torch.export make them.

An operator is named as in ATen, with its overload where those differ in meaning. It takes every
argument of its schema by position, so one that a later PyTorch adds is refused and not ignored.
"""
