// What the timeline and the charts share: the axis, the tooltip, the pointer and the keys.

// Room on the left for the charts' scales. The timeline leaves it too, so that all three line up.
const GUTTER = 48;
const AXIS_HEIGHT = 22;

const rectPath = (x, y, width, height) =>
  `M${x.toFixed(2)} ${y.toFixed(2)}h${width.toFixed(2)}v${height.toFixed(2)}h${-width.toFixed(2)}z`;

// Ways to mark an axis, finest first: a number that changes at each tick, and the tick's label.
function tickScales() {
  const month = (time) => toDate(time).getUTCFullYear() * 12 + toDate(time).getUTCMonth();
  const yearLabel = (time) => String(toDate(time).getUTCFullYear());
  const monthLabel = (time) => (month(time) % 12 ? MONTHS[month(time) % 12] : yearLabel(time));
  const dayLabel = (time) => `${MONTHS[toDate(time).getUTCMonth()]} ${toDate(time).getUTCDate()}`;
  const clockLabel = (unit) => (time) =>
    time % DAY === 0 ? dayLabel(time) : formatTime(time, unit).split(" ")[1];
  const seconds = [0.01, 0.1, 1, 5, 15, 60, 300, 900, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR];
  // 1970 began on a Thursday; weeks begin on Mondays.
  const days = (n) => (time) => Math.floor((time / DAY + 3) / n);
  const months = (n) => (time) => Math.floor(month(time) / n);
  return [
    ...seconds.map((n) => ({ step: (time) => Math.floor(time / n), label: clockLabel(n) })),
    ...[1, 2, 7, 14].map((n) => ({ step: days(n), label: dayLabel })),
    ...[1, 2, 3, 6].map((n) => ({ step: months(n), label: monthLabel })),
    ...[1, 2, 5, 10, 25, 100, 1000].map((n) => ({ step: months(12 * n), label: yearLabel })),
  ];
}

// The cells at which a scale's ticks fall, or null if they would crowd or skip steps.
function ticksOf({ step, label }, cellWidth) {
  const ticks = [];
  const isTick = (cell, before) => step(cell.start) !== step(before?.start ?? cell.start - 0.001);
  let skips = 0;
  for (const cell of timedCells) {
    const before = cells[cell.index - 1];
    if (!isTick(cell, before)) continue;
    if (ticks.length > 0 && (cell.index - ticks.at(-1).index) * cellWidth < 56) {
      // Beside a gap between ranges, ticks are as close as chance has it.
      if (before.end === cell.start && ++skips > 2) return null;
      continue;
    }
    ticks.push({ index: cell.index, label: label(cell.start) });
  }
  return skips > 0 && ticks.length < 8 * skips ? null : ticks;
}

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
  const { start, end } = cells[0];
  const fits = ({ step }) => Math.abs(step(end) - step(start)) <= 1;
  for (const scale of tickScales().filter(fits)) {
    const ticks = ticksOf(scale, cellWidth);
    if (ticks?.length > 0) return ticks;
  }
  return [{ index: 0, label: formatStart(cells[0]) }];
}

// xOf gives the left edge of the cell with an index.
function axis(ticks, xOf, y, width) {
  return svg("g", { class: "axis" }, ticks.filter(({ index }) => xOf(index) < width - 36)
    .map(({ index, label }) => [
      svg("path", { d: `M${Math.round(xOf(index)) + 0.5} ${y + 3}v13` }),
      svg("text", { x: xOf(index) + 5, y: y + 15 }, label),
    ]));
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

function showTooltip(content, box, origin) {
  const tooltip = fill(byId("tooltip"), content);
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const limit = document.documentElement.clientWidth - width - 8;
  const left = Math.max(8, Math.min(origin.left + box.x + box.width / 2 - width / 2, limit));
  const above = origin.top + box.y - height - 8;
  const top = above >= 0 ? above : origin.top + box.y + box.height + 8;
  tooltip.style.transform = `translate(${left + scrollX}px, ${top + scrollY}px)`;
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
