// Reads the JSON that sql/private/80_report_html.sql writes.
//
// The timeline and the charts draw cells. A cell is a run, or a bucket of runs in a huge backfill.
// A run by key or by value has a label in place of an interval, and so has a closing run: that of
// on_success or on_failure, which may follow runs that have intervals.

// In the order of the JSON's numbers, which is the order in which they need attention. A run that
// has succeeded and been taken back is "undone" here, though the views still say "success".
const BY_URGENCY = ["failed", "running", "cancelled", "queued", "undone", "success"];
const STATUSES = ["success", "undone", "failed", "running", "queued", "cancelled"];
const ROW_COUNTS = ["Inserted", "Updated", "Deleted", "Unchanged"];

const backfill = data.backfill;
const byTime = backfill.ranges != null;
const isUndo = backfill.kind === "undo";
const ownUndo = backfill.original?.undos.find(({ id }) => id === backfill.id);
// Of a backfill and its undos only one may be unfinished, and an undo needs the saved rows.
const mayRestart = !isUndo ? backfill.undo?.state !== "undoing"
  : backfill.finishedAt == null || backfill.original?.state === "possible";
const LABEL_HEADING = isUndo ? "What" : backfill.over == null ? "Values" : "Keys";

const undoneRuns = backfill.undo?.undone ?? 0;
const totals = {
  ...backfill.summary, undone: undoneRuns, success: (backfill.summary.success ?? 0) - undoneRuns,
};
const runsWith = (status) => totals[status] ?? 0;

const readInterval = ([start, offset, length, shift]) =>
  (start == null ? {} : { start, offset, end: start + length, endOffset: offset + shift });
const hasInterval = (cell) => cell.start != null;

function readRows([inserted, updated, deleted]) {
  const changed = inserted == null ? null : inserted + updated + deleted;
  return { inserted, updated, deleted, changed };
}

// Assets that are ready together wait at the same time, so their waits do not add up.
function longestWait(assets) {
  const waits = assets.map(({ waited }) => waited).filter(isPresent);
  return waits.length > 0 ? Math.max(...waits) : null;
}

function readRun([id, urgency, ...fields], index) {
  const interval = readInterval(fields.splice(0, 4));
  const [attempts, startedAt, duration] = fields.splice(0, 3);
  const rows = readRows(fields.splice(0, 3));
  const [unchanged, walBytes, canBeUndone, ownWait, messageId, plain] = fields;
  const detail = data.details[id];
  const [sqlstate, error, waitingOn] = data.messages[messageId] ?? [];
  const status = BY_URGENCY[urgency];
  const label = data.labels[id];
  return {
    id, index, status, ...interval, attempts, startedAt, duration, ...rows, unchanged, walBytes,
    canBeUndone: canBeUndone === 1, sqlstate, error, waitingOn, plain, detail,
    waited: ownWait ?? longestWait(detail?.assets ?? []),
    lacksMessage: messageId > 0 && !data.messages[messageId],
    label, closes: label === "on_success" || label === "on_failure",
    firstId: id, lastId: id, size: 1, counts: { [status]: 1 },
  };
}

const runs = data.runs.map(readRun);
const runsById = new Map(runs.map((run) => [run.id, run]));

function readBucket(fields, index) {
  const interval = readInterval(fields.splice(0, 4));
  const counts = Object.fromEntries(fields.splice(0, 6).map((n, i) => [BY_URGENCY[i], n]));
  const [duration, inserted, updated, deleted, slowestId, firstId, lastId] = fields;
  return {
    index, status: BY_URGENCY.find((status) => counts[status] > 0), ...interval, duration,
    ...readRows([inserted, updated, deleted]), slowest: runsById.get(slowestId),
    label: data.labels[firstId], firstId, lastId, size: sum(Object.values(counts)), counts,
  };
}

const bucketed = data.buckets.length > 0;
const cells = bucketed ? data.buckets.map(readBucket) : runs;
const timedCells = cells.filter(hasInterval);

const slowestRun = (cell) => cell.slowest ?? cell;

// The first listed run of a cell that has the cell's status, if that needs attention.
function urgentRun(cell) {
  if (!bucketed || cell.status === "success") return slowestRun(cell);
  return runs.find((run) => run.status === cell.status &&
    run.id >= cell.firstId && run.id <= cell.lastId) ?? cell.slowest;
}

// The largest unit in which every boundary can be written.
const timeUnit = [DAY, 60, 1].find((unit) =>
  runs.filter(hasInterval).every((run) => run.start % unit === 0 && run.end % unit === 0)) ?? 0.001;

// Only offsets tell the two passes of a repeated hour apart.
const clockChanges = timeUnit < DAY ? cells.filter((cell) => cell.endOffset !== cell.offset) : [];
const nearClockChange = (time) =>
  clockChanges.some(({ start, end }) => time >= start - HOUR && time <= end + HOUR);

const formatBound = (time, offset) =>
  formatTime(time, timeUnit) + (nearClockChange(time) ? formatOffset(offset) : "");
const formatStart = (cell) => formatBound(cell.start, cell.offset);
const formatEnd = (cell) => formatBound(cell.end, cell.endOffset);

// This is also the label that a role gets if it may not see keys and values.
const plainName = (cell) => `run ${cell.firstId}`;
const nameOf = (cell) => (hasInterval(cell) ? formatStart(cell) : cell.label ?? plainName(cell));

// What follows "run 6" to say which that is.
function placeOf(run) {
  if (hasInterval(run)) return ` at ${formatStart(run)}`;
  return nameOf(run) === plainName(run) ? "" : `: ${run.label}`;
}

const call = (name, ...rest) => `SELECT ${invoke(name, backfill.id, ...rest)};`;
const changesOf = (run) => `SELECT * FROM ${invoke("changes", backfill.id, run)};`;
const query = (view, condition) =>
  `SELECT * FROM ${ours(view)} WHERE backfill_id = ${backfill.id}` +
  `${condition ? ` AND ${condition}` : ""};`;

const runLink = (id) => html("a", { href: `#run-${id}` }, `run ${id}`);
