// A pipeline's dependencies, drawn from left to right.
//
// A node is an asset, a URI that comes from elsewhere, or another pipeline that waits for a URI. Each
// lies one layer beyond its furthest upstream. An edge that passes over a layer gets a lane in it, so
// that it never runs behind a node. Of a large graph only one asset's lineage is drawn, unless the
// address has "graph".

const NODE_HEIGHT = 30;
const NODE_PITCH = 40;
const LANE_PITCH = 14;
const LAYER_GAP = 44;
const MOST_NODES = 24;

const readersOf = (pipeline, { uri }) => pipelines.filter((other) => other !== pipeline &&
  other.assets?.some(({ inputs }) => inputs?.some((input) => input.uri === uri)));

function graphNodes(pipeline) {
  const nodes = new Map();
  const nodeFor = (key, fields) => {
    if (!nodes.has(key)) nodes.set(key, { upstreams: [], ...fields });
    return nodes.get(key);
  };
  const assetNode = (name) => nodeFor(`asset ${name}`);
  const inputNode = ({ uri, source }) => (source?.[0] === pipeline.name ? assetNode(source[1])
    : nodeFor(`uri ${uri}`, { label: uri, other: source?.[0] }));

  pipeline.assets.forEach((asset, row) => nodeFor(`asset ${asset.name}`, { label: asset.name, row }));
  for (const asset of pipeline.assets) {
    const node = assetNode(asset.name);
    node.upstreams =
      [...new Set([...(asset.dependsOn ?? []).map(assetNode), ...(asset.inputs ?? []).map(inputNode)])];
    for (const { name } of asset.uri ? readersOf(pipeline, asset) : []) {
      nodeFor(`pipeline ${name}`, { label: name, other: name, isReader: true }).upstreams.push(node);
    }
  }
  return [...nodes.values()];
}

// A node, with all that it depends on and all that depends on it.
function lineageOf(nodes, node) {
  const reach = (neighbours) => {
    const found = new Set([node]);
    for (const one of found) neighbours(one).forEach((next) => found.add(next));
    return [...found];
  };
  const kept = new Set([...reach(({ upstreams }) => upstreams),
    ...reach((one) => nodes.filter(({ upstreams }) => upstreams.includes(one)))]);
  for (const one of kept) one.upstreams = one.upstreams.filter((upstream) => kept.has(upstream));
  return nodes.filter((one) => kept.has(one));
}

// Gives each node its layer and its parents: its upstreams, or the lanes that lead from those.
function layersOf(nodes) {
  const layers = [];
  const add = (node) => (layers[node.layer] ??= []).push(node);
  const layerOf = (node) =>
    (node.layer ??= Math.max(-1, ...node.upstreams.map(layerOf)) + 1);
  function lastLane(upstream, layer) {
    let end = upstream;
    while (end.layer < layer) {
      if (!end.lane) add((end.lane = { layer: end.layer + 1, parents: [end], isLane: true }));
      end = end.lane;
    }
    return end;
  }
  nodes.forEach(layerOf);
  nodes.forEach(add);
  for (const node of nodes) {
    node.parents = node.upstreams.map((upstream) => lastLane(upstream, node.layer - 1));
  }
  return layers;
}

// A node lies as level with its parents as its neighbours allow. Returns the size of the whole.
function placeNodes(layers) {
  const mean = (numbers) => sum(numbers) / numbers.length || 0;
  const pitchOf = (node) => (node.isLane ? LANE_PITCH : NODE_PITCH);
  let x = 0;
  for (const layer of layers) {
    const width = Math.min(230, Math.max(...layer.map(({ label }) => 44 + 7.2 * (label?.length ?? 0))));
    for (const node of layer) node.wanted = mean(node.parents.map(({ y }) => y));
    let floor = -Infinity;
    for (const node of layer.sort((a, b) => a.wanted - b.wanted)) {
      Object.assign(node, { x, width, y: Math.max(node.wanted, floor + pitchOf(node) / 2) });
      floor = node.y + pitchOf(node) / 2;
    }
    const pushed = mean(layer.map(({ y, wanted }) => y - wanted));
    for (const node of layer) node.y -= pushed;
    x += width + LAYER_GAP;
  }
  const top = Math.min(...layers.map((layer) => layer[0].y)) - NODE_HEIGHT / 2;
  for (const node of layers.flat()) node.y -= top;
  const bottom = Math.max(...layers.map((layer) => layer.at(-1).y)) + NODE_HEIGHT / 2;
  return { width: x - LAYER_GAP, height: bottom };
}

