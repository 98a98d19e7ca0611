"""`xp.special`."""
