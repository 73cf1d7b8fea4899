// Numbers, durations and times as text.
//
// A time here is a reading of the backfill's clock, in seconds since 1970, so it is formatted as if
// it were UTC and the browser's own zone has no say.

const NONE = "\u2013";
const DOT = " \u00b7 ";
const HOUR = 3600;
const DAY = 86400;
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const WEEKDAYS = "Sun Mon Tue Wed Thu Fri Sat".split(" ");

const plainNumber = new Intl.NumberFormat("en-US");
const shortNumber = new Intl.NumberFormat("en-US", { notation: "compact" });

const formatNumber = (n) => (n == null ? NONE : plainNumber.format(n));
const formatCount = (n, noun) => `${formatNumber(n)} ${noun}${n === 1 ? "" : "s"}`;
const known = (value, format) => (value == null ? null : format(value));
const sum = (numbers) => numbers.reduce((total, n) => total + n, 0);
const clamp = (n, low, high) => Math.max(low, Math.min(n, high));
const twoDigits = (n) => String(n).padStart(2, "0");

// Never 0% of something that exists, nor 100% of something incomplete.
function formatPercent(part, whole) {
  const percent = whole > 0 ? (100 * part) / whole : 0;
  if (part > 0 && percent < 0.1) return "<0.1%";
  return `${Number((part < whole ? Math.min(percent, 99.9) : percent).toFixed(1))}%`;
}

function formatDuration(seconds) {
  if (seconds == null) return NONE;
  const tenths = (n) => Math.floor(n * 10 + 1e-6) / 10;
  const pair = (unit, name, part, partName) =>
    `${Math.floor(seconds / unit)} ${name} ${Math.floor((seconds % unit) / part)} ${partName}`
      .replace(/ 0 \w+$/, "");
  if (seconds > 0 && seconds < 0.0001) return "<0.1 ms";
  if (seconds < 0.01) return `${tenths(seconds * 1000)} ms`;
  if (seconds < 1) return `${Math.floor(seconds * 1000 + 1e-6)} ms`;
  if (seconds < 60) return `${tenths(seconds)} s`;
  if (seconds < HOUR) return pair(60, "min", 1, "s");
  return seconds < DAY ? pair(HOUR, "h", 60, "min") : pair(DAY, "d", HOUR, "h");
}

function formatBytes(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const toDate = (time) => new Date(Math.round(time * 1000));

// Down to the unit given, in seconds: a day, a minute, a second or less.
function formatTime(time, unit = 1) {
  // PostgreSQL's years go further than JavaScript's.
  if (time == null || Number.isNaN(toDate(time).getTime())) return NONE;
  const [date, clock] = toDate(time).toISOString().split("T");
  if (unit >= DAY) return date;
  return `${date} ${clock.slice(0, unit >= 60 ? 5 : unit >= 1 ? 8 : 12)}`;
}

// What follows a time to give its zone. A bare "-04:00" would read as the end of a span.
function formatOffset(minutes) {
  const size = Math.abs(minutes);
  const rest = size % 60 ? `:${twoDigits(size % 60)}` : "";
  return ` (UTC${minutes < 0 ? "-" : "+"}${Math.floor(size / 60)}${rest})`;
}
