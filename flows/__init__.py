"""Prefect flows: one for each stage, one for a whole run, and the DVC stages that call them."""

import factwright.tasks  # noqa: F401  (turns Prefect's telemetry off before any flow imports Prefect)
