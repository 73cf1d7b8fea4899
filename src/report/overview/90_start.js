// The header, and starting the page.

function showHeader() {
  const ailing = sum(HEALTHS.filter((status) => isAiling({ status })).map((status) => counts[status] ?? 0));
  const worst = pipelines[0]?.status;
  // A pipeline's failure is counted with the pipeline.
  const stuck = backfills.filter((backfill) =>
    needsAttention(backfill) && !(backfill.status === "failed" && pipelinesByName.has(backfill.pipeline)));
  const unfinished = backfills.filter((backfill) =>
    backfill.finishedAt == null && !needsAttention(backfill)).length;
  const isCut = data.moreBackfills && backfills.filter(({ finishedAt }) => !finishedAt).length >= 50;
  const verdict = (tone, href, text) => html("a", { class: `badge ${tone}`, href }, icon(tone), text);
  const need = (count, noun) => `${formatCount(count, noun)} need${count === 1 ? "s" : ""} attention`;

  document.title = `Backfills${DOT}${about.database}`;
  fill(byId("crumbs"), html("b", {}, "Overview"), `${DOT}what ${about.role} may see`);
  fill(byId("saved"), `As of ${formatTime(about.savedAt)} ${about.timezone}`);
  fill(byId("title"), html("h1", {}, about.database),
    ailing > 0 && verdict(worst, "#pipelines", need(ailing, "pipeline")),
    stuck.length > 0 && verdict(stuck.some(({ status }) => status === "failed") ? "failed" : "paused",
      "#backfills", need(stuck.length, "backfill")),
    ailing + stuck.length === 0 && pipelineCount + backfills.length > 0 &&
      badge("ok", "Nothing needs attention"),
    unfinished > 0 && verdict("running", "#backfills", `${unfinished}${isCut ? "+" : ""} in progress`));
  if (ailing === 0 && stuck.length > 0) byId("pipelines").before(byId("backfills"));
}

function showLeftOut() {
  const unlisted = pipelineCount - pipelines.length;
  const bare = pipelines.filter(({ assets }) => !assets).length;
  fill(byId("notices"), unlisted + bare > 0 && notice("skipped", "Shortened to stay under 2 MB.",
    bare > 0 && `The assets of ${formatCount(bare, "pipeline")} are left out. `,
    unlisted > 0 && `Of ${formatCount(pipelineCount, "pipeline")}, the least urgent ` +
      `${formatNumber(unlisted)} are not listed. `,
    sqlBlock(`SELECT * FROM ${ours("health")};`)));
}

function showWelcome() {
  byId("pipelines").hidden = pipelines.length === 0;
  byId("backfills").hidden = backfills.length === 0;
  byId("find").hidden = pipelines.length < 6;
  byId("welcome").hidden = pipelines.length + backfills.length > 0;
  if (byId("welcome").hidden) return;
  const week = invoke("create", "'SELECT :date'", "current_date - 7", "current_date - 1");
  fill(byId("welcome"), html("h2", {}, "No pipelines or backfills yet"),
    html("p", {}, "A backfill runs your SQL once for each interval of a range. ",
      "This one changes nothing: try it, and save the page again."),
    sqlBlock(`SELECT ${week};`),
    html("p", {}, "A pipeline is saved SQL with a schedule. Make one with backfill_define_pipeline ",
      "and backfill_define_asset, and this page shows its health and what it has loaded."),
    html("p", { class: "caption" }, "A role sees its own work and that of the roles it belongs to. ",
      "Members of pg_monitor see everyone's."));
}

// Rows are drawn anew, so the focus goes to whatever has the id of what had it.
function show(address, reveal) {
  const focused = document.activeElement.id;
  if (byId("find").value !== (address.find ?? "")) byId("find").value = address.find ?? "";
  byId("tooltip").hidden = true;
  showPipelines(address);
  showBackfills(address);
  const target = reveal && document.querySelector(".item.open button");
  if (document.readyState === "complete") {
    (target || byId(focused))?.focus({ preventScroll: true });
  }
  if (target && target.getBoundingClientRect().top > innerHeight / 3) target.scrollIntoView();
  else if (target) target.scrollIntoView({ block: "nearest" });
}

// Browsers limit how often the address may change. So while a key or the mouse is held, changes are
// only shown, and they get there when it is let go.
let unsaved;

function update(changes, { replace, isHeld } = {}) {
  const address = { ...(unsaved ?? readAddress()), ...changes };
  unsaved = isHeld ? readAddress(addressOf(address)) : null;
  if (isHeld) show(unsaved);
  else go(address, { replace });
}

offerThemes();
showHeader();
showLeftOut();
showWelcome();
const go = followAddress(show);
byId("find").addEventListener("input", (event) => update(
  { ...NO_VIEW, find: event.target.value, pipeline: null, page: null },
  { replace: "find" in readAddress() }));
for (const type of ["keyup", "pointerup"]) {
  addEventListener(type, () => unsaved && update({}, { replace: true }));
}
addEventListener("resize", () => show(readAddress()));
