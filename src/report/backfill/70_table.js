// The table of runs, with its filters and its pages. What it shows is kept in the address.

const PAGE_SIZE = 30;

// Pages count from 0 here, and from 1 in the address. "open" is the id of a run, listed or not.
let view;
let go;

const runsWithin = (status) =>
  status === "all" ? runs : runs.filter((run) => run.status === status);

function runsInView({ status, find }) {
  const text = find.trim().toLowerCase();
  return runsWithin(status).filter((run) => !text || nameOf(run).toLowerCase().includes(text));
}

// An address may be old or typed. The run that it names wins over a filter that would hide it.
function readView({ target = "", status, find = "", page }) {
  const open = known(target.match(/^run-(\d+)$/)?.[1], Number);
  const run = runsById.get(open);
  let filter = {
    status: runsWithin(status).length > 0 ? status : "all", find: byTime ? "" : find,
  };
  if (run && !runsInView(filter).includes(run)) filter = { status: "all", find: "" };
  const matching = runsInView(filter);
  const wanted = run ? matching.indexOf(run) / PAGE_SIZE : Number(page) - 1 || 0;
  const last = (matching.length - 1) / PAGE_SIZE;
  return { ...filter, open, page: Math.floor(clamp(wanted, 0, last)) };
}

function changeView(change, options) {
  const { open, status, find, page } = readView(stateOf({ ...view, open: null, ...change }));
  go(stateOf({ open, status, find, page }), options);
}

const stateOf = ({ open, status, find, page }) => ({
  target: open == null ? "" : `run-${open}`, status: status !== "all" && status, find,
  page: page > 0 && page + 1,
});

const openRun = (run) => changeView({ open: run.id }, { reveal: true });

// Makes a change, and scrolls so that an element stays under the pointer. The table may shrink, so
// the page is kept long enough for that.
function keepInPlace(id, change) {
  const topOf = () => byId(id).getBoundingClientRect().top;
  const before = topOf();
  document.body.style.minHeight = `${scrollY + innerHeight}px`;
  change();
  scrollBy(0, topOf() - before);
}

const toggleRun = ({ id }) =>
  keepInPlace(`toggle-${id}`, () => changeView({ open: view.open === id ? null : id }));

// The pager sticks to the top of the window, so it stays where it is while the rows scroll back.
function turnTo(page) {
  keepInPlace("pager", () => changeView({ page }));
  const boxOf = (element) => element.getBoundingClientRect();
  scrollBy(0, boxOf(byId("run-table")).top - boxOf(byId("pager")).bottom);
  scrollBy(0, Math.max(0, boxOf(byId("run-rows").firstChild).bottom - innerHeight));
}

function runRows(run) {
  const open = view.open === run.id;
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
      cell("number roomy waited", formatDuration(run.waited)),
      cell("number", formatDuration(run.duration)),
      cell("number roomy", formatNumber(run.changed))),
    open && html("tr", { class: "opened" }, html("td", { colspan: byTime ? 8 : 7 }, runDetail(run))),
  ];
}

function filterButton(status) {
  const count = runsWithin(status).length;
  return count > 0 && html("button", {
    type: "button", id: `filter-${status}`, "aria-pressed": status === view.status,
    click: () => keepInPlace("filters", () => changeView({ status, page: 0 })),
  }, status, html("small", {}, formatNumber(count)));
}

function pager(count) {
  const pages = Math.ceil(count / PAGE_SIZE);
  const within = (page) => clamp(page, 0, pages - 1);
  const first = view.page * PAGE_SIZE;
  // A button that is really disabled would drop the focus.
  const button = (name, symbol, page) => html("button", {
    type: "button", id: `page-${name.toLowerCase()}`, "aria-label": `${name} page`,
    "aria-disabled": within(page) === view.page,
    click: () => within(page) !== view.page && turnTo(within(page)),
  }, symbol);
  const range = [first + 1, Math.min(first + PAGE_SIZE, count)].map(formatNumber).join(" to ");
  const none = runs.length === 0 ? backfill.noRuns : `No ${bucketed ? "listed " : ""}run matches.`;
  return [
    html("p", {},
      html("span", { id: "shown" },
        count === 0 ? none : [`${range} of ${formatNumber(count)}`, bucketed && " listed"]),
      pages > 1 && html("span", {}, `Page ${view.page + 1} of ${pages}`)),
    pages > 1 && [
      button("First", "\u00ab", 0), button("Previous", "\u2039", view.page - 1),
      button("Next", "\u203a", view.page + 1), button("Last", "\u00bb", pages),
    ],
  ];
}

function missingRunNotice(id) {
  const mayExist = bucketed && id >= cells[0].firstId && id <= cells.at(-1).lastId;
  if (!mayExist) return notice("warning", `Run ${id} is not in this backfill,`, "or is newer than the page.");
  return notice("warning", `Run ${id} is not listed.`, "It was left out to keep the page small.",
    sqlBlock(query("runs", `run_id = ${id}`)));
}

// The table is drawn anew, so the focus is put back on the control of the same id.
function showTable(state, reveal) {
  const focused = document.activeElement.id;
  view = readView(state);
  const matching = runsInView(view);
  const first = view.page * PAGE_SIZE;
  const isMissing = view.open != null && !runsById.has(view.open);
  if (!byTime) byId("find").value = view.find;
  fill(byId("filters"), ["all", ...STATUSES].map(filterButton));
  fill(byId("run-rows"), matching.slice(first, first + PAGE_SIZE).map(runRows));
  fill(byId("pager"), pager(matching.length));
  fill(byId("run-notice"), isMissing && missingRunNotice(view.open));

  const toggle = reveal && byId(`toggle-${view.open}`);
  const showsTable = reveal && Object.keys(state).length > 0;
  (toggle || byId(showsTable ? "runs" : focused))?.focus({ preventScroll: true });
  if (showsTable) (toggle ? toggle.closest("tr") : byId("runs")).scrollIntoView();
}

// By key or by value, one column of labels takes the place of the interval.
function startTable() {
  byId("run-table").hidden = runs.length === 0;
  if (!byTime) {
    fill(byId("start-heading"), LABEL_HEADING);
    byId("end-heading").remove();
  }
  go = followAddress(showTable);
}
