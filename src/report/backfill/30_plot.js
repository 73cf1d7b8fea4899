// What the timeline and the charts share: their ticks, the pointer and the keys.

// Room on the left for the charts' scales. The timeline leaves it too, so that all three line up.
const GUTTER = 48;

// Evenly spaced ticks for cells without intervals: their labels if those are short, or else ids.
function labelTicks(cellWidth, inColumn) {
  // In pixels, and generous. A character outside ASCII may be twice as wide.
  const widest = (name) =>
    Math.max(...cells.map((cell) => 7 * name(cell).replace(/[^ -~]/g, "xx").length + 12));
  const name = widest(nameOf) <= Math.min(220, (cells.length * cellWidth) / 2) ? nameOf : plainName;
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

// Makes an element a plot. draw(width) returns its picture and says what is where:
//   count, stride    how many items there are, and how many lie between two neighbouring columns
//   at(x, y)         the item under the pointer, if any
//   box(i), describe(i), failed(i), run(i)
function makePlot(element, draw, openRun) {
  const cursor = svg("rect", { class: "cursor", rx: 2, visibility: "hidden" });
  let plot;
  let current = 0;

  function point(item) {
    cursor.setAttribute("visibility", item == null ? "hidden" : "visible");
    byId("tooltip").hidden = item == null;
    if (item == null) return;
    current = Math.max(0, Math.min(item, plot.count - 1));
    build(cursor, plot.box(current), []);
    showTooltip(plot.describe(current), plot.box(current), element.getBoundingClientRect());
  }

  function under(event) {
    const { left, top } = element.getBoundingClientRect();
    return plot.at(event.clientX - left, event.clientY - top);
  }

  function open(item) {
    point(null);
    if (item != null) openRun(plot.run(item));
  }

  function nextFailure() {
    const order = Array.from({ length: plot.count }, (_, i) => (current + 1 + i) % plot.count);
    return order.find(plot.failed) ?? current;
  }

  const keys = {
    ArrowLeft: () => point(current - plot.stride),
    ArrowRight: () => point(current + plot.stride),
    ArrowUp: () => point(current - 1),
    ArrowDown: () => point(current + 1),
    Home: () => point(0),
    End: () => point(plot.count),
    f: () => point(nextFailure()),
    Escape: () => point(null),
    Enter: () => open(current),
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
    click: (event) => open(under(event)), blur: () => point(null),
    focus: () => element.matches(":focus-visible") && point(current),
  }, []);

  return function redraw() {
    const width = Math.max(element.clientWidth, 2 * GUTTER);
    plot = draw(width);
    point(null);
    fill(element,
      svg("svg", { width, height: plot.height, "aria-hidden": "true" }, plot.picture, cursor));
  };
}
