// The two tables. Each has a filter by status, pages, and at most one row that is open.
//
// A table is described by:
//   id, items, pageSize    its section, and all that it lists
//   keys                   the address's names for its open row, filter and page, and for
//                          whatever else its rows depend on
//   statuses               those that it can be filtered by
//   keyOf(item), titleOf(item), cellsOf(item), matches(item, address)
//   open(item, address)    the content of an open row, and perhaps a function that draws in it
//   reset                  what leaves the address when a row is opened or closed
//   note                   what to say at its foot

function makeTable({ id, items, pageSize, keys, statuses, reset, note, ...table }) {
  const width = byId(id).querySelectorAll("th").length;
  let drawnFor;
  let opened;

  function rowsOf(item, isOpen, page, address) {
    const key = table.keyOf(item);
    const { waitingOn } = item;
    const toggle = () => {
      update({ ...reset, [keys.open]: !isOpen && key, [keys.page]: page > 1 && page });
      byId(`${id}-${items.indexOf(item)}`)?.scrollIntoView({ block: "nearest" });
    };
    const wideRow = (kind, content, click) =>
      html("tr", { class: kind, click }, html("td", { colspan: width }, content));
    if (isOpen) opened = table.open(item, address);
    const mark = isOpen ? " open" : "";
    return [
      html("tr", { class: `item${mark}`, click: toggle },
        html("td", { class: "lead" }, html("button", {
          id: `${id}-${items.indexOf(item)}`, type: "button", "aria-expanded": isOpen,
        }, table.titleOf(item))),
        table.cellsOf(item)),
      waitingOn && wideRow(`waiting${mark}`, html("div", {}, "Waiting on ", waitingOn), toggle),
      isOpen && wideRow("inside open", html("div", {}, opened.content)),
    ];
  }

  function showFilters(found, chosen) {
    const button = (status) => html("button", {
      id: `${id}-${status ?? "all"}`, type: "button", "aria-pressed": status === chosen,
      click: () => update({ ...reset, [keys.filter]: status, [keys.open]: null, [keys.page]: null }),
    }, status ?? "all",
    html("small", {}, formatNumber(found.filter((item) => !status || item.status === status).length)));
    const present = statuses.filter((status) => items.some((item) => item.status === status));
    fill(byId(`${id}-filters`), (present.length > 1 || chosen != null) &&
      [undefined, ...present].map(button));
  }

  function showPager(page, pages, count) {
    const button = (name, label, goal) => html("button", {
      id: `${id}-${name}`, type: "button", "aria-label": `${name} page`,
      "aria-disabled": goal < 1 || goal > pages,
      click: () => goal < 1 || goal > pages ||
        update({ ...reset, [keys.open]: null, [keys.page]: goal > 1 && goal }),
    }, label);
    const range = `${formatNumber((page - 1) * pageSize + 1)} to ` +
      `${formatNumber(Math.min(page * pageSize, count))} of ${formatNumber(count)}. `;
    byId(`${id}-pager`).hidden = pages === 1 && !note;
    fill(byId(`${id}-pager`),
      html("span", { class: "shown" }, count === 0 ? "None matches. " : pages > 1 && range, note),
      pages > 1 && [button("previous", "\u2039", page - 1), button("next", "\u203a", page + 1)]);
  }

  // An open row decides the page.
  function showRows(address) {
    const found = items.filter((item) => table.matches(item, address));
    const chosen = address[keys.filter];
    const listed = found.filter((item) => !chosen || item.status === chosen);
    const place = listed.findIndex((item) => table.keyOf(item) === address[keys.open]);
    const pages = Math.ceil(listed.length / pageSize);
    const page = place >= 0 ? Math.floor(place / pageSize) + 1
      : clamp(Math.floor(address[keys.page]) || 1, 1, pages);
    opened = null;
    showFilters(found, chosen);
    fill(byId(`${id}-rows`), listed.slice((page - 1) * pageSize, page * pageSize)
      .map((item) => rowsOf(item, item === listed[place], page, address)));
    showPager(page, pages, listed.length);
  }

  // Selecting in the grid changes the address too, and must leave the rows in place.
  return function show(address) {
    const wanted = JSON.stringify(Object.values(keys).map((key) => address[key]));
    if (wanted !== drawnFor) showRows(address);
    drawnFor = wanted;
    opened?.draw?.(address);
  };
}

const showPipelines = makeTable({
  id: "pipelines", items: pipelines, pageSize: 20, statuses: HEALTHS,
  keys: { open: "pipeline", filter: "health", page: "page", find: "find", by: "by" },
  reset: NO_VIEW,
  keyOf: ({ name }) => name, titleOf: ({ name }) => name, cellsOf: pipelineCells, open: openPipeline,
  matches: (pipeline, { find = "" }) => [pipeline, ...(pipeline.assets ?? [])]
    .some(({ name, uri }) => `${name}\n${uri ?? ""}`.toLowerCase().includes(find.trim().toLowerCase())),
});

const showBackfills = makeTable({
  id: "backfills", items: backfills, pageSize: 10,
  statuses: ["failed", "unknown", "paused", "running", "queued", "cancelled", "success"],
  keys: { open: "backfill", filter: "status", page: "backfills" },
  keyOf: ({ id }) => String(id), titleOf: backfillTitle, cellsOf: backfillCells, open: openBackfill,
  matches: () => true,
  note: data.moreBackfills ? "Older backfills are left out: backfill_status has them all." : null,
});
