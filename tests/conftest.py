import os
from pathlib import Path

# Compiled code is shared between test runs and workers, but kept out of the user's own cache.
os.environ["INTEGRAND_CACHE_DIR"] = str(Path(__file__).parents[1] / ".test_cache")
os.environ["MPLBACKEND"] = "Agg"
