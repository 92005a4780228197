"""What stanli's worker imports and loads while it waits for its first request."""

from stanflow.engines.stanli import interpreter, nuts, residents

__all__ = ["nuts", "residents"]

interpreter.library()
