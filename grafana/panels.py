"""The three kinds of panel that the dashboards are made of. Each takes its queries by legend."""

import re
from itertools import count
from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models

SOURCE = models.DataSourceRef("prometheus", "${source}")
USD, SHARE, COUNT, SECONDS = "currencyUSD", "percentunit", "short", "s"

# Colours, by the value from which each applies.
Colours = dict[float | None, str]
NEUTRAL: Colours = {None: "blue"}

Queries = dict[str, str]
Panel = stat.Panel | bargauge.Panel | timeseries.Panel


def figure(title: str, note: str, unit: str, queries: Queries, colours: Colours = NEUTRAL) -> Panel:
    """One big number for each query."""
    panel = stat.Panel().graph_mode(styles.BigValueGraphMode.NONE).color_mode(styles.BigValueColorMode.VALUE).height(4)
    return _instant(panel, title, note, unit, queries, colours)


def bars(title: str, note: str, unit: str, queries: Queries, colours: Colours = NEUTRAL) -> Panel:
    """A bar for each series, longest first."""
    panel = bargauge.Panel().orientation(styles.VizOrientation.HORIZONTAL).height(8).min(0)
    panel.display_mode(styles.BarGaugeDisplayMode.BASIC).show_unfilled(True)
    if unit == SHARE:
        panel.max(1)
    [(legend, query)] = queries.items()
    panel.display_name(re.sub(r"{{(\w+)}}", r"${__field.labels.\1}", legend))  # else a lone bar has no name
    if legend == "{{agent}}":
        query = f'label_replace({query}, "agent", "(untagged)", "agent", "")'
    return _instant(panel, title, note, unit, {legend: f"sort_desc({query})"}, colours)


def chart(title: str, note: str, unit: str, queries: Queries, stacked: bool = False) -> Panel:
    """Lines over time."""
    panel = timeseries.Panel().height(8).min(0).fill_opacity(35 if stacked else 8).interval("15s")
    panel.show_points(styles.VisibilityMode.NEVER)
    panel.stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL if stacked else styles.StackingMode.NONE))
    panel.tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING))
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    panel.legend(legend.placement(styles.LegendPlacement.BOTTOM))
    targets = [target.range() for target in _targets(queries)]
    return panel.title(title).description(note).unit(unit).datasource(SOURCE).targets(targets)


def _instant(
    panel: stat.Panel | bargauge.Panel, title: str, note: str, unit: str, queries: Queries, colours: Colours
) -> Panel:
    steps = [models.Threshold(start, colour) for start, colour in colours.items()]
    panel.thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
    panel.color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.THRESHOLDS))
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"])).no_value("none")
    panel.decimals({USD: 2, COUNT: 0}.get(unit, 1))
    targets = [target.instant() for target in _targets(queries)]
    return panel.title(title).description(note).unit(unit).datasource(SOURCE).targets(targets)


def _targets(queries: Queries) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().ref_id(ref_id).expr(query).legend_format(legend)
        for ref_id, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False)
    ]


def board(uid: str, title: str, sections: dict[str, list[list[Panel]]]) -> models.Dashboard:
    """Under each heading, lines of panels that share the width equally."""
    team = dashboard.QueryVariable("team").label("Team").datasource(SOURCE)
    team.query("label_values(spendgate_calls_total, team)").refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    team.multi(True).include_all(True).all_value(".*").current(models.VariableOption(True, "All", "$__all"))
    siblings = dashboard.DashboardLink("spendgate").type(models.DashboardLinkType.DASHBOARDS).tags(["spendgate"])

    result = dashboard.Dashboard(title).uid(uid).tags(["spendgate"]).time("now-6h", "now").refresh("30s")
    result.with_variable(dashboard.DatasourceVariable("source").label("Source").type("prometheus")).with_variable(team)
    result.link(siblings.keep_time(True).include_vars(True)).tooltip(models.DashboardCursorSync.CROSSHAIR)
    ids = count(1)
    for heading, lines in sections.items():
        result.with_row(dashboard.Row(heading).id(next(ids)))
        for line in lines:
            for panel in line:
                result.with_panel(panel.id(next(ids)).span(24 // len(line)))
    return result.build()
