// What is said of the backfill as a whole: header, notices, summary and SQL.

function splitFact() {
  const { ranges, split, timezone, over, keyColumns, estimatedRows, mayGrow } = backfill;
  if (byTime) return ["Ranges", ranges || "none", `${split}${DOT}${timezone}`];
  if (isUndo) {
    const run = known(ownUndo?.run, (id) => `run ${id} of `);
    return ["Undoes", [run, split.replace("undo of ", "")], "the latest run first"];
  }
  if (over == null) return ["For each", split.replace("for each ", ""), "a run for each row"];
  const size = mayGrow ? `${DOT}about ${formatCount(estimatedRows, "row")}` : "";
  return ["Over", over, `by ${keyColumns.join(", ")}${size}`];
}

function showHeader() {
  const { id, name, pipeline, status, totalRuns, timeLeft, finishedAt, duration } = backfill;
  const { progressAt, sinceProgress } = backfill;
  const title = name ?? pipeline ??
    (isUndo ? backfill.split.replace("undo", "Undo") : `Backfill ${id}`);
  const aside = (text) => html("small", {}, text);
  const failed = html("small", { class: runsWith("failed") ? "alarm" : null },
    `${formatNumber(runsWith("failed"))} failed`);
  const [splitTerm, splitValue, splitAside] = splitFact();

  document.title = `${title}${DOT}${status}`;
  fill(byId("crumbs"), html("b", {}, `Backfill ${id}`), `${DOT}${backfill.kind}`,
    pipeline && `${DOT}pipeline ${pipeline}`);
  fill(byId("saved"), `As of ${formatTime(backfill.savedAt)}`, !byTime && ` ${backfill.timezone}`);
  fill(byId("title"), html("h1", {}, title), badge(status),
    undoneRuns > 0 && badge("undone", backfill.undo.remaining > 0 ? "partly undone" : "undone"));
  fill(byId("facts"), definitions([
    [splitTerm, [splitValue, aside(splitAside)]],
    ["Runs", totalRuns > 0 ? [formatNumber(totalRuns), backfill.mayGrow && " so far", failed] : "none"],
    ["Created at", [formatTime(backfill.createdAt), aside(`by ${backfill.owner}`)]],
    ["Time left", finishedAt == null && [formatDuration(timeLeft),
      aside(timeLeft == null ? "no estimate" : `until about ${formatTime(backfill.eta)}`)]],
    ["Last progress", finishedAt == null && (progressAt == null ? "none yet"
      : [formatTime(progressAt), aside(`${formatDuration(Math.max(sinceProgress, 0))} earlier`)])],
    ["Finished at", finishedAt != null &&
      [formatTime(finishedAt), duration != null && aside(`after ${formatDuration(duration)}`)]],
  ]));
}

function describeBuckets() {
  const listedFailures = runs.filter((run) => run.status === "failed").length;
  const failures = listedFailures < runsWith("failed")
    ? `${formatNumber(listedFailures)} of the ${formatNumber(runsWith("failed"))} that failed`
    : "every run that failed";
  return `The timeline and the charts show all ${formatNumber(backfill.totalRuns)} runs, ` +
    `in buckets of ${formatNumber(cells[0].size)}. The table lists ${formatNumber(runs.length)}, ` +
    `among them the slowest of each bucket and ${failures}, and leaves out ` +
    `${formatNumber(backfill.totalRuns - runs.length)}. `;
}

function leftOutNotice() {
  const details = runs.filter((run) => !run.plain && !run.detail).length;
  const messages = runs.filter((run) => run.lacksMessage).length;
  const labels = runs.filter((run) => !hasInterval(run) && run.label == null).length;
  if (!bucketed && details + messages + labels === 0) return null;
  const view = bucketed || messages + labels > 0 ? "runs" : "attempts";
  return notice("skipped", "Shortened to stay under 2 MB.", bucketed && describeBuckets(),
    details > 0 && `The assets and attempts of ${formatCount(details, "run")} are left out. `,
    messages > 0 && `The messages of ${formatCount(messages, "run")} are left out. `,
    labels > 0 && `The labels of ${formatCount(labels, "run")} are left out. `,
    sqlBlock(query(view)));
}

const waitingNotice = ({ waitingOn, waitingCode }) =>
  notice(NEEDS_SOMEBODY.includes(waitingCode) ? "paused" : "queued", "Waiting on",
    html("code", { class: "tag", title: "waiting_code" }, waitingCode), waitingOn,
    NEEDS_RESUME.includes(waitingCode) && sqlBlock(call("resume")));

