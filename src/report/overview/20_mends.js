// The SQL that mends a selection: some rows and some columns of a pipeline's grid.

const MOST_LISTED = 6;

// With a backslash, only an escape string means the same under any standard_conforming_strings.
const literal = (text) =>
  `${text.includes("\\") ? "E" : ""}'${text.replace(/['\\]/g, "$&$&")}'`;

const offer = (sql, label, caption) =>
  html("div", {}, sqlBlock(sql, label), caption && html("p", { class: "caption" }, caption));

function instant(time, offset) {
  const clock = (seconds) => formatTime(seconds).replace(/:00$/, "");
  const zone = clock(Math.abs(offset)).slice(11).replace(/:00$/, "");
  return `${clock(time)}${offset < 0 ? "-" : "+"}${zone}`;
}

// Neighbouring columns are joined, and each stretch is given by its first and its last.
function stretchesOf(columns) {
  const stretches = [];
  for (const column of columns) {
    if (stretches.at(-1)?.[1].index === column.index - 1) stretches.at(-1)[1] = column;
    else stretches.push([column, column]);
  }
  return stretches;
}

const instantsOf = ([first, last]) =>
  [instant(first.start, first.offset), instant(last.end, last.endOffset)];

const boundsOf = (grid, [first, last]) => (grid.timeUnit === DAY
  ? [first.start, last.end - DAY].map((time) => formatTime(time, DAY))
  : instantsOf([first, last])).map(literal).join(", ");

const multirangeOf = (columns) =>
  `'{${stretchesOf(columns).map((stretch) => `[${instantsOf(stretch).join(", ")})`).join(", ")}}'`;

// The arguments of backfill_create that stand for just these columns.
function timeOf(grid, columns) {
  const stretches = stretchesOf(columns);
  if (stretches.length === 1) return boundsOf(grid, stretches[0]);
  if (grid.isExact && grid.timeUnit === DAY && columns.length <= MOST_LISTED) {
    return `dates => '{${columns.map(({ start }) => formatTime(start, DAY)).join(", ")}}'`;
  }
  return `ranges => ${multirangeOf(columns)}`;
}

const namesOf = (pipeline, rows) =>
  rows.length < pipeline.assets.length &&
  `ARRAY[${rows.map((row) => literal(pipeline.assets[row].name)).join(", ")}]`;

// An asset that runs without those that fill its staging table reads another interval's rows. Only the
// server can tell which those are, and without this it would warn and go ahead.
const STRICT = "set_config('backfill.strict', 'on', true)";

function creation({ pipeline, grid, rows, columns }, reprocess) {
  const names = namesOf(pipeline, rows);
  const where = `${literal(pipeline.name)}, ${timeOf(grid, columns)}`;
  const what = [names && `assets => ${names}`, reprocess && `reprocess => '${reprocess}'`]
    .filter(isPresent).join(", ");
  const separator = where.length + what.length > 90 ? ",\n    " : ", ";
  const from = names && reprocess !== "stale" ? `\nFROM ${STRICT}` : "";
  return `SELECT ${invoke("create", what ? where + separator + what : where)}${from};`;
}

// A backfill runs all its assets in each of its intervals, and an asset that appends must not run
// where it has loaded. So there is one for each set of assets that some interval lacks, which also
// keeps those assets in order. The server finds the sets, since some may be loaded by then.
function gapsQuery({ pipeline, grid, rows, columns }) {
  const name = literal(pipeline.name);
  const names = namesOf(pipeline, rows);
  const bounds = boundsOf(grid, [columns[0], columns.at(-1)]);
  return [
    `SELECT ${invoke("create", name, "ranges => range_agg(span)", "assets => assets")}`,
    "FROM (SELECT span, array_agg(DISTINCT asset) AS assets",
    `      FROM ${invoke("gaps", name, bounds)},`,
    `           ${invoke("intervals", "gap_start", "gap_end",
      `schedule => ${literal(pipeline.schedule)}`, `timezone => ${literal(pipeline.timezone)}`)},`,
    "           tstzrange(interval_start, interval_end) AS span",
    `      WHERE reason <> 'skipped'${names ? ` AND asset = ANY (${names})` : ""}`,
    stretchesOf(columns).length > 1 && `        AND span <@ ${multirangeOf(columns)}::tstzmultirange`,
    `      GROUP BY span) AS gaps${pipeline.assets.length > 1 ? `, ${STRICT}` : ""}`,
    "GROUP BY assets;",
  ].filter(isPresent).join("\n");
}

