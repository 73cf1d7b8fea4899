// The charts of duration and of rows changed. Where cells outnumber the bars, a bar takes several.

const CHART_TOP = 6;
const CHART_HEIGHT = 76;
const ACTIONS = ["inserted", "updated", "deleted"];

const totalOf = (parts) => sum(parts.map(([, value]) => value));
const greatest = (items, key) =>
  items.reduce((best, item) => ((item[key] ?? -1) > (best[key] ?? -1) ? item : best));

// If possible a bar is a round number of cells, such as a day of hours.
function groupCells(width) {
  const least = Math.ceil(cells.length / (width / 2));
  const size = columnLengths().find((length) => length >= least && length < 2 * least) ?? least;
  return Array.from({ length: Math.ceil(cells.length / size) },
    (_, i) => cells.slice(i * size, (i + 1) * size));
}

// A round number, at least as large, whose half is round too.
function roundUp(value, unit = 1) {
  const power = 10 ** Math.floor(Math.log10(value / unit));
  return unit * power * [1, 2, 3, 4, 6, 8, 10].find((n) => n * power * unit >= value);
}

const durationChart = {
  id: "duration",
  each: "the slowest",
  hasBars: cells.some((cell) => cell.duration > 0),
  ceiling: (most) => roundUp(Math.max(most, 0.001), [DAY, HOUR, 60].find((n) => most > n)),
  label: (seconds) => (seconds < 60 ? formatDuration(seconds)
    : seconds < 2 * HOUR ? `${seconds / 60} min` : `${seconds / HOUR} h`),
  parts(group) {
    const run = this.run(group);
    return [[["success", "undone"].includes(run.status) ? "duration" : run.status,
      run.duration ?? 0]];
  },
  run: (group) => slowestRun(greatest(group, "duration")),
  describe(group) {
    const run = this.run(group);
    return [html("p", {}, badge(run.status), formatDuration(run.duration)),
      html("p", { class: "caption" }, `run ${run.id}`,
        run !== group[0] || group.length > 1 ? `${placeOf(run)}, the slowest` : "")];
  },
};

const rowsChart = {
  id: "rows",
  each: "the total",
  hasBars: cells.some((cell) => cell.changed > 0),
  ceiling: (most) => (most > 2 && most <= 4 ? 4 : roundUp(Math.max(most, 2))),
  label: (rows) => shortNumber.format(rows),
  parts: (group) => ACTIONS.map((action) => [action, sum(group.map((cell) => cell[action] ?? 0))]),
  run: (group) => slowestRun(greatest(group, "changed")),
  describe(group) {
    if (group.every((cell) => cell.changed == null)) return html("p", {}, "No row counts");
    return this.parts(group).map(([action, rows]) =>
      html("p", {}, html("i", { class: `swatch ${action}` }), `${formatNumber(rows)} ${action}`));
  },
};

function chartScale(chart, ceiling, width) {
  return svg("g", { class: "scale" }, [0, 0.5, 1].map((share) => {
    const y = CHART_TOP + CHART_HEIGHT * (1 - share) + 0.5;
    return [svg("path", { d: `M${GUTTER} ${y}H${width}` }),
      svg("text", { x: GUTTER - 8, y: y + 3.5 }, share ? chart.label(ceiling * share) : "0")];
  }));
}

// A path for each kind of part. A bar that is not zero is high enough to see.
function chartBars(stacks, ceiling, pitch) {
  const paths = {};
  const width = pitch > 4 ? Math.min(pitch * 0.72, 44) : pitch * 0.8;
  stacks.forEach((parts, i) => {
    const total = totalOf(parts);
    let y = CHART_TOP + CHART_HEIGHT;
    for (const [kind, value] of parts.filter(([, amount]) => amount > 0)) {
      const height = (value / total) * Math.max((total / ceiling) * CHART_HEIGHT, 1.5);
      y -= height;
      (paths[kind] ??= []).push(rectPath(GUTTER + (i + 0.5) * pitch - width / 2, y, width, height));
    }
  });
  return Object.entries(paths)
    .map(([kind, d]) => svg("path", { class: `bars ${kind}`, d: d.join("") }));
}

function drawChart(chart, width) {
  const groups = groupCells(width - GUTTER);
  const size = groups[0].length;
  const pitch = (width - GUTTER) / groups.length;
  const stacks = groups.map((group) => chart.parts(group));
  const most = Math.max(...stacks.map(totalOf));
  const ceiling = chart.ceiling(most);
  const bottom = CHART_TOP + CHART_HEIGHT;
  const runsInBar = size * cells[0].size;

  fill(byId(`${chart.id}-caption`),
    runsInBar > 1 && `each bar is ${chart.each} of ${formatNumber(runsInBar)} runs`);
  return {
    picture: [chartScale(chart, ceiling, width), chartBars(stacks, ceiling, pitch),
      axis(findTicks(pitch / size), (index) => GUTTER + (index / size) * pitch, bottom, width)],
    height: bottom + AXIS_HEIGHT, count: groups.length, stride: 1,
    at: (x) => (x >= GUTTER && x < width ? Math.floor((x - GUTTER) / pitch) : null),
    box: (i) => ({ x: GUTTER + i * pitch, y: CHART_TOP, width: pitch, height: CHART_HEIGHT }),
    describe: (i) => [describeCells(groups[i][0], groups[i].at(-1)), chart.describe(groups[i])],
    itemOf: (cell) => Math.floor(cell.index / size),
    run: (i) => chart.run(groups[i]),
  };
}
