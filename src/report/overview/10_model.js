// Reads the JSON that sql/private/81_overview.sql and 81_grid.sql write.
//
// A grid has a row for each asset, and columns of time. A cell is a number with a bit for each state
// that some of its time is in. It has none if its interval is not due yet.

// In the order of their bits, which is the order in which they need attention.
const STATES = ["failed", "stale", "missing", "pending", "skipped", "covered"];
const [FAILED, STALE, MISSING, PENDING, COVERED] = [1, 2, 4, 8, 32];
const GAP = FAILED | MISSING;
const TO_MEND = GAP | STALE;
const HEALTHS = ["failing", "late", "stale", "ok", "off"];

Object.assign(GLYPHS, {
  covered: GLYPHS.success, ok: GLYPHS.success, failing: GLYPHS.failed, off: GLYPHS.cancelled,
  pending: GLYPHS.running, missing: GLYPHS.queued, late: "m0-4v4l2.8 1.8",
  stale: "m3.3 1.3a3.5 3.5 0 1 1-0.5-3.5m0.6-1.8v2.4h-2.4",
});

const { about, backfills, counts } = data;

const statesOf = (cell) => STATES.filter((_, bit) => cell & (1 << bit));
const stateName = (state) => (state === "pending" ? "in progress" : state);
const union = (cells) => cells.reduce((bits, cell) => bits | cell, 0);

function readColumns(moves) {
  const edges = [];
  let [at, offset] = [0, 0];
  for (const [seconds, shift, count] of moves) {
    for (let i = 0; i < count; i++) edges.push([(at += seconds), (offset += shift)]);
  }
  // "at" is the instant of the start. "start" and "end" are readings of the pipeline's clock.
  return edges.slice(1).map(([endAt, endOffset], index) => {
    const [at, offset] = edges[index];
    return { index, at, offset, start: at + offset, endOffset, end: endAt + endOffset };
  });
}

const readCells = (text) => [...text.matchAll(/(\D)(\d*)/g)]
  .flatMap(([, letter, count]) => Array(Number(count || 1)).fill(letter.charCodeAt(0) - 63));

function readGrid({ unit, edges, rows }) {
  const columns = readColumns(edges);
  const inDays = columns.every(({ start, end }) => start % DAY === 0 && end % DAY === 0);
  return {
    unit, columns, rows: rows.map(readCells), isExact: unit === "interval",
    timeUnit: inDays ? DAY : 60,
  };
}

// Without "assets" if there was no room for its details. Its grids are read when they are first shown.
function readPipeline(health, details) {
  let grids;
  return {
    ...health, ...details,
    get grids() {
      return (grids ??= details?.grids.map(readGrid) ?? []);
    },
  };
}

const pipelines = data.pipelines.map((health, i) => readPipeline(health, data.details[i]));
const pipelinesByName = new Map(pipelines.map((pipeline) => [pipeline.name, pipeline]));
const pipelineCount = sum(Object.values(counts));

const isAiling = ({ status }) => !["ok", "off"].includes(status);

// The failure of a pipeline's backfill is over once another has succeeded, and none of its own time is
// failed. "unmended" has only the latest of those with failed time, so older ones get no verdict.
function isMended({ id, kind, pipeline, finishedInstant }) {
  const { successInstant, unmended } = pipelinesByName.get(pipeline) ?? {};
  return kind !== "undo" && successInstant > finishedInstant && unmended != null &&
    !unmended.ids.includes(id) && (unmended.isWhole || id > unmended.ids.at(-1));
}

const needsAttention = (backfill) => (backfill.status === "failed" ? !isMended(backfill)
  : backfill.status === "unknown" || NEEDS_SOMEBODY.includes(backfill.waitingCode));

const urgencyOf = (backfill) => (needsAttention(backfill) ? 2 : Number(backfill.finishedAt == null));
backfills.sort((a, b) => urgencyOf(b) - urgencyOf(a) || b.id - a.id);

// Columns from "first" to "last" in words. Days are inclusive, as in backfill_create. Times have
// their offset near a change of the clock, since only that tells the passes of an hour apart.
function describeColumns({ columns, timeUnit }, first, last = first) {
  if (timeUnit === DAY) {
    const [from, to] = [first.start, last.end - DAY].map((time) => formatTime(time, DAY));
    return from === to ? `${WEEKDAYS[toDate(first.start).getUTCDay()]} ${from}` : `${from} to ${to}`;
  }
  const changes = columns.filter(({ start, end, offset, endOffset }) =>
    offset !== endOffset && end - start < DAY / 2);
  const bound = (time, offset) => formatTime(time, timeUnit) +
    (changes.some(({ start, end }) => time >= start - HOUR && time <= end + HOUR)
      ? formatOffset(Math.round(offset / 60)) : "");
  return `${bound(first.start, first.offset)} \u2192 ${bound(last.end, last.endOffset)}`;
}
