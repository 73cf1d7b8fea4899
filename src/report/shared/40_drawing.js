// What pictures of time have in common: the axis and the tooltip.

const AXIS_HEIGHT = 22;

const rectPath = (x, y, width, height) =>
  `M${x.toFixed(2)} ${y.toFixed(2)}h${width.toFixed(2)}v${height.toFixed(2)}h${-width.toFixed(2)}z`;

// Ways to mark an axis, finest first: a number that changes at each tick, and the tick's label.
function tickScales() {
  const month = (time) => toDate(time).getUTCFullYear() * 12 + toDate(time).getUTCMonth();
  const yearLabel = (time) => String(toDate(time).getUTCFullYear());
  const monthLabel = (time) => (month(time) % 12 ? MONTHS[month(time) % 12] : yearLabel(time));
  const dayLabel = (time) => `${MONTHS[toDate(time).getUTCMonth()]} ${toDate(time).getUTCDate()}`;
  // The first tick of a day has the date, even if its cell does not start at midnight.
  const clockLabel = (unit) => (time) =>
    ((time % DAY) + DAY) % DAY < unit ? dayLabel(time) : formatTime(time, unit).split(" ")[1];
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
function ticksOf({ step, label }, cells, cellWidth) {
  const ticks = [];
  const isTick = (cell, before) => step(cell.start) !== step(before?.start ?? cell.start - 0.001);
  let skips = 0;
  for (const cell of cells.filter(({ start }) => start != null)) {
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

// The finest ticks that suit these cells, each of which has an index, a start and an end, or null.
function timeTicks(cells, cellWidth) {
  const { start, end } = cells[0];
  const fits = ({ step }) => Math.abs(step(end) - step(start)) <= 1;
  for (const scale of tickScales().filter(fits)) {
    const ticks = ticksOf(scale, cells, cellWidth);
    if (ticks?.length > 0) return ticks;
  }
  return null;
}

// xOf gives the left edge of the cell with an index.
function axis(ticks, xOf, y, width) {
  return svg("g", { class: "axis" }, ticks.filter(({ index }) => xOf(index) < width - 36)
    .map(({ index, label }) => [
      svg("path", { d: `M${Math.round(xOf(index)) + 0.5} ${y + 3}v13` }),
      svg("text", { x: xOf(index) + 5, y: y + 15 }, label),
    ]));
}

function showTooltip(content, box, origin) {
  const tooltip = fill(byId("tooltip"), content);
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const limit = document.documentElement.clientWidth - width - 8;
  const left = clamp(origin.left + box.x + box.width / 2 - width / 2, 8, limit);
  const above = origin.top + box.y - height - 8;
  const top = above >= 0 ? above : origin.top + box.y + box.height + 8;
  tooltip.style.transform = `translate(${left + scrollX}px, ${top + scrollY}px)`;
}
