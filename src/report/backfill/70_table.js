// The table of runs, with its filters and its pages.

const PAGE_SIZE = 30;

const view = { status: "all", find: "", page: 0, open: new Set() };

const runsWithin = (status) =>
  status === "all" ? runs : runs.filter((run) => run.status === status);
const runsInView = () => runsWithin(view.status)
  .filter((run) => !view.find || nameOf(run).toLowerCase().includes(view.find));

// Every change draws the table again, so the focus is put back on the control of the same id.
function changeView(change) {
  const focused = document.activeElement.id;
  Object.assign(view, change);
  showTable();
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

function toggleRun(run) {
  if (!view.open.delete(run.id)) view.open.add(run.id);
  changeView({});
}

function openRun(run) {
  const status = run.status === view.status ? view.status : "all";
  const page = Math.floor(runsWithin(status).indexOf(run) / PAGE_SIZE);
  byId("find").value = "";
  changeView({ status, find: "", page, open: new Set([run.id]) });
  const toggle = byId(`toggle-${run.id}`);
  toggle.focus({ preventScroll: true });
  toggle.closest("tr").scrollIntoView();
  history.replaceState(null, "", `#run-${run.id}`);
}

function runRows(run) {
  const open = view.open.has(run.id);
  const cell = (kind, ...content) => html("td", { class: kind }, content);
  const click = (event) => {
    if (event.target.closest("button") || getSelection().isCollapsed) toggleRun(run);
  };
  return [
    html("tr", { class: open ? "run open" : "run", click },
      cell(null, html("button", { type: "button", id: `toggle-${run.id}`, "aria-expanded": open,
        "aria-label": `Run ${run.id}` }, String(run.id))),
      byTime ? [cell("time", nameOf(run)), cell("time roomy", hasInterval(run) && formatEnd(run))]
        : cell("label", html("div", {}, nameOf(run))),
      cell(null, badge(run.status)), cell("number roomy", formatNumber(run.attempts)),
      cell("number", formatDuration(run.duration)),
      cell("number roomy", formatNumber(run.changed))),
    open && html("tr", { class: "opened" }, html("td", { colspan: byTime ? 7 : 6 }, runDetail(run))),
  ];
}

function filterButton(status) {
  const count = runsWithin(status).length;
  return count > 0 && html("button", {
    type: "button", id: `filter-${status}`, "aria-pressed": status === view.status,
    click: () => changeView({ status, page: 0 }),
  }, status, html("small", {}, formatNumber(count)));
}

function pager(count) {
  const pages = Math.ceil(count / PAGE_SIZE);
  const within = (page) => Math.max(0, Math.min(page, pages - 1));
  const first = view.page * PAGE_SIZE;
  // A button that is really disabled would drop the focus.
  const button = (name, symbol, page) => html("button", {
    type: "button", id: `page-${name.toLowerCase()}`, "aria-label": `${name} page`,
    "aria-disabled": within(page) === view.page, click: () => changeView({ page: within(page) }),
  }, symbol);
  const range = [first + 1, Math.min(first + PAGE_SIZE, count)].map(formatNumber).join(" to ");
  const none = runs.length === 0 ? backfill.noRuns : `No ${bucketed ? "listed " : ""}run matches.`;
  return [
    html("span", { id: "shown" },
      count === 0 ? none : [`${range} of ${formatNumber(count)}`, bucketed && " listed"]),
    pages > 1 && [
      button("First", "\u00ab", 0), button("Previous", "\u2039", view.page - 1),
      html("span", {}, `Page ${view.page + 1} of ${pages}`),
      button("Next", "\u203a", view.page + 1), button("Last", "\u00bb", pages),
    ],
  ];
}

// By key or by value, one column of labels takes the place of the interval, and can be searched.
function setUpTable() {
  byId("run-table").hidden = runs.length === 0;
  if (byTime || runs.length === 0) return;
  const find = byId("find");
  const hint = `Find in ${LABEL_HEADING.toLowerCase()}`;
  fill(byId("start-heading"), LABEL_HEADING);
  byId("end-heading").remove();
  find.hidden = false;
  build(find, {
    placeholder: hint, "aria-label": hint,
    input: () => changeView({ find: find.value.trim().toLowerCase(), page: 0 }),
  }, []);
}

function showTable() {
  const matching = runsInView();
  const first = view.page * PAGE_SIZE;
  fill(byId("filters"), ["all", ...STATUSES].map(filterButton));
  fill(byId("run-rows"), matching.slice(first, first + PAGE_SIZE).map(runRows));
  fill(byId("pager"), pager(matching.length));
}
