// Makes elements. Strings only ever become text nodes and attribute values, never markup.

const byId = (id) => document.getElementById(id);

const isPresent = (value) => value != null && value !== false;

// Children may be nested in arrays; those that are not present are left out.
function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return node;
}

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  return fill(node, children);
}

// An attribute whose value is a function is a listener.
const html = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A shape for each status, so that colour is not the only cue. Each is drawn around (0, 0).
const GLYPHS = {
  success: "m-3.5 0.2l2.4 2.4l4.6-5",
  failed: "m-2.8-2.8l5.6 5.6m0-5.6l-5.6 5.6",
  running: "m-1.8-3l4.6 3l-4.6 3z",
  queued: "m-0.4 0h0.8",
  cancelled: "m-3.2 0h6.4",
  paused: "m-1.8-3v6m3.6 0v-6",
  unknown: "m-2.2-1.8a2.2 2.2 0 1 1 2.2 2.2v0.4m0 3v0.1",
  skipped: "m-3.4-2.8l2.8 2.8l-2.8 2.8m4.4-5.6l2.8 2.8l-2.8 2.8",
  upstream_failed: "m0 3.4v-6.6m-2.8 2.8l2.8-2.8l2.8 2.8",
  undone: "m-1.4-3.6l-2.2 2.2l2.2 2.2m-2.2-2.2h4.6a2.4 2.4 0 0 1 0 4.8h-1.6",
  warning: "m0-3.6v4.2m0 3v0.1",
};

const icon = (status) =>
  svg("svg", { class: `icon ${status}`, viewBox: "-8 -8 16 16", "aria-hidden": "true" },
    svg("circle", { r: 8 }), svg("path", { class: "glyph", d: `M0 0${GLYPHS[status] ?? ""}` }));

const badge = (status, text = status) =>
  html("span", { class: `badge ${status}` }, icon(status), text);

// Pairs without a value are left out.
const definitions = (pairs) =>
  pairs.filter(([, value]) => isPresent(value))
    .map(([term, value]) => html("div", {}, html("dt", {}, term), html("dd", {}, value)));

// Where the browser withholds the clipboard, the text is left selected instead.
async function copy(code, button) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function sqlBlock(sql, label) {
  const code = html("code", {}, sql);
  const button = html("button", { type: "button", click: () => copy(code, button) }, "Copy");
  return html("div", { class: "sql" }, label && html("span", {}, label), code, button);
}

const errorLine = ({ sqlstate, error }) =>
  html("p", { class: "error" }, sqlstate && html("code", {}, sqlstate), html("span", {}, error));

const notice = (kind, heading, ...content) =>
  html("div", { class: `notice ${kind}` }, icon(kind),
    html("div", {}, html("b", {}, heading), " ", content));
