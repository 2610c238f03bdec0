"""Draws the brokers' rates as bars, in SVG."""

from html import escape

from benchmarks.results import Results

_COLOURS = {"trunkline": "#2563eb", "rabbitmq": "#f59e0b", "artemis": "#94a3b8"}
_LEFT, _WIDTH, _BAR = 190, 440, 16


def chart(results: Results) -> str:
    """Messages a second. Each workload has a scale of its own."""
    parts, y = [], 12
    for row in results.rows():
        if not row.figure.endswith("msg/s") or not row.ratios:
            continue
        title = row.figure.removesuffix("msg/s").rstrip(", ") or row.workload
        parts.append(f'<text x="8" y="{y + 12}" font-weight="bold">{escape(title)}</text>')
        for broker, rate in row.medians.items():
            length = _WIDTH * rate / max(row.medians.values())
            parts += [
                f'<text x="{_LEFT - 8}" y="{y + 12}" text-anchor="end">{broker}</text>',
                f'<rect x="{_LEFT}" y="{y}" width="{length:.0f}" height="{_BAR - 2}"'
                f' fill="{_COLOURS[broker]}"/>',
                f'<text x="{_LEFT + length + 6:.0f}" y="{y + 12}">{rate:,.0f}</text>',
            ]
            y += _BAR
        y += 12
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {y}" width="700"'
        ' font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" fill="white"/>'
    )
    return "\n".join([head, *parts, "</svg>\n"])
