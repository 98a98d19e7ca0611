"""The parts of `check_grads`: the reference, the comparison, and the search for the op to blame."""
