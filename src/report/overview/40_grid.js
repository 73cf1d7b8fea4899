// The grid of a pipeline's assets by interval: its picture, and selecting in it.
//
// The address holds the selection as two corners, since Shift moves only the second: "asset" and
// "from", then "through" and "to". Columns go by the instant of their start, which a later copy of the
// page has too. As many are shown as fit, up to the column "end".

const ROW_PITCH = 22;
const MOST_ROWS = 18;
const NO_SELECTION = { asset: null, through: null, from: null, to: null };

const addressOfRow = (asset) => ({ ...NO_SELECTION, asset });

const between = (a, b) => Array.from({ length: Math.abs(a - b) + 1 }, (_, i) => Math.min(a, b) + i);

const columnAt = (grid, at) => grid.columns.find((column) => String(column.at) === at)?.index;

// Where the address names no asset or no column, all are selected.
function selectionOf(pipeline, grid, address) {
  const rowOf = (name) =>
    [...pipeline.assets.keys()].find((row) => pipeline.assets[row].name === name);
  const first = { row: rowOf(address.asset), column: columnAt(grid, address.from) };
  const last = {
    row: rowOf(address.through) ?? first.row, column: columnAt(grid, address.to) ?? first.column,
  };
  return {
    pipeline, grid, first, last, isChosen: first.row != null || first.column != null,
    rows: first.row == null ? [...grid.rows.keys()] : between(first.row, last.row),
    columns: first.column == null ? grid.columns
      : between(first.column, last.column).map((index) => grid.columns[index]),
  };
}

// A row of cells: one shape for all those of a state, and one for their glyphs.
function drawCells(cells, pitch, y, height) {
  const shapes = new Map();
  cells.forEach((cell, column) => {
    const state = statesOf(cell)[0] ?? "early";
    if (!shapes.has(state)) shapes.set(state, { boxes: "", glyphs: "" });
    const [x, shape] = [column * pitch, shapes.get(state)];
    shape.boxes += rectPath(x + 3, y + 3, pitch - 6, height - 6);
    shape.glyphs += `M${x + pitch / 2} ${y + height / 2}${GLYPHS[state] ?? ""}`;
  });
  return [...shapes].map(([state, { boxes, glyphs }]) => svg("g", { class: `cells ${state}` },
    svg("path", { d: boxes }), svg("path", { class: "glyph", d: glyphs })));
}

function describeCell(pipeline, grid, { row, column }) {
  const states = statesOf(grid.rows[row][column]);
  return [html("b", {}, describeColumns(grid, grid.columns[column])),
    html("p", {}, pipeline.assets[row].name),
    html("p", {}, states.length > 0 ? states.map((state) => badge(state, stateName(state)))
      : "not due yet")];
}

// The next cell that needs mending, going back in time from a cell and then round again.
function nextToMend(grid, { row, column }) {
  const [height, width] = [grid.rows.length, grid.columns.length];
  const here = column == null ? -1 : (width - 1 - column) * height + (row ?? -1);
  for (let step = 1; step <= height * width; step++) {
    const n = (here + step) % (height * width);
    const cell = { row: n % height, column: width - 1 - Math.floor(n / height) };
    if (grid.rows[cell.row][cell.column] & TO_MEND) return cell;
  }
  return null;
}

