"""Where stanflow keeps what it can make again."""

import os
from pathlib import Path

import platformdirs


def cache(name: str) -> Path:
    home = os.environ.get("STANFLOW_CACHE") or platformdirs.user_cache_path("stanflow")
    return Path(home).expanduser().absolute() / name
