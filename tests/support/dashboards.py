"""The committed dashboards' queries, as Grafana would send them."""

import json

from tests.support.components import ROOT

GRAFANA = ROOT / "grafana"


def queries(window="10m"):
    """By panel title and legend, with all teams chosen."""
    found = {}
    for path in sorted((GRAFANA / "dashboards").glob("*.json")):
        for panel in json.loads(path.read_text())["panels"]:
            for target in panel.get("targets", []):
                query = target["expr"].replace("$team", ".*").replace("$__range", window)
                found[panel["title"], target["legendFormat"]] = query.replace("$__rate_interval", "2m")
    return found