// Returns the grid's element, the buttons that move along it, a note, and draw(selection, address).
function makeGrid(pipeline, grid) {
  const [height, count] = [grid.rows.length, grid.columns.length];
  const picture = svg("svg", { class: "picture", "aria-hidden": "true" });
  const scale = svg("svg", { height: AXIS_HEIGHT, "aria-hidden": "true" });
  const outline = svg("rect", { class: "selection", rx: 4 });
  const field = html("div", { class: "field" }, scale, picture);
  const steps = html("span", { class: "steps" });
  let selection;
  let shown = {};
  let anchor;

  // Selects from one cell to another, and moves along so that the second is in view.
  function select(first, last, options) {
    const name = ({ row }) => pipeline.assets[row]?.name;
    const at = ({ column }) => grid.columns[column]?.at.toString();
    const end = clamp(shown.to, last.column, last.column + shown.to - shown.from);
    update({
      asset: name(first), through: last.row !== first.row && name(last),
      from: at(first), to: last.column !== first.column && at(last),
      end: end < count - 1 && at({ column: end }),
    }, options);
  }

  const extendTo = (cell, options) =>
    select(selection.first.column == null ? cell : selection.first, cell, options);

  function under({ clientX, clientY }) {
    const { left, top } = picture.getBoundingClientRect();
    return {
      row: clamp(Math.floor((clientY - top) / ROW_PITCH), 0, height - 1),
      column: clamp(shown.from + Math.floor((clientX - left) / shown.pitch), shown.from, shown.to),
    };
  }

  const boxOf = ({ row, column }) => ({
    x: (column - shown.from) * shown.pitch, y: row * ROW_PITCH, width: shown.pitch, height: ROW_PITCH,
  });

  function point(cell) {
    byId("tooltip").hidden = !cell;
    if (!cell) return;
    showTooltip(describeCell(pipeline, grid, cell), boxOf(cell), picture.getBoundingClientRect());
  }

  // A mouse selects as it drags. A finger drags to scroll, so it selects only by a tap.
  function grab(event) {
    anchor = null;
    if (event.pointerType !== "mouse" || event.button !== 0) return;
    picture.setPointerCapture(event.pointerId);
    if (event.shiftKey) extendTo(under(event));
    else select(under(event), under(event));
    anchor = selection.first;
  }

  function move(event) {
    const cell = under(event);
    const { row, column } = selection.last;
    if (anchor && event.buttons && (cell.row !== row || cell.column !== column)) {
      select(anchor, cell, { isHeld: true });
    }
    point(cell);
  }

  function press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { row = 0, column = shown.to } = selection.last;
    const step = Number(selection.last.column != null);
    const page = shown.to - shown.from;
    const goal = event.key.toLowerCase() === "f" ? nextToMend(grid, selection.last) : {
      ArrowLeft: { row, column: column - step }, ArrowRight: { row, column: column + step },
      ArrowUp: { row: row - step, column }, ArrowDown: { row: row + step, column },
      PageUp: { row, column: column - page }, PageDown: { row, column: column + page },
      Home: { row, column: 0 }, End: { row, column: count - 1 },
    }[event.key];
    if (event.key === "Escape") {
      point(null);
      update(NO_SELECTION);
    }
    if (!goal) return;
    event.preventDefault();
    const cell = { row: clamp(goal.row, 0, height - 1), column: clamp(goal.column, 0, count - 1) };
    const options = { replace: selection.isChosen, isHeld: event.repeat };
    if (event.shiftKey && event.key !== "F") extendTo(cell, options);
    else select(cell, cell, options);
    names[cell.row].scrollIntoView({ block: "nearest" });
    point(cell);
  }

  // Rows beyond the grid's height are out of sight, and might hide what needs mending.
  function tallNote() {
    const ailing = grid.rows.filter((cells) => union(cells) & TO_MEND).length;
    const next = () => {
      const cell = nextToMend(grid, selection.last);
      select(cell, cell);
    };
    return height > MOST_ROWS && html("p", { class: "caption tall" },
      `Scroll for all ${formatCount(height, "asset")}, of which ${formatNumber(ailing)} `,
      `need${ailing === 1 ? "s" : ""} mending. `,
      ailing > 0 && html("button", { id: "next", type: "button", click: next }, "Next to mend"));
  }

  function stepButton(id, label, from, to, end) {
    const columns = from > to ? [] : between(from, to);
    const toMend = columns.filter((column) => grid.rows.some((cells) => cells[column] & TO_MEND));
    return html("button", {
      id, type: "button", "aria-disabled": from > to,
      click: () => from > to || update({ end: end < count - 1 && String(grid.columns[end].at) }),
    }, label, toMend.length > 0 && html("small", { class: "alarm" }, ` ${toMend.length} to mend`));
  }

  function drawColumns() {
    const { from, to, pitch } = shown;
    const size = to - from + 1;
    const columns = grid.columns.slice(from, to + 1).map((column, index) => ({ ...column, index }));
    const ticks = timeTicks(columns, pitch) ??
      [{ index: 0, label: formatTime(columns[0].start, grid.timeUnit) }];
    build(scale, { width: size * pitch }, axis(ticks, (index) => index * pitch, 0, field.clientWidth));
    build(picture, { width: size * pitch, height: height * ROW_PITCH }, [
      grid.rows.map((cells, row) =>
        drawCells(cells.slice(from, to + 1), pitch, row * ROW_PITCH, ROW_PITCH)),
      outline]);
    fill(steps, html("span", { class: "caption" }, describeColumns(grid, columns[0], columns.at(-1))),
      size < count && [
        stepButton("earlier", "\u2190 Earlier", 0, from - 1, Math.max(from - 1, size - 1)),
        stepButton("later", "Later \u2192", to + 1, count - 1, to + size)]);
  }

  function draw(current, address) {
    selection = current;
    const room = Math.max(field.clientWidth, 100);
    const size = Math.min(count, Math.floor(room / 17));
    const to = Math.max(columnAt(grid, address.end) ?? count - 1, size - 1);
    const next = { from: to - size + 1, to, pitch: Math.min(room / size, 44) };
    const hasMoved = JSON.stringify(next) !== JSON.stringify(shown);
    shown = next;
    if (hasMoved) drawColumns();

    const { rows, columns, isChosen } = selection;
    const first = Math.max(columns[0].index, shown.from);
    const across = isChosen ? Math.min(columns.at(-1).index, shown.to) - first + 1 : 0;
    build(outline, {
      ...boxOf({ row: rows[0], column: first }),
      width: Math.max(across, 0) * shown.pitch, height: rows.length * ROW_PITCH,
    }, []);
    const top = selection.last.row * ROW_PITCH;
    if (selection.last.row != null) {
      element.scrollTop = clamp(element.scrollTop, top - (MOST_ROWS - 1) * ROW_PITCH, top);
    }
  }

  build(picture, {
    pointerdown: grab, pointermove: move, pointerleave: () => point(null),
    click: (event) => anchor ?? select(under(event), under(event)),
  }, []);
  // A click on the axis selects all the assets of a column.
  scale.addEventListener("click", (event) => {
    const { column } = under(event);
    select({ column }, { column });
  });
  const names = pipeline.assets.map(({ name }, row) => html("button", {
    type: "button", tabindex: -1, title: name, "data-row": row,
    click: () => update(addressOfRow(name)),
  }, name));
  const element = html("div", {
    id: "grid", tabindex: 0, role: "application", "aria-label": "Assets by interval",
    "aria-describedby": "grid-keys", keydown: press, blur: () => point(null),
  }, html("div", { class: "names" }, names), field);
  return { element, steps, note: tallNote(), draw };
}
