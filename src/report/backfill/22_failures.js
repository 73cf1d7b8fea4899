// The failed runs, grouped by error, each group with the SQL that retries it.

function namedRun(id) {
  const run = runsById.get(id);
  return html("li", {}, runLink(id), run && placeOf(run));
}

function failedRuns({ runs: count, firstRuns, lastRun }) {
  const more = count - firstRuns.length;
  return html("ul", { class: "named caption" }, firstRuns.map(namedRun),
    more > 1 && html("li", {}, `${formatNumber(more - 1)} more`), more > 0 && namedRun(lastRun));
}

function failureGroup(failure) {
  const { runs: count, assets, error, retry } = failure;
  return html("li", {},
    error == null ? html("p", {}, "Other errors") : errorLine(failure),
    html("p", { class: "where" }, formatCount(count, "run"), assets && `, in ${assets}`),
    failedRuns(failure),
    mayRestart &&
      sqlBlock(retry, count === 1 ? "Retry this run" : `Retry these ${formatNumber(count)} runs`));
}

function showFailures() {
  const section = byId("failures");
  section.hidden = backfill.failures.length === 0;
  fill(section,
    html("div", { class: "card-head" }, html("h2", {}, "Failures"),
      html("span", { class: "caption" }, "by error",
        backfill.pipeline &&
          `${DOT}a retry leaves out the assets that are done, but for repeatable refills of a staging table`)),
    backfill.isLoadedSince && notice("warning", "Some of this has been loaded since.",
      "A retry loads it again, which doubles the rows of SQL that appends."),
    html("ul", {}, backfill.failures.map(failureGroup)));
}
