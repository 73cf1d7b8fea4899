// The box above the table, which goes to a date, or searches keys and values.

// A year and a month, then as much as is given of the day, the time and the offset from UTC.
const TYPED_TIME = new RegExp(
  String.raw`^(\d{4})-(\d\d?)(?:-(\d\d?)(?:[ T]+(\d\d?)(?::(\d\d)(?::(\d\d(?:\.\d+)?))?)?` +
  String.raw`(?: *\(?(?:UTC)?([+-])(\d\d?):?(\d\d)?\)?)?)?)?$`, "i");

// A reading of the clock, and its offset if one is given. Null unless it is a real date and time.
function readTime(text) {
  const match = text.trim().match(TYPED_TIME);
  if (!match) return null;
  const [, year, month, day = 1, hour = 0, minute = 0, second = 0, sign, hours, minutes = 0] = match;
  const date = new Date(0);
  date.setUTCFullYear(year, month - 1, day);
  if (date.getUTCMonth() !== month - 1 || hour > 23 || minute > 59 || second >= 60) return null;
  return {
    time: date / 1000 + hour * HOUR + minute * 60 + Number(second),
    offset: sign && Number(`${sign}1`) * (hours * 60 + Number(minutes)),
  };
}

// The first cell that ends after a time, and whether it holds that. Where the clock goes back, a
// cell can end at the very reading that it starts at, so there the readings cannot be compared.
function locate(candidates, { time, offset }) {
  const instant = (reading, minutes) => reading - minutes * 60;
  const isBeforeEnd = (cell, minutes) => instant(time, minutes) < instant(cell.end, cell.endOffset);
  const cell = candidates.find((each) => (offset != null ? isBeforeEnd(each, offset)
    : time < each.end || each.end <= each.start && isBeforeEnd(each, each.offset)));
  return cell && {
    cell, holds: instant(time, offset ?? cell.offset) >= instant(cell.start, cell.offset),
  };
}

// If the clock changes within the bucket, this finds the runs at either offset and between them.
function runAtQuery({ time, offset }, bucket) {
  const offsets = offset != null ? [offset] : [bucket.offset, bucket.endOffset];
  const utc = (minutes) => `'${formatTime(time - 60 * minutes, 0.001)}+00'`;
  return query("runs", `interval_end > ${utc(Math.max(...offsets))}` +
    ` AND interval_start <= ${utc(Math.min(...offsets))}`);
}

function goToTime(text) {
  const tell = (heading, ...content) => {
    fill(byId("run-notice"), notice("warning", heading, content));
    byId("run-notice").scrollIntoView({ block: "nearest" });
  };
  const typed = readTime(text);
  if (!typed) return tell("That is not a date.", `Write it as ${formatStart(timedCells[0])}.`);
  const found = locate(runs.filter(hasInterval), typed);
  if (found?.holds) return openRun(found.cell);

  const next = found && ["The next", bucketed && " listed", " is ", runLink(found.cell.id),
    placeOf(found.cell), "."];
  const bucket = bucketed && locate(timedCells, typed);
  if (bucket?.holds) {
    return tell(`No listed run covers ${text}.`, next, sqlBlock(runAtQuery(typed, bucket.cell)));
  }
  return tell(`No run covers ${text}.`, next ?? `The last ends at ${formatEnd(timedCells.at(-1))}.`);
}

function offerFinding() {
  const box = byId("find");
  const hint = byTime ? `Go to ${formatTime(timedCells[0]?.start, timeUnit)}`
    : `Find in ${isUndo ? "runs" : LABEL_HEADING.toLowerCase()}`;
  box.hidden = (byTime ? timedCells : runs).length === 0;
  build(box, { placeholder: hint, "aria-label": byTime ? "Go to a date" : hint }, []);
  if (byTime) {
    box.enterKeyHint = "go";
    box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !box.value.trim()) return;
      // The focus moves to a run's button, which the same key would press.
      event.preventDefault();
      goToTime(box.value.trim());
    });
  } else {
    // A search is one step for Back, however many keys it takes.
    box.addEventListener("input", () => keepInPlace("find", () =>
      changeView({ find: box.value, page: 0 }, { replace: view.find !== "" && view.open == null })));
  }
}
