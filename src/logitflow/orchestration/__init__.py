"""How the pipeline uses Prefect: run states, artifacts and events."""

import os

# Prefect reads these on import, and sends analytics unless they are set.
NO_ANALYTICS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}

for _name, _value in NO_ANALYTICS.items():
    os.environ.setdefault(_name, _value)
