// What is said of the backfill as a whole: header, notices, summary, failures and SQL.

function splitFact() {
  const { ranges, split, timezone, over, keyColumns, estimatedRows, mayGrow } = backfill;
  if (byTime) return ["Ranges", ranges || "none", `${split}${DOT}${timezone}`];
  if (backfill.kind === "undo") return ["Undoes", split.replace("undo of ", ""), "the latest run first"];
  if (over == null) return ["For each", split.replace("for each ", ""), "a run for each row"];
  const size = mayGrow ? `${DOT}about ${formatCount(estimatedRows, "row")}` : "";
  return ["Over", over, `by ${keyColumns.join(", ")}${size}`];
}

function showHeader() {
  const { id, name, pipeline, status, totalRuns, timeLeft, finishedAt, duration } = backfill;
  const title = name ?? pipeline ?? `Backfill ${id}`;
  const aside = (text) => html("small", {}, text);
  const failed = html("small", { class: runsWith("failed") ? "alarm" : null },
    `${formatNumber(runsWith("failed"))} failed`);
  const [splitTerm, splitValue, splitAside] = splitFact();

  document.title = `${title}${DOT}${status}`;
  fill(byId("crumbs"), html("b", {}, `Backfill ${id}`), `${DOT}${backfill.kind}`,
    pipeline && `${DOT}pipeline ${pipeline}`);
  fill(byId("saved"), `As of ${formatTime(backfill.savedAt)}`, !byTime && ` ${backfill.timezone}`);
  fill(byId("title"), html("h1", {}, title), badge(status));
  fill(byId("facts"), definitions([
    [splitTerm, [splitValue, aside(splitAside)]],
    ["Runs", totalRuns > 0 ? [formatNumber(totalRuns), backfill.mayGrow && " so far", failed] : "none"],
    ["Created at", [formatTime(backfill.createdAt), aside(`by ${backfill.owner}`)]],
    ["Time left", finishedAt == null && [formatDuration(timeLeft),
      aside(timeLeft == null ? "no estimate" : `until about ${formatTime(backfill.eta)}`)]],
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

function showNotices() {
  const more = backfill.warningCount - backfill.warnings.length;
  fill(byId("notices"),
    backfill.waitingOn && notice("paused", "Waiting on", backfill.waitingOn),
    backfill.warnings.map((warning) => notice("warning", "Warning:", warning)),
    more > 0 && notice("warning", formatCount(more, "more warning"), "in backfill_status.warnings"),
    leftOutNotice());
}

// Pairs of a status and its share of the bar. By key one run may stand for most of the table, so
// the runs that have ended share percent_done, and what is left is drawn as one part.
function progressParts() {
  const parts = (statuses, scale) =>
    statuses.filter(runsWith).map((status) => [status, scale * runsWith(status)]);
  if (backfill.over == null) return parts(["success", "failed", "cancelled", "running", "queued"], 1);
  const done = backfill.percentDone;
  const rest = ["queued", "cancelled", "running"].find(runsWith) ?? "queued";
  return [...parts(["success", "failed"], done / (runsWith("success") + runsWith("failed"))),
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
    ["Timeout", duration(options.timeout)],
    ["Max failures", options.maxFailures],
    ["Sleep", duration(options.sleep)],
    ["Max replica lag", duration(options.maxReplicaLag)],
    ["Yield after", duration(options.yieldAfter)],
    ["Hold while", options.holdWhile && html("code", {}, options.holdWhile)],
  ]);
}

function showSummary() {
  const group = (title, list) => html("div", {}, html("h3", {}, title), html("dl", {}, list));
  const count = (status) =>
    html("li", { class: runsWith(status) ? null : "zero" }, icon(status), html("span", {}, status),
      html("b", {}, formatNumber(runsWith(status))),
      !backfill.mayGrow && html("small", {}, formatPercent(runsWith(status), backfill.totalRuns)));

  fill(byId("summary"),
    html("div", {}, html("h2", {}, "Summary"),
      html("p", { class: "done" }, html("b", {}, `${backfill.percentDone}%`), " done"),
      backfill.totalRuns > 0 &&
        [progressBar(), html("ul", { class: "counts" }, STATUSES.map(count))],
      backfill.mayGrow && html("p", { class: "caption" }, "Keys not yet in a batch count as one run.")),
    backfill.totalRuns > 0 && group("Rows", definitions(
      ROW_COUNTS.map((name) => [name, formatNumber(backfill[name.toLowerCase()])]))),
    group("Options", optionList()));
}

function failureGroup(failure) {
  const first = runsById.get(failure.firstRun);
  const several = failure.runs > 1 && `${formatCount(failure.runs, "run")}, starting with `;
  return html("li", {}, errorLine(failure),
    html("p", { class: "caption" }, several,
      first ? [runLink(first.id), placeOf(first)] : `run ${failure.firstRun}`),
    sqlBlock(failure.retry));
}

function showFailures() {
  const others = runsWith("failed") - sum(backfill.failures.map((failure) => failure.runs));
  const section = byId("failures");
  section.hidden = backfill.failures.length === 0;
  fill(section,
    html("div", { class: "card-head" }, html("h2", {}, "Failures"),
      html("span", { class: "caption" }, "by error, with the SQL that retries them")),
    html("ul", {}, backfill.failures.map(failureGroup), others > 0 && html("li", {},
      html("p", {}, `${formatCount(others, "run")} with other errors`),
      html("p", { class: "caption" }, "This retries everything that did not succeed."),
      sqlBlock(call("retry")))));
}

function showStatements() {
  const { count, listed } = backfill.statements;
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