// For one asset alone, reprocess => 'missing' does the same.
function loadGaps(selection) {
  const { grid, rows, columns } = selection;
  const lacks = (row, { index }) => grid.rows[row][index] & GAP;
  const lacking = rows.filter((row) => columns.some((column) => lacks(row, column)));
  const gaps = columns.filter((column) => lacks(lacking[0], column));
  return grid.isExact && lacking.length === 1 && stretchesOf(gaps).length <= MOST_LISTED
    ? creation({ ...selection, rows: lacking, columns: gaps }, "missing") : gapsQuery(selection);
}

// The states of each selected column, and the columns in which gaps may be loaded: a backfill that is
// under way or a tick would load its intervals a second time, and those that are not due lack their data.
function survey({ pipeline, grid, rows, columns }) {
  const cellsOf = ({ index }) => rows.map((row) => grid.rows[row][index]);
  const bitsOf = (column) => union(cellsOf(column));
  const free = columns.filter((column) =>
    !(bitsOf(column) & PENDING) && column.end - column.endOffset <= pipeline.freeUntil);
  const having = (list, bits) => list.filter((column) => bitsOf(column) & bits);
  const gaps = having(free, GAP);
  return {
    bits: union(columns.map(bitsOf)), gapBits: union(gaps.map(bitsOf)) & GAP,
    loadable: free.filter(({ index }) => index >= gaps[0]?.index && index <= gaps.at(-1).index),
    heldBack: having(columns, GAP).length - gaps.length, isFree: free.length === columns.length,
    isPartial: grid.isExact && gaps.flatMap(cellsOf).some((cell) => cell & GAP && cell & (COVERED | STALE)),
  };
}

// An upstream that is not selected, though it has a gap where a selected asset is to be loaded.
function lackingUpstream({ pipeline: { assets }, grid, rows }, columns) {
  const rowOf = new Map(assets.map(({ name }, row) => [name, row]));
  const lacks = (row, upstream) => !rows.includes(upstream) &&
    columns.some(({ index }) => grid.rows[row][index] & GAP && grid.rows[upstream][index] & GAP);
  return rows.flatMap((row) =>
    (assets[row].dependsOn ?? []).filter((name) => lacks(row, rowOf.get(name))))[0];
}

function mendsOf(selection) {
  const { bits, gapBits, loadable, heldBack, isFree, isPartial } = survey(selection);
  const { pipeline, grid, rows, isChosen } = selection;
  const everything = `SELECT ${invoke("create", literal(pipeline.name), "reprocess => 'stale'")};`;
  const upstream = lackingUpstream(selection, loadable);
  // Running all of these is the way to load an asset together with the one that fills its staging table.
  const isMixed = rows.length > 1 && (bits & COVERED) > 0 && (bits & GAP) > 0;
  return [
    gapBits > 0 && offer(loadGaps({ ...selection, columns: loadable }),
      `Load ${statesOf(gapBits).join(" and ")}`, [
        "Run it once: it cannot tell what has been queued since this page was saved.",
        isPartial && " An interval that is partly loaded is loaded whole, so an append would add rows twice.",
        upstream && ` The upstream ${upstream} has gaps here too. Select it as well, or load it first.`]),
    heldBack > 0 && html("p", { class: "caption" }, "No SQL is offered for the gaps of ",
      `${formatCount(heldBack, grid.isExact ? "interval" : "column")} where work is in progress, `,
      "not due yet, or left to backfill_tick().", !grid.isExact && " By interval, more of them may be free."),
    (bits & STALE) > 0 && offer(isChosen ? creation(selection, "stale") : everything,
      isChosen ? "Redo stale" : "Redo all stale",
      `It goes on to ${isChosen ? "selected cells" : "those"} that become stale, ` +
      "and leaves out assets that are not repeatable."),
    isChosen && isFree && (isMixed || !(bits & TO_MEND)) &&
      offer(creation(selection), isMixed ? "Run all selected" : "Run again",
        "An asset that appends would add its rows a second time."),
  ].filter(isPresent);
}
