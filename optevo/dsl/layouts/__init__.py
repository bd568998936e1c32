"""Infers the role and the layout of each weight tensor from a model or a parameter tree.

Exported files carry copies of these definitions. So, but for `needs`, the modules here use only
each other, `Tensor`, `InputError` and their own array library, and no two define the same name.
"""
