"""`xpgrad backends`."""

from __future__ import annotations

from xpgrad.backends import registry
from xpgrad.errors import BackendUnavailableError


def show_backends() -> None:
    for name in registry.backend_names():
        try:
            backend = registry.load(name)
        except BackendUnavailableError as error:
            print(f"{name} unavailable\n  reason:  {error.message.partition(' is unavailable: ')[2]}")
            continue
        print(f"{name} {backend.version}")
        print(f"  devices: {', '.join(map(backend.describe_device, backend.devices()))}")
        print(f"  dtypes:  {', '.join(map(str, backend.dtypes))}")
