// What has been undone and what can be, with the SQL. On an undo's page, what is left of the original.

const UNDOS_SHOWN = 5;

function undoState({ state, expiresAt, keptFor, remaining }) {
  const until = html("b", {}, formatTime(expiresAt));
  switch (state) {
    case "undoing": return "An undo is under way. Until it ends, no run can be retried or undone.";
    case "expired": return ["The saved rows expired at ", until, ", so no undo is possible."];
    case "unfinished": return `An undo is possible for ${formatDuration(keptFor)} after it finishes.`;
    default: return remaining > 0
      ? [`${formatCount(remaining, "run")} can be undone until `, until, "."]
      : ["No run is left to undo. The saved rows are kept until ", until, "."];
  }
}

const undoItem = ({ id, status, run }) =>
  html("li", {}, badge(status), `backfill ${id}, an undo of `, run ? runLink(run) : "all runs");

function undoOfBackfill(undo) {
  const { state, remaining, undone, undos } = undo;
  const runAgain = `SELECT sum(${invoke("retry", backfill.id, "run_id")})\n` +
    `FROM ${ours("runs")} WHERE backfill_id = ${backfill.id}` +
    " AND status = 'success' AND undone;";
  return [
    html("p", {}, undone > 0 && `${formatCount(undone, "run")} ${undone === 1 ? "is" : "are"} undone. `,
      undoState(undo)),
    html("ul", { class: "undos" }, undos.slice(0, UNDOS_SHOWN).map(undoItem),
      undos.length > UNDOS_SHOWN && html("li", { class: "caption" }, "and earlier undos")),
    state !== "expired" && remaining + undone > 0 && sqlBlock(changesOf(), "See the rows"),
    state === "possible" && remaining > 0 &&
      sqlBlock(call("undo"), `Undo ${formatCount(remaining, "run")}`),
    mayRestart && undone > 0 && sqlBlock(runAgain, `Redo ${formatCount(undone, "run")}`),
  ];
}

// A retry would meet the same conflicts, so the way on is another undo.
function undoOfOriginal({ id, state, undos, expiresAt }) {
  const hasConflicts = backfill.failures.some(({ sqlstate }) => sqlstate === "BF023");
  if (!hasConflicts || state !== "possible" || undos[0] !== ownUndo) return null;
  const again = (how) => `SELECT ${invoke("undo", id, ownUndo.run, `on_conflict => '${how}'`)};`;
  return [
    html("p", {}, `Rows have changed since backfill ${id}. Until `,
      html("b", {}, formatTime(expiresAt)),
      ", another undo can take back what this one did not. To overwrite, a table needs a unique key."),
    sqlBlock(again("skip"), "Skip them"), sqlBlock(again("overwrite"), "Overwrite them"),
  ];
}

function showUndo() {
  const content = known(backfill.undo, undoOfBackfill) ?? known(backfill.original, undoOfOriginal);
  byId("undo").hidden = content == null;
  fill(byId("undo"),
    html("div", { class: "card-head" }, html("h2", {}, isUndo ? "Conflicts" : "Undo")), content);
}
