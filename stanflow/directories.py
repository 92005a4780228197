"""The cache folder, which holds built programs and other files that can be made again."""

import os
from pathlib import Path

import platformdirs


def cache(name: str) -> Path:
    home = os.environ.get("STANFLOW_CACHE") or platformdirs.user_cache_path("stanflow")
    return Path(home).expanduser().absolute() / name