function edgePath(from, to) {
  const [left, right] = [from.x + from.width, to.x];
  return `M${left} ${from.y}C${left + 24} ${from.y} ${right - 28} ${to.y} ${right - 4} ${to.y}` +
    (to.isLane ? `h${to.width + 4}` : "h3m-5-4l5 4l-5 4");
}

function graphNode(node, grid) {
  const { label, row, other } = node;
  const place = {
    style: `left: ${node.x}px; top: ${node.y - NODE_HEIGHT / 2}px; width: ${node.width}px`,
  };
  const name = html("span", {}, label);
  if (row != null) {
    const state = statesOf(union(grid.rows[row]))[0] ?? "missing";
    return html("button", {
      ...place, type: "button", class: "node", "data-row": row, tabindex: -1,
      title: `${label}: ${stateName(state)}`, click: () => update(addressOfRow(label)),
    }, icon(state), name);
  }
  const pipeline = pipelinesByName.get(other);
  const title = node.isReader ? `pipeline ${label} waits for this one`
    : `${label}, from ${other == null ? "outside" : `pipeline ${other}`}`;
  return html(pipeline ? "a" : "span",
    { ...place, class: "node outside", title, href: pipeline && addressOf({ pipeline: other }) },
    pipeline && icon(pipeline.status), name);
}

function graphPicture(nodes, grid) {
  const layers = layersOf(nodes);
  const { width, height } = placeNodes(layers);
  const edges = layers.flat().flatMap((node) => node.parents.map((parent) => edgePath(parent, node)));
  return html("div", {},
    svg("svg", { class: "edges", width, height, "aria-hidden": "true" },
      svg("path", { d: edges.join("") })),
    nodes.map((node) => graphNode(node, grid)));
}

// Returns the graph's element and draw(selection, address), or null if nothing depends on anything.
function makeGraph(pipeline, grid) {
  const all = graphNodes(pipeline);
  if (all.every(({ upstreams }) => upstreams.length === 0)) return null;
  const isLarge = all.length > MOST_NODES;
  const view = html("div", {
    class: `graph${isLarge ? " large" : ""}`, tabindex: 0, role: "group", "aria-label": "Dependencies",
  }, !isLarge && graphPicture(all, grid));
  if (!isLarge) return { element: html("div", { class: "panel" }, view) };

  const caption = html("span", { class: "caption" });
  const toggle = html("button", {
    id: "whole-graph", type: "button", click: () => update({ graph: !readAddress().graph && "all" }),
  });
  const [firstAiling = 0] = [FAILED, TO_MEND]
    .map((bits) => grid.rows.findIndex((cells) => union(cells) & bits)).filter((row) => row >= 0);
  let drawnFor;
  function draw({ first }, { graph }) {
    const row = first.row ?? firstAiling;
    if (drawnFor === `${row} ${graph}`) return;
    drawnFor = `${row} ${graph}`;
    const fresh = graphNodes(pipeline);
    const node = fresh[row];
    fill(view, graphPicture(graph ? fresh : lineageOf(fresh, node), grid));
    fill(caption, graph ? "All assets"
      : `What ${node.label} depends on and feeds. Select another asset to see its own.`);
    fill(toggle, graph ? "Show fewer" : `Show all ${formatNumber(grid.rows.length)}`);
    view.scrollTo(node.x + (node.width - view.clientWidth) / 2, node.y - view.clientHeight / 2);
  }
  return {
    element: html("div", { class: "panel" }, html("div", { class: "controls" }, caption, toggle), view),
    draw,
  };
}
