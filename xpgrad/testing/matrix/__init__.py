"""The compatibility matrix: many cases on every backend, each backend in a process of its own."""
