"""An engine and a backend. xpgrad imports each when it is first asked for by name."""