function showNotices() {
  const more = backfill.warningCount - backfill.warnings.length;
  fill(byId("notices"),
    backfill.waitingOn && waitingNotice(backfill),
    backfill.warnings.map((warning) => notice("warning", "Warning:", warning)),
    more > 0 && notice("warning", formatCount(more, "more warning"), "in backfill_status.warnings"),
    leftOutNotice());
}

// Pairs of a status and its share of the bar. By key one run may stand for most of the table, so
// the runs that have ended share percent_done, and what is left is drawn as one part.
function progressParts() {
  const parts = (statuses, scale) =>
    statuses.filter(runsWith).map((status) => [status, scale * runsWith(status)]);
  const ended = ["success", "undone", "failed"];
  if (backfill.over == null) return parts([...ended, "cancelled", "running", "queued"], 1);
  const done = backfill.percentDone;
  const rest = ["queued", "cancelled", "running"].find(runsWith) ?? "queued";
  return [...parts(ended, done / sum(ended.map(runsWith))),
    ...(done < 100 ? [[rest, 100 - done]] : [])];
}

function progressBar() {
  return html("div", { class: "progress", "aria-hidden": "true" },
    progressParts().map(([status, share]) =>
      html("i", { class: status, style: `flex-grow: ${share}` })));
}

function optionList() {
  const { options } = backfill;
  const duration = (seconds) => known(seconds, formatDuration);
  return definitions([
    ["Parallelism", formatNumber(options.parallelism)],
    ["Gentle", options.gentle && "yes"],
    ["Batch size", known(options.batchSize, formatNumber)],
    ["Batch time", duration(options.batchTime)],
    ["Order", byTime && (options.newestFirst ? "newest first" : "oldest first")],
    ["Depends on past", options.dependsOnPast && "yes"],
    ["Retries", formatNumber(options.retries)],
    ["Keep undo", duration(backfill.undo?.keptFor)],
    ["On conflict", ownUndo?.onConflict],
    ["Timeout", duration(options.timeout)],
    ["Max failures", options.maxFailures],
    ["Sleep", duration(options.sleep)],
    ["Max replica lag", duration(options.maxReplicaLag)],
    ["Yield after", duration(options.yieldAfter)],
    ["Hold while", options.holdWhile && html("code", {}, options.holdWhile)],
  ]);
}

// Until all is done there is one percentage. It is rounded down, and may go by rows or count
// on_success, so a share of the runs beside it would seem to contradict it.
function showSummary() {
  const group = (title, list) => html("div", {}, html("h3", {}, title), html("dl", {}, list));
  const count = (status) =>
    html("li", { class: runsWith(status) ? null : "zero" }, icon(status), html("span", {}, status),
      html("b", {}, formatNumber(runsWith(status))),
      backfill.percentDone === 100 &&
        html("small", {}, formatPercent(runsWith(status), backfill.totalRuns)));
  const statuses = STATUSES.filter((status) => status !== "undone" || undoneRuns > 0);

  fill(byId("summary"),
    html("div", {}, html("h2", {}, "Summary"),
      html("p", { class: "done" }, html("b", {}, `${backfill.percentDone}%`), " done"),
      backfill.totalRuns > 0 &&
        [progressBar(), html("ul", { class: "counts" }, statuses.map(count))],
      backfill.mayGrow && html("p", { class: "caption" }, "Keys not yet in a batch count as one run.")),
    backfill.inserted != null && group("Rows", definitions(
      ROW_COUNTS.map((name) => [name, formatNumber(backfill[name.toLowerCase()])]))),
    group("Options", optionList()));
}

function showStatements() {
  const { count, listed } = backfill.statements;
  byId("statements").hidden = isUndo;
  const extra = (sql, label) => sql && sqlBlock(sql.trim(), label);
  const asset = ({ asset, excluded, statement, checks }) =>
    html("details", { open: count === 1 ? "" : null },
      html("summary", {}, asset, excluded && html("small", {}, " excluded")),
      sqlBlock(statement.replace(/^\s*\n/, "").trimEnd()),
      checks ? sqlBlock(checks, "Checks") : null);
  fill(byId("statements"), html("div", { class: "card-head" }, html("h2", {}, "SQL")),
    listed[0]?.params && sqlBlock(listed[0].params, "Params"),
    extra(backfill.forEach, "For each"), listed.map(asset),
    count > listed.length &&
      sqlBlock(query("statements"), `${formatNumber(count - listed.length)} more`),
    extra(backfill.onSuccess, "On success"), extra(backfill.onFailure, "On failure"));
}
