"""Tests build their models in the checkout's own cache, not in the user's."""

import os
from pathlib import Path

os.environ.setdefault("STANFLOW_CACHE", str(Path(__file__).parent.parent / ".stanflow_cache"))
