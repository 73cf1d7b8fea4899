// A pipeline's row in the table, and what it opens to.

const STRIP_CELLS = 21;
// All that the address can say about an open pipeline.
const NO_VIEW = { ...NO_SELECTION, by: null, end: null, graph: null };

const pipelineLink = (name) =>
  (pipelinesByName.has(name) ? html("a", { href: addressOf({ pipeline: name }) }, name) : name);

const backfillLink = (id) => (backfills.some((backfill) => backfill.id === id)
  ? html("a", { href: addressOf({ backfill: id }) }, `backfill ${id}`) : `backfill ${id}`);

const withCommas = (items) => items.map((item, i) => [i > 0 && ", ", item]);

// A time that is a midnight needs no clock.
const formatEdge = (time) => formatTime(time, time % DAY === 0 ? DAY : 60);

// The latest intervals, with all assets taken together.
function strip({ grids: [grid] }) {
  if (!grid) return null;
  const cells = grid.columns.slice(-STRIP_CELLS)
    .map(({ index }) => union(grid.rows.map((row) => row[index])));
  const label = statesOf(union(cells)).map(stateName).join(", ");
  const [pitch, height] = [17, 18];
  const width = STRIP_CELLS * pitch;
  // A short one is moved to the right, so that the latest intervals of all pipelines line up.
  const viewBox = `${cells.length * pitch - width} 0 ${width} ${height}`;
  return svg("svg", { class: "strip", width, height, viewBox, role: "img", "aria-label": label },
    drawCells(cells, pitch, 0, height));
}

function pipelineCells(pipeline) {
  const tally = (count, tone) =>
    html("td", { class: `number tally ${count > 0 ? tone : "zero"}` }, formatNumber(count));
  return [
    html("td", {}, badge(pipeline.status)),
    html("td", { class: "roomy wide" }, strip(pipeline)),
    html("td", { class: "roomy time" }, formatEdge(pipeline.coveredUntil)),
    html("td", { class: "number roomy" }, formatDuration(pipeline.lag)),
    tally(pipeline.failed, "failed"), tally(pipeline.stale, "stale"),
  ];
}

const pipelineFacts = (pipeline) => html("dl", { class: "particulars" }, definitions([
  ["Schedule", `${pipeline.schedule}${DOT}${pipeline.timezone}${pipeline.scheduled ? "" : `${DOT}off`}`],
  ["Covered until", formatEdge(pipeline.coveredUntil)],
  ["Last success", formatTime(pipeline.lastSuccessAt)],
  ["Last tick", pipeline.scheduled && formatTime(pipeline.lastTickAt)],
  ["Heals", pipeline.heal],
  ["Owner", pipeline.owner],
]));

const pipelineError = (failure) => html("div", { class: "failure" }, errorLine(failure),
  html("p", { class: "caption" },
    `Most recently for ${formatEdge(failure.start)}, in `, backfillLink(failure.backfill)));

function assetFacts(asset) {
  const input = ({ uri, source }) => [uri, source && [" of ", pipelineLink(source[0])]];
  const upstreams = [...(asset.dependsOn ?? []), ...(asset.inputs ?? []).map(input)];
  const facts = [upstreams.length > 0 && ["Depends on ", withCommas(upstreams), ". "],
    asset.uri && `Its URI is ${asset.uri}.`].filter(isPresent);
  return facts.length > 0 && html("p", { class: "caption" }, facts);
}

function describeSelection(selection) {
  const { pipeline, grid, rows, columns, isChosen } = selection;
  const cells = rows.flatMap((row) => columns.map(({ index }) => grid.rows[row][index]));
  const count = (state) => {
    const having = cells.filter((cell) => cell & (1 << STATES.indexOf(state))).length;
    const isCounted = grid.isExact && cells.length > 1;
    return badge(state, `${isCounted ? `${formatNumber(having)} ` : ""}${stateName(state)}`);
  };
  const asset = rows.length === 1 && pipeline.assets[rows[0]];
  const all = rows.length === pipeline.assets.length;
  const mends = mendsOf(selection);
  return [
    html("div", { class: "selected" },
      html("b", {}, asset ? asset.name : all ? "All assets" : formatCount(rows.length, "asset"),
        DOT, describeColumns(grid, columns[0], columns.at(-1))),
      statesOf(union(cells)).map(count),
      isChosen && html("button", {
        type: "button", id: "clear",
        click: () => {
          byId("grid").focus({ preventScroll: true });
          update(NO_SELECTION);
        },
      }, "Clear")),
    asset && assetFacts(asset), mends,
    !isChosen && mends.length === 0 &&
      html("p", { class: "caption" }, "These intervals need no mending. Select cells to run them again."),
  ];
}

const unitButtons = ({ grids }, shown) => grids.length > 1 &&
  html("span", { class: "filters", role: "group", "aria-label": "Columns" }, grids.map((grid, i) =>
    html("button", {
      id: `unit-${i}`, type: "button", "aria-pressed": grid === shown,
      click: () => update({ ...NO_SELECTION, end: null, by: i > 0 && "history" }),
    }, i > 0 ? `All history, by ${grid.unit}` : "By interval")));

function olderIntervals({ grids: [latest, whole] }, shown) {
  if (shown !== latest || !whole || whole.columns[0].at === latest.columns[0].at) return null;
  const older = whole.columns.filter((column) => column.at < latest.columns[0].at);
  const bits = union(older.flatMap(({ index }) => whole.rows.map((row) => row[index]))) & TO_MEND;
  return html("p", { class: "caption", id: "older" },
    `Only the latest ${formatNumber(latest.columns.length)} intervals are shown one by one. `,
    `All history goes back to ${formatEdge(whole.columns[0].start)}`,
    bits > 0 && [", and has ", html("span", { class: "alarm" }, statesOf(bits).join(" and ")), " ones"],
    ".");
}

// Returns what a pipeline opens to, and draw(address) for what depends on the address or the width.
function openPipeline(pipeline, address) {
  const grid = pipeline.grids[address.by ? 1 : 0] ?? pipeline.grids[0];
  if (!grid) {
    const where = `WHERE pipeline = ${literal(pipeline.name)}`;
    return { content: [pipelineFacts(pipeline), pipeline.assets
      ? html("p", {}, "It has no assets yet. backfill_define_asset adds one.")
      : notice("skipped", "Its assets are left out, to keep this page under 2 MB.",
        sqlBlock(`SELECT * FROM ${ours("coverage")} ${where};`))] };
  }
  const { element, steps, note, draw } = makeGrid(pipeline, grid);
  const graph = makeGraph(pipeline, grid);
  const mends = html("div", { id: "mends" });
  return {
    content: [
      pipelineFacts(pipeline), pipeline.errors.map(pipelineError), graph?.element,
      html("div", { class: "panel" },
        html("div", { class: "controls" }, unitButtons(pipeline, grid), steps), element,
        html("ul", { class: "legend" }, [...STATES].reverse().map((state) =>
          html("li", {}, icon(state), stateName(state)))),
        note, olderIntervals(pipeline, grid)),
      mends,
    ],
    draw(current) {
      const selection = selectionOf(pipeline, grid, current);
      graph?.draw?.(selection, current);
      draw(selection, current);
      fill(mends, describeSelection(selection));
      const chosen = new Set(selection.first.row == null ? [] : selection.rows);
      for (const button of document.querySelectorAll("[data-row]")) {
        button.setAttribute("aria-pressed", chosen.has(Number(button.dataset.row)));
      }
    },
  };
}
