"""Dozens of loaders on one daemon with little memory, while processes are killed and stopped and links are cut.

The seed chooses the data, the loaders and the faults. Every batch must equal what a quiet daemon gave, no loader that
opened may fail, and the daemon's real memory must stay within 1.1 times its limit.
"""
