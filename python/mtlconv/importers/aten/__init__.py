"""PyTorch's graphs of ATen operators, as torch.compile and torch.export make them.

An operator is named as in ATen, with its overload where those differ in meaning. It is given
every argument of its schema, by position.
"""
