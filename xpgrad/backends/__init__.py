"""The registry and one adapter per array library. Nothing here knows of tracing."""
