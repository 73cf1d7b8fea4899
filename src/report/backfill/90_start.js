// Starts the page.

function showPlots() {
  byId("graphs").hidden = cells.length === 0;
  if (cells.length === 0) return;
  const plots = [
    makePlot(byId("timeline"), drawTimeline, openRun),
    ...[durationChart, rowsChart].map((chart) =>
      makePlot(byId(chart.id), (width) => drawChart(chart, width), openRun)),
  ];
  let drawnAt;
  const redraw = () => {
    if (drawnAt === byId("graphs").clientWidth) return;
    drawnAt = byId("graphs").clientWidth;
    plots.forEach((draw) => draw());
  };
  showTimelineLegend();
  redraw();
  // A frame later, since drawing changes the height of what is observed.
  new ResizeObserver(() => requestAnimationFrame(redraw)).observe(byId("graphs"));
}

function openRunAt(hash) {
  const run = runsById.get(Number(hash.match(/^#run-(\d+)$/)?.[1]));
  if (run) openRun(run);
  return run;
}

// An address that ends in #run-42 opens that run, and so does a link to it, every time.
function followLinks() {
  addEventListener("hashchange", () => openRunAt(location.hash));
  addEventListener("click", (event) => {
    if (openRunAt(event.target.closest("a")?.hash ?? "")) event.preventDefault();
  });
  openRunAt(location.hash);
}

offerThemes();
showHeader();
showNotices();
showSummary();
showFailures();
setUpTable();
showTable();
showStatements();
showPlots();
followLinks();
