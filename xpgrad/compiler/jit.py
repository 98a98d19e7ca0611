jit=None
