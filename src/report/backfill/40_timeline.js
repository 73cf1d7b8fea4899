// The timeline: a grid with every cell, in columns from top to bottom and then left to right.

const MAX_GRID_HEIGHT = 250;
const GLYPH_FITS = 9;
const MAX_MARKERS = 80;

// Columns of whole weeks, days or hours make patterns show as rows.
function columnLengths() {
  const length = cells[0].end - cells[0].start;
  if (length === DAY) return [1, 7, 14, 21, 28, 35, 42, 56, 70, 84, 112];
  return [1, 2, 3, 4, 6, 12, 24, 36, 48, 72, 96, 120];
}

// Empty places before the first cell, so that columns of a week begin on Mondays.
function leadOf(rows) {
  const isWeek = rows === 7 && cells[0].end - cells[0].start === DAY &&
    timedCells.at(-1).end - cells[0].start === timedCells.length * DAY;
  return isWeek ? (toDate(cells[0].start).getUTCDay() + 6) % 7 : null;
}

// The shortest columns that leave room for glyphs, or else the largest cells.
function chooseGrid(width) {
  const grids = columnLengths().map((rows) => {
    const lead = leadOf(rows);
    const pitchX = width / Math.ceil((cells.length + (lead ?? 0)) / rows);
    const pitchY = Math.min(rows === 1 ? 40 : Math.min(pitchX, 20), MAX_GRID_HEIGHT / rows);
    return { rows, lead, pitchX, pitchY, size: Math.min(pitchX, pitchY) };
  });
  return grids.find((grid) => grid.size >= (grid.rows === 1 ? GLYPH_FITS : 14)) ??
    grids.reduce((best, grid) => (grid.size > best.size * 1.1 ? grid : best));
}

function cellBox({ rows, lead, pitchX, pitchY, size }, index) {
  const place = index + (lead ?? 0);
  const gap = size >= 30 ? 4 : size >= 12 ? 2 : size >= 4 ? 1 : 0.4;
  return {
    x: GUTTER + Math.floor(place / rows) * pitchX, y: (place % rows) * pitchY,
    width: pitchX - gap, height: pitchY - gap,
  };
}

const centreOf = (box) => ({ x: box.x + box.width / 2, y: box.y + box.height / 2 });

function glyphAt(box, status, scale) {
  const { x, y } = centreOf(box);
  return svg("path", {
    class: "glyph", d: `M0 0${GLYPHS[status]}`, transform: `translate(${x} ${y}) scale(${scale})`,
  });
}

function largeCell(grid, cell) {
  const box = cellBox(grid, cell.index);
  return svg("g", { class: `cell ${cell.status}` },
    svg("rect", { ...box, rx: Math.min(grid.size / 7, 5) }),
    glyphAt(box, cell.status, Math.min(grid.size / 17, 1.5)));
}

// Too small for glyphs, cells differ in shape: queued is a dot, cancelled a dash, undone a
// stroke, and failed leaves no gap.
function smallCells(grid, status) {
  const scales = { queued: [0.55, 0.55], cancelled: [1, 0.4], undone: [0.6, 1], failed: [1.3, 1.3] };
  const [across, down] = scales[status] ?? [1, 1];
  const shapes = cells.filter((cell) => cell.status === status).map((cell) => {
    const box = cellBox(grid, cell.index);
    const { x, y } = centreOf(box);
    const [width, height] = [box.width * across, box.height * down];
    return rectPath(x - width / 2, y - height / 2, width, height);
  });
  return svg("path", { class: `small-cells ${status}`, d: shapes.join("") });
}

// Small cells that failed or are running get a marker, unless another is in the way, or there are
// so many that they show by themselves.
function chooseMarkers(grid) {
  const marked = [];
  for (const status of ["failed", "running"]) {
    const candidates = cells.filter((cell) => cell.status === status);
    for (const cell of candidates.length <= MAX_MARKERS ? candidates : []) {
      const { x, y } = centreOf(cellBox(grid, cell.index));
      const isClear = marked.every((other) => Math.hypot(other.x - x, other.y - y) >= 14);
      if (isClear) marked.push({ x, y, cell });
    }
  }
  return marked;
}

const marker = ({ x, y, cell }) =>
  svg("g", { class: `marker ${cell.status}` }, svg("circle", { cx: x, cy: y, r: 6.5 }),
    glyphAt({ x, y, width: 0, height: 0 }, cell.status, 0.75));

const weekdayLabels = ({ lead, pitchY }) =>
  lead != null && pitchY >= 7 && svg("g", { class: "scale" }, [0, 2, 4, 6].map((row) =>
    svg("text", { x: GUTTER - 8, y: (row + 0.5) * pitchY + 3 }, WEEKDAYS[(row + 1) % 7])));

function drawTimeline(width) {
  const grid = chooseGrid(width - GUTTER);
  const { rows, pitchX, pitchY } = grid;
  const large = grid.size >= GLYPH_FITS;
  const markers = large ? [] : chooseMarkers(grid);
  const xOf = (index) => cellBox(grid, index).x;

  function at(x, y) {
    const marked = markers.find((each) => Math.hypot(each.x - x, each.y - y) <= 6.5);
    const place = Math.floor((x - GUTTER) / pitchX) * rows + Math.floor(y / pitchY);
    const cell = y >= 0 && y < rows * pitchY ? cells[place - (grid.lead ?? 0)] : null;
    return (marked && cell?.status !== marked.cell.status ? marked.cell : cell)?.index;
  }

  function box(index) {
    const marked = markers.find((each) => each.cell.index === index);
    return marked ? { x: marked.x - 8, y: marked.y - 8, width: 16, height: 16 }
      : cellBox(grid, index);
  }

  const each = bucketed ? formatCount(cells[0].size, "run") : "a run";
  fill(byId("timeline-caption"), `each cell is ${each}${rows > 1 ? `, ${rows} to a column` : ""}`,
    backfill.mayGrow && ", and more batches will be drawn");
  return {
    picture: [
      large ? cells.map((cell) => largeCell(grid, cell))
        : STATUSES.map((status) => smallCells(grid, status)),
      markers.map(marker), weekdayLabels(grid),
      axis(findTicks(pitchX / rows, rows), xOf, rows * pitchY, width),
    ],
    height: rows * pitchY + AXIS_HEIGHT, count: cells.length, stride: rows, at, box,
    describe: (i) => describeCell(cells[i]),
    itemOf: (cell) => cell.index, run: (i) => urgentRun(cells[i]),
  };
}

function showTimelineLegend() {
  fill(byId("timeline-legend"),
    STATUSES.filter(runsWith).map((status) => html("li", {}, icon(status), status)));
}
