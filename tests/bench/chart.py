"""Draws step times as an SVG bar chart, with a panel and a scale for each workload."""

PANEL, NAMES, BARS, ROW = 230, 110, 160, 24


def draw(milliseconds):
    """Takes {workload: {set-up: time}}."""
    names = list(next(iter(milliseconds.values())))
    width, height = NAMES + PANEL * len(milliseconds), ROW * (len(names) + 1) + 16
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for row, name in enumerate(names, 2):
        parts.append(f'<text x="{NAMES - 8}" y="{ROW * row}" text-anchor="end">{name}</text>')
    for column, (workload, times) in enumerate(milliseconds.items()):
        x = NAMES + PANEL * column
        parts.append(f'<text x="{x}" y="{ROW}" font-weight="bold">{workload}: ms a step</text>')
        for row, (name, time) in enumerate(times.items(), 2):
            length = BARS * time / max(times.values())
            colour = "#0b62a4" if name.startswith("xlaunch") else "#a8b0b8"
            size = f'width="{length:.1f}" height="17"'
            parts.append(f'<rect x="{x}" y="{ROW * row - 13}" {size} fill="{colour}"/>')
            parts.append(f'<text x="{x + length + 5:.1f}" y="{ROW * row}">{time:.3g}</text>')
    frame = f'width="{width}" height="{height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])
