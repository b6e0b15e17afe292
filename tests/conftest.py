"""Keeps every test, and what it starts, away from the user's disk cache."""

import os

os.environ["TLC_CACHE_MB"] = "0"
