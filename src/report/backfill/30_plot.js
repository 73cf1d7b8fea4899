// What the timeline and the charts share: their ticks, their tooltips, the pointer and the keys.

// Room on the left for the charts' scales. The timeline leaves it too, so that all three line up.
const GUTTER = 48;

// Evenly spaced ticks for cells without intervals: their labels if those are short, or else ids.
function labelTicks(cellWidth, inColumn) {
  // In pixels, and generous. A character outside ASCII may be twice as wide.
  const widest = (name) =>
    Math.max(...cells.map((cell) => 7 * name(cell).replace(/[^ -~]/g, "xx").length + 12));
  const label = (cell) => (isUndo ? nameOf(cell).replace(/^undo of | \(run \d+\)$/g, "") : nameOf(cell));
  const name = widest(label) <= Math.min(220, (cells.length * cellWidth) / 2) ? label : plainName;
  const room = widest(name) / cellWidth;
  const stride = Math.ceil(room / inColumn) * inColumn;
  return cells.filter(({ index }) => index % stride === 0 && index + room <= cells.length)
    .map((cell) => ({ index: cell.index, label: name(cell) }));
}

function findTicks(cellWidth, inColumn = 1) {
  if (timedCells.length === 0) return labelTicks(cellWidth, inColumn);
  return timeTicks(cells, cellWidth) ?? [{ index: 0, label: formatStart(cells[0]) }];
}

function describeCells(first, last = first) {
  if (!hasInterval(first)) {
    if (first.firstId === last.lastId) return html("b", {}, nameOf(first));
    return html("b", {}, `Runs ${first.firstId} to ${last.lastId}`,
      nameOf(first) !== plainName(first) && `, starting with ${first.label}`);
  }
  const weekday = timeUnit === DAY && first.end - first.start === DAY && first === last;
  return html("b", {}, weekday && `${WEEKDAYS[toDate(first.start).getUTCDay()]} `,
    `${formatStart(first)} \u2192 ${formatEnd(hasInterval(last) ? last : timedCells.at(-1))}`);
}

function describeCell(cell) {
  const counts = STATUSES.filter((status) => cell.counts[status] > 0).map((status) =>
    html("span", { class: "badge" }, icon(status),
      bucketed ? `${formatNumber(cell.counts[status])} ${status}` : status));
  const figures = [
    !bucketed && nameOf(cell) !== plainName(cell) && plainName(cell),
    cell.duration != null && `${bucketed ? "up to " : ""}${formatDuration(cell.duration)}`,
    cell.changed != null && `${formatCount(cell.changed, "row")} changed`,
  ];
  return [describeCells(cell), html("p", {}, counts),
    html("p", { class: "caption" }, figures.filter(Boolean).join(DOT)),
    cell.error && errorLine(cell)];
}

// Makes an element a plot. draw(width) returns its picture and says what is where:
//   count, stride    how many items there are, and how many lie between two neighbouring columns
//   at(x, y)         the item under the pointer, if any
//   itemOf(cell)     the item that shows a cell
//   box(i), describe(i), run(i)
function makePlot(element, draw, openRun) {
  const cursor = svg("rect", { class: "cursor", rx: 2, visibility: "hidden" });
  const failures = cells.filter((cell) => cell.status === "failed");
  let plot;
  let current = 0;
  // The cell that F has gone to. An item may hold several, and by itself stand for another.
  let failure = null;

  function point(item, failed = null) {
    cursor.setAttribute("visibility", item == null ? "hidden" : "visible");
    byId("tooltip").hidden = item == null;
    if (item == null) return;
    current = clamp(item, 0, plot.count - 1);
    failure = failed;
    build(cursor, plot.box(current), []);
    showTooltip(failure ? describeCell(failure) : plot.describe(current), plot.box(current),
      element.getBoundingClientRect());
  }

  function under(event) {
    const { left, top } = element.getBoundingClientRect();
    return plot.at(event.clientX - left, event.clientY - top);
  }

  function open(run) {
    point(null);
    if (run) openRun(run);
  }

  function nextFailure() {
    const next = failures.find((cell) =>
      (failure ? cell.index > failure.index : plot.itemOf(cell) >= current)) ?? failures[0];
    if (next) point(plot.itemOf(next), next);
  }

  const keys = {
    ArrowLeft: () => point(current - plot.stride),
    ArrowRight: () => point(current + plot.stride),
    ArrowUp: () => point(current - 1),
    ArrowDown: () => point(current + 1),
    Home: () => point(0),
    End: () => point(plot.count),
    f: nextFailure,
    Escape: () => point(null),
    Enter: () => open(failure ? urgentRun(failure) : plot.run(current)),
  };

  function press(event) {
    const action = keys[event.key] ?? keys[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  build(element, {
    tabindex: 0, role: "application", "aria-describedby": "plot-keys", keydown: press,
    pointermove: (event) => point(under(event)), pointerleave: () => point(null),
    click: (event) => open(known(under(event), plot.run)), blur: () => point(null),
    focus: () => element.matches(":focus-visible") &&
      point(failure ? plot.itemOf(failure) : current, failure),
  }, []);

  return function redraw() {
    const width = Math.max(element.clientWidth, 2 * GUTTER);
    plot = draw(width);
    point(null);
    fill(element,
      svg("svg", { width, height: plot.height, "aria-hidden": "true" }, plot.picture, cursor));
  };
}
