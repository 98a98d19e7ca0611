"""Functions beyond the array API standard. Each module loads on first use."""
