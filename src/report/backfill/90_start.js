// Starts the page.

function showPlots() {
  byId("graphs").hidden = cells.length === 0;
  if (cells.length === 0) return;
  const charts = [durationChart, rowsChart];
  for (const { id, hasBars } of charts) byId(id).parentElement.hidden = !hasBars;
  const plots = [
    makePlot(byId("timeline"), drawTimeline, openRun),
    ...charts.filter((chart) => chart.hasBars).map((chart) =>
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

offerThemes();
showHeader();
showNotices();
showSummary();
showFailures();
showUndo();
showStatements();
showPlots();
offerFinding();
startTable();
