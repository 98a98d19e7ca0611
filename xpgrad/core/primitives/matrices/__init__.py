"""Factorisations and functions of matrices, on values. Leading axes are a stack."""
