"""Cached Prefect tasks. Each names its entry in the store by its inputs, calls the core, and writes."""

import os

# Prefect reads these when it is imported, and sends usage data unless both are set.
os.environ["DO_NOT_TRACK"] = "1"
os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
