"""The CPU target: explicit vector IR, compiled in process by llvmlite."""
