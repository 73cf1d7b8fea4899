// A backfill's row in the table, and what it opens to.

const backfillTitle = ({ id, name, pipeline }) => `${id}${DOT}${name ?? pipeline ?? "unnamed"}`;

const workOf = ({ ranges, split }) => (ranges == null ? split : ranges || "no intervals");

function backfillCells(backfill) {
  const { percentDone, successRuns, failedRuns } = backfill;
  const ended = successRuns + failedRuns;
  const part = (status, share) =>
    share > 0 && html("i", { class: status, style: `flex-grow: ${share}` });
  return [
    html("td", {}, badge(backfill.status)),
    html("td", { class: "roomy wide work" }, workOf(backfill)),
    html("td", { class: "roomy time" }, formatTime(backfill.createdAt)),
    html("td", { class: "number roomy" },
      failedRuns > 0 && html("small", { class: "alarm" }, `${formatNumber(failedRuns)} failed of `),
      formatNumber(backfill.totalRuns)),
    html("td", { class: "number" },
      html("span", { class: "meter roomy", "aria-hidden": "true" },
        part("success", ended > 0 ? (percentDone * successRuns) / ended : percentDone),
        part("failed", (percentDone * failedRuns) / ended), part("queued", 100 - percentDone)),
      html("span", { class: "percent" }, `${percentDone}%`)),
  ];
}

function openBackfill(backfill) {
  const { id, status, pipeline, failure, failedRuns, cancelledRuns } = backfill;
  const action = (name, label, caption) => offer(`SELECT ${invoke(name, id)};`, label, caption);
  const retried = [failedRuns > 0 && `${formatNumber(failedRuns)} failed`,
    cancelledRuns > 0 && `${formatNumber(cancelledRuns)} cancelled`].filter(isPresent);
  // A retry would then load those intervals a second time.
  const isOver = status === "failed" && isMended(backfill);
  return { content: [
    html("dl", { class: "particulars" }, definitions([
      ["Kind", backfill.kind],
      ["Pipeline", known(pipeline, pipelineLink)],
      ["Of", [workOf(backfill), backfill.ranges && `${DOT}${backfill.split}${DOT}${backfill.timezone}`]],
      ["Runs", [formatNumber(backfill.totalRuns), ...retried].join(", ")],
      ["Created at", `${formatTime(backfill.createdAt)} by ${backfill.owner}`],
      ["Finished at", known(backfill.finishedAt, formatTime)],
      ["Took", known(backfill.duration, formatDuration)],
      ["Time left", known(backfill.timeLeft, formatDuration)],
    ])),
    failure && errorLine(failure),
    isOver && html("p", { class: "caption" }, "None of its intervals is failed any more."),
    html("div", {},
      ["paused", "unknown"].includes(status) && action("resume", "Resume"),
      ["failed", "cancelled"].includes(status) && !isOver &&
        action("retry", "Retry", "Every run that did not succeed" + (backfill.keepsUndo ? " or is undone" : "") +
          (pipeline ? ", even if another backfill has loaded its interval since. " +
            "It leaves out the assets that are done, but for repeatable refills of a staging table." : ".")),
      action("report", "Report", "backfill_report_html makes a page of it.")),
  ] };
}
