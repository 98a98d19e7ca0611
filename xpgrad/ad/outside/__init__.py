"""Engines that differentiate with another library: those that have a `backend`.

`recording` follows the user's function and cuts it into stretches of ops. The derivative of a stretch is
one primitive (`stretch`), which `replay` runs on the library's arrays (`mirror`), op by op (`translations`).
"""
