import os

import hypothesis

# The references are a CPU's, and subprocesses inherit this.
os.environ.setdefault("JAX_PLATFORMS", "cpu")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
