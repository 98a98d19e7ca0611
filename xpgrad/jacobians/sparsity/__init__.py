"""Finding where a Jacobian has entries, and computing those alone."""
