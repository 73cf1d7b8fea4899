// What a run opens to: its figures, assets, attempts and errors, and the SQL that acts on it.

const assetOrder = new Map(backfill.statements.listed.map(({ asset }, i) => [asset, i]));
const positionOf = ({ asset }) => assetOrder.get(asset) ?? assetOrder.size;

// The JSON has no details for a plain run, since they would only repeat it. A closing run has
// no assets, and its attempts go by its label.
function detailOf(run) {
  if (!run.plain) return run.detail;
  const excluded = backfill.statements.listed[0]?.excluded;
  const asset = run.closes ? run.label : "main";
  const status = run.status === "undone" ? "success" : run.status;
  return {
    assets: run.closes ? null
      : [{ ...run, asset, status: excluded ? "skipped" : status, waitingOn: null }],
    attempts: run.attempts > 0 ? [{ ...run, asset, status, attempt: 1, error: null }] : [],
  };
}

// Columns are [heading, class, function that gives an item's cell].
function smallTable(name, columns, items, remark) {
  const row = (item) =>
    html("tr", {}, columns.map(([, kind, cell]) => html("td", { class: kind }, cell(item))));
  const remarkRow = (content) =>
    content && html("tr", { class: "remark" }, html("td", { colspan: columns.length }, content));
  return html("div", { class: "scrolls" }, html("table", { class: name },
    html("thead", {}, html("tr", {},
      columns.map(([heading, kind]) => html("th", { scope: "col", class: kind }, heading)))),
    html("tbody", {}, items.map((item) => [row(item), remarkRow(remark(item))]))));
}

const STATUS_COLUMN = ["Status", null, (item) => badge(item.status)];
const DURATION_COLUMN = ["Duration", "number", (item) => formatDuration(item.duration)];

function assetTable(assets) {
  const counts = ROW_COUNTS.map((name) =>
    [name, "number roomy", (asset) => formatNumber(asset[name.toLowerCase()])]);
  return smallTable("assets",
    [["Asset", "name", (asset) => asset.asset], STATUS_COLUMN,
      ["Waited", "number", (asset) => formatDuration(asset.waited)], DURATION_COLUMN, ...counts],
    [...assets].sort((a, b) => positionOf(a) - positionOf(b)),
    (asset) => asset.waitingOn && `Waiting on ${asset.waitingOn}`);
}

function attemptTable(attempts) {
  const explain = (attempt) => attempt.error && [errorLine(attempt), html("dl", {}, definitions([
    ["Detail", attempt.detail], ["Hint", attempt.hint], ["Context", attempt.context]]))];
  return smallTable("attempts", [
    ["Attempt", "name", ({ asset, attempt }) => `${asset} #${attempt}`], STATUS_COLUMN,
    DURATION_COLUMN, ["Started at", "number roomy", (attempt) => formatTime(attempt.startedAt)],
  ], attempts, explain);
}

// Only what would be accepted now. Marking or repeating a run of an undo would put nothing back.
function runActions({ id, status, canBeUndone }) {
  const unfinished = status === "queued" || status === "running";
  const succeeded = status === "success" || status === "undone";
  const undoState = backfill.undo?.state;
  const mayMark = mayRestart && !isUndo;
  return [
    (canBeUndone || status === "undone") && undoState !== "expired" &&
      sqlBlock(changesOf(id), "See the rows"),
    canBeUndone && undoState === "possible" && sqlBlock(call("undo", id), "Undo"),
    mayRestart && !unfinished && !(isUndo && succeeded) &&
      sqlBlock(call("retry", id), succeeded ? "Run again" : "Retry"),
    mayRestart && unfinished && sqlBlock(call("cancel", id), "Cancel"),
    mayMark && !succeeded && sqlBlock(call("mark", "'success'", id), "Mark success"),
    mayMark && status !== "failed" && sqlBlock(call("mark", "'failed'", id), "Mark failed"),
  ];
}

const CLOSINGS = {
  on_success: ["Once every run has succeeded", html("code", {}, backfill.onSuccess)],
  on_failure: ["Each time the backfill fails", html("code", {}, backfill.onFailure)],
};

function runDetail(run) {
  const detail = detailOf(run);
  const { assets, attempts = [] } = detail ?? {};
  const lookUp = (view, label) => sqlBlock(query(view, `run_id = ${run.id}`), label);
  const explained = attempts.at(-1)?.error === run.error;
  const earlier = detail && sum((assets ?? [run]).map((each) => each.attempts)) - attempts.length;
  const mayBeUndrawn = backfill.mayGrow && !run.closes && run.attempts === 0;
  return html("div", { class: "detail" },
    html("dl", { class: "figures" }, definitions([
      hasInterval(run) ? ["Interval end", formatEnd(run)] : [LABEL_HEADING, !run.closes && run.label],
      run.closes ? CLOSINGS[run.label] : [],
      ["Started at", known(run.startedAt, formatTime)],
      [backfill.pipeline ? "Longest wait" : "Waited", known(run.waited, formatDuration)],
      ["Rows changed", known(run.changed, formatNumber)], ["WAL", known(run.walBytes, formatBytes)],
      ["Waiting on", run.waitingOn],
    ])),
    run.error && !explained && errorLine(run),
    run.lacksMessage && lookUp("runs", "Message left out"),
    assets && assetTable(assets),
    !detail && lookUp("attempts", "Attempts left out"),
    attempts.length > 0 && attemptTable(attempts),
    earlier > 0 && lookUp("attempts", `${formatNumber(earlier)} earlier`),
    mayBeUndrawn && html("p", { class: "caption" },
      "Until it starts, a run may stand for many batches. This SQL acts on all of its keys."),
    // The run of on_failure is removed as soon as it ends.
    run.label !== "on_failure" && html("div", { class: "actions" }, runActions(run)));
}
