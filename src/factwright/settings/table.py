"""The table of settings that the command line prints and the reference page holds."""

import json
from functools import reduce

from factwright.settings.parsing import declared_settings, make_settings


def settings_table() -> str:
    defaults = make_settings({})
    lines = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for key, field in declared_settings():
        value: object = reduce(getattr, key.split("."), defaults)
        shown = f"{value:g}" if isinstance(value, float) else json.dumps(value).strip('"')
        lines.append(f"| `{key}` | {'unset' if value is None else f'`{shown}`'} | {field.description} |")
    return "\n".join(lines)
