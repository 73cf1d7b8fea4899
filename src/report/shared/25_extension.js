// What both pages know of the extension: their data, its waits, and how to call it.

const data = JSON.parse(byId("data").textContent);

// The values of waiting_code that last until somebody acts, and those of them that a resume ends.
const NEEDS_RESUME = ["paused", "restored", "restarted"];
const NEEDS_SOMEBODY =
  [...NEEDS_RESUME, "max_failures", "stopped", "owner_dropped", "owner_login", "workers_off"];

// A name of ours as the page's reader has to write it, which may be with its schema.
const ours = (name) => `${(data.about ?? data.backfill).prefix}backfill_${name}`;

const invoke = (name, ...list) => `${ours(name)}(${list.filter(isPresent).join(", ")})`;
